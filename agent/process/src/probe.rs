//! One attempt at a readiness probe. Counting failures and timing attempts is the caller's job.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use usher_model::agent::Ending;
use usher_model::spec::{Check, Context, Ports, Probe};

use crate::{Launch, shortage};

/// Why a probe did not pass. The text is stored and shown to viewers, so it holds none of the
/// service's output, and stays the same while the cause does.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the probe's port {0:?} is neither a number nor one of the step's ports")]
    NoPort(String),
    #[error("cannot connect to {0}: {1}")]
    Connect(SocketAddr, std::io::ErrorKind),
    #[error("{0} did not answer within {1:?}")]
    Silent(SocketAddr, Duration),
    #[error("{0:?} is not a path that HTTP can carry")]
    BadPath(String),
    #[error("GET {0} got no HTTP answer: {1}")]
    Http(String, hyper::Error),
    #[error("GET {0} answered {1}")]
    Status(String, StatusCode),
    #[error("cannot make a gRPC connection to {0}")]
    GrpcConnect(SocketAddr),
    #[error("the gRPC health check failed with {0:?}")]
    Grpc(tonic::Code),
    #[error("the gRPC health check answered {}", .0.as_str_name())]
    NotServing(ServingStatus),
    #[error("the probe {}", .0.exit)]
    Command(Ending),
    /// It says nothing about the service.
    #[error("its agent cannot probe it: {0}")]
    Shortage(std::io::Error),
}

/// Probes once, within the probe's timeout. `env` is added to that of a `run` probe, as are the ports.
/// Safe to cancel.
pub async fn check(
    probe: &Probe,
    address: IpAddr,
    ports: &Ports,
    context: &Context,
    env: &BTreeMap<String, String>,
) -> Result<(), Failure> {
    let target = || {
        let port = ports.get(&probe.port).copied().or_else(|| probe.port.parse().ok());
        Ok(SocketAddr::new(address, port.ok_or_else(|| Failure::NoPort(probe.port.clone()))?))
    };
    match &probe.check {
        Check::Up => Ok(()),
        Check::Tcp => within(probe, target()?, connect(target()?)).await.map(drop),
        Check::Http(path) => within(probe, target()?, http(target()?, path)).await,
        Check::Grpc(service) => within(probe, target()?, grpc(target()?, service)).await,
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

/// Passes on 2xx and 3xx. A redirect is not followed.
async fn http(target: SocketAddr, path: &str) -> Result<(), Failure> {
    let request = Request::get(path)
        .header(HOST, target.to_string())
        .header(USER_AGENT, "usher-probe")
        .header(CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|_| Failure::BadPath(path.to_owned()))?;
    let failed = |error| Failure::Http(path.to_owned(), error);
    let stream = TokioIo::new(connect(target).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
    let mut response = std::pin::pin!(sender.send_request(request));
    let response = tokio::select! {
        response = &mut response => response,
        // A connection that has ended has left its answer or its error with the request.
        _ = connection => response.await,
    };
    match response.map_err(failed)?.status() {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(Failure::Status(path.to_owned(), status)),
    }
}

async fn grpc(target: SocketAddr, service: &str) -> Result<(), Failure> {
    let unreachable = |error: tonic::transport::Error| {
        shortage::behind(&error).map_or(Failure::GrpcConnect(target), Failure::Shortage)
    };
    let endpoint = Endpoint::from_shared(format!("http://{target}")).map_err(unreachable)?;
    let mut client = HealthClient::new(endpoint.connect().await.map_err(unreachable)?);
    let answer = client.check(HealthCheckRequest { service: service.to_owned() }).await;
    match answer.map_err(|status| Failure::Grpc(status.code()))?.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        status => Err(Failure::NotServing(status)),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::{TcpListener, TcpSocket};
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;

    fn patient(check: Check) -> Probe {
        Probe { timeout: Duration::from_secs(60), ..Probe::new(check) }
    }

    async fn attempt(probe: Probe, target: SocketAddr) -> Result<(), Failure> {
        let ports = [(String::new(), target.port())].into();
        check(&probe, target.ip(), &ports, &Context::default(), &BTreeMap::new()).await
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

    #[tokio::test]
    async fn an_http_probe_passes_on_2xx_and_3xx_only() {
        http_probe_answered_with("HTTP/1.0 200 OK\r\n\r\nfine").await.unwrap();
        http_probe_answered_with("HTTP/1.1 302 Found\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        let busy = http_probe_answered_with("HTTP/1.1 503 Busy\r\n\r\n").await;
        assert!(matches!(busy, Err(Failure::Status(_, StatusCode::SERVICE_UNAVAILABLE))));
        for answer in ["", "-ERR unknown command\r\n"] {
            assert!(matches!(http_probe_answered_with(answer).await, Err(Failure::Http(..))));
        }
    }

    #[tokio::test]
    async fn a_server_that_never_answers_fails_at_the_timeout() {
        let (_listener, address) = listen().await;
        for check in [Check::Http("/".into()), Check::Grpc(String::new())] {
            let probe = Probe { timeout: Duration::from_millis(50), ..Probe::new(check) };
            assert!(matches!(attempt(probe, address).await, Err(Failure::Silent(..))));
        }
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
