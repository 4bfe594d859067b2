//! One attempt at a readiness probe. Counting failures and timing attempts is the caller's job.

mod get;
mod grpc;
mod listeners;
mod site;
mod tls;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic_health::pb::health_check_response::ServingStatus;
use usher_model::agent::{BUSY, Ending};
use usher_model::spec::{Check, Context, Ports, Probe};

pub use self::get::Answer;
pub use self::listeners::Listeners;
pub use self::site::Away;
use self::site::Site;
use crate::{Launch, shortage};

/// How long one probe waits for a starting server to accept its connection.
const ACCEPTING: Duration = Duration::from_secs(1);

/// Why a probe did not pass. The text is stored and shown to viewers, so it holds none of the
/// service's output and no header's value, and stays the same while the cause does.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the probe's port {0:?} is neither a number nor one of the step's ports")]
    NoPort(String),
    #[error("cannot connect to {0}: {1}")]
    Connect(SocketAddr, std::io::ErrorKind),
    /// Even a connection that is not taken means a full queue: a port with no listener refuses it.
    #[error("{BUSY}: {0} did not answer within {1:?}")]
    Silent(SocketAddr, Duration),
    #[error("{0} is bound, but its server has yet to accept a connection")]
    Unaccepted(SocketAddr),
    #[error("{0:?} is not a path that HTTP can carry")]
    BadPath(String),
    #[error("the header {0:?} cannot be sent as it is written")]
    BadHeader(String),
    #[error("no TLS connection to {0}: {1}")]
    Tls(SocketAddr, std::io::Error),
    #[error("GET {path} {}{answer}", if *redirected { "was redirected, and then " } else { "" })]
    Http { path: String, redirected: bool, answer: Answer },
    #[error("cannot make a gRPC connection to {0}")]
    GrpcConnect(SocketAddr),
    #[error("the gRPC health check failed with {0:?}")]
    Grpc(tonic::Code),
    #[error("the gRPC health check answered {}", .0.as_str_name())]
    NotServing(ServingStatus),
    /// After a timeout, this too begins with [`BUSY`].
    #[error("the probe {}", .0.exit)]
    Command(Ending),
    /// It says nothing about the service.
    #[error("its agent cannot probe it: {0}")]
    Shortage(std::io::Error),
}

/// Probes once, within the probe's timeout. `env` is added to that of a `run` probe, as are the ports.
/// With `starting`, a TCP probe needs a sign from the server itself. Safe to cancel.
pub async fn check(
    probe: &Probe,
    address: IpAddr,
    ports: &Ports,
    context: &Context,
    env: &BTreeMap<String, String>,
    starting: bool,
) -> Result<(), Failure> {
    let target = || {
        let port = ports.get(&probe.port).copied().or_else(|| probe.port.parse().ok());
        Ok(SocketAddr::new(address, port.ok_or_else(|| Failure::NoPort(probe.port.clone()))?))
    };
    match &probe.check {
        Check::Up => Ok(()),
        Check::Tcp => {
            let stream = within(probe, target()?, connect(target()?)).await?;
            if starting { accepted(stream, target()?).await } else { Ok(()) }
        }
        Check::Http(path) => get::check(probe, &Site::new(probe, target()?)?, path).await,
        Check::Grpc(service) => {
            within(probe, target()?, grpc::check(&Site::new(probe, target()?)?, service)).await
        }
        Check::Run(command) => {
            let output =
                Launch::new(command, context).envs(env).ports(ports).run(probe.timeout).await;
            if let Some(lack) = shortage::behind_exit(&output.exit) {
                return Err(Failure::Shortage(lack));
            }
            if output.succeeded() { Ok(()) } else { Err(Failure::Command(output.into_ending())) }
        }
    }
}

async fn within<T>(
    probe: &Probe,
    target: SocketAddr,
    attempt: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let answer = tokio::time::timeout(probe.timeout, attempt).await;
    answer.unwrap_or(Err(Failure::Silent(target, probe.timeout)))
}

/// The kernel takes connections once a port is bound, which many servers do before they load their code.
/// A server that has accepted one greets its client, or closes it when the client does.
async fn accepted(mut stream: TcpStream, target: SocketAddr) -> Result<(), Failure> {
    let sign = async { stream.shutdown().await.and(stream.read(&mut [0]).await) };
    match tokio::time::timeout(ACCEPTING, sign).await {
        Ok(Ok(_)) => Ok(()),
        // A reset may be the server's, or the kernel's for a server that has died.
        Ok(Err(_)) => connect(target).await.map(drop),
        Err(_) => Err(Failure::Unaccepted(target)),
    }
}

async fn connect(target: SocketAddr) -> Result<TcpStream, Failure> {
    let refused = |kind| Failure::Connect(target, kind);
    let stream = TcpStream::connect(target).await.map_err(|error| {
        shortage::behind(&error).map_or(refused(error.kind()), Failure::Shortage)
    })?;
    // With nobody listening on an ephemeral port, Linux can connect a socket to itself.
    if stream.local_addr().is_ok_and(|local| local == target) {
        return Err(refused(std::io::ErrorKind::ConnectionRefused));
    }
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::net::{TcpListener, TcpSocket};
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;

    fn patient(check: Check) -> Probe {
        Probe { timeout: Duration::from_secs(60), ..Probe::new(check) }
    }

    async fn attempt(probe: Probe, target: SocketAddr) -> Result<(), Failure> {
        let ports = [(String::new(), target.port())].into();
        check(&probe, target.ip(), &ports, &Context::default(), &BTreeMap::new(), false).await
    }

    async fn listen() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    async fn http_probe_answered_with(answer: &str) -> Result<(), Failure> {
        let (listener, address) = listen().await;
        let serve = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                assert_ne!(stream.read_line(&mut request).await.unwrap(), 0);
            }
            assert!(request.starts_with("GET /healthz?deep HTTP/1.1\r\n"), "{request}");
            stream.write_all(answer.as_bytes()).await.unwrap();
        };
        tokio::join!(attempt(patient(Check::Http("/healthz?deep".into())), address), serve).0
    }

    #[tokio::test]
    async fn a_tcp_probe_passes_only_once_the_port_is_listened_on() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        assert!(matches!(attempt(patient(Check::Tcp), address).await, Err(Failure::Connect(..))));
        let _listener = socket.listen(1).unwrap();
        attempt(patient(Check::Tcp), address).await.unwrap();
    }

    async fn what_is_wrong_with(answer: &str) -> Answer {
        match http_probe_answered_with(answer).await {
            Err(Failure::Http { answer, .. }) => answer,
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn an_http_probe_passes_only_on_a_whole_answer_with_2xx() {
        http_probe_answered_with("HTTP/1.0 200 OK\r\n\r\nfine").await.unwrap();
        let crowded =
            format!("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 OK\r\n{}\r\n", "a: b\r\n".repeat(120));
        http_probe_answered_with(&crowded).await.unwrap();
        for status in [304, 503] {
            let wrong = what_is_wrong_with(&format!("HTTP/1.1 {status} No\r\n\r\n")).await;
            assert!(matches!(wrong, Answer::Status(got) if got == status));
        }
        let lost = what_is_wrong_with("HTTP/1.1 302 Found\r\n\r\n").await;
        assert!(matches!(lost, Answer::Leaves(_, Away::Nowhere)));
        for rest in
            ["content-length: 9\r\n\r\nhalf", "transfer-encoding: chunked\r\n\r\n1\r\na\r\n"]
        {
            let wrong = what_is_wrong_with(&format!("HTTP/1.1 200 OK\r\n{rest}")).await;
            assert!(matches!(wrong, Answer::CutShort(_)));
        }
        for answer in ["", "-ERR unknown command\r\n"] {
            assert!(matches!(what_is_wrong_with(answer).await, Answer::Missing(_)));
        }
    }

    #[tokio::test]
    async fn a_server_that_never_answers_is_busy_whatever_the_check() {
        let is_busy = async |check, tls, address| {
            let probe = Probe { timeout: Duration::from_millis(50), tls, ..Probe::new(check) };
            attempt(probe, address).await.is_err_and(|it| it.to_string().starts_with(BUSY))
        };
        let (_listener, address) = listen().await;
        for tls in [false, true] {
            assert!(is_busy(Check::Http("/".into()), tls, address).await);
            assert!(is_busy(Check::Grpc(String::new()), tls, address).await);
        }

        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (address, _listener) = (socket.local_addr().unwrap(), socket.listen(0).unwrap());
        let _fills_the_queue = TcpStream::connect(address).await.unwrap();
        assert!(is_busy(Check::Tcp, false, address).await);
    }

    #[tokio::test]
    async fn a_grpc_probe_passes_only_for_a_service_that_is_serving() {
        let (listener, address) = listen().await;
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_service_status("up", tonic_health::ServingStatus::Serving).await;
        reporter.set_service_status("down", tonic_health::ServingStatus::NotServing).await;
        let server = Server::builder().serve_with_incoming(health, TcpIncoming::from(listener));
        let ask = |service: &str| attempt(patient(Check::Grpc(service.into())), address);
        let answers = tokio::select! {
            answers = async { (ask("up").await, ask("down").await, ask("other").await) } => answers,
            ended = server => panic!("the server ended: {ended:?}"),
        };
        assert!(matches!(
            answers,
            (Ok(()), Err(Failure::NotServing(_)), Err(Failure::Grpc(tonic::Code::NotFound)))
        ));
    }
}
