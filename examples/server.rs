//! The service that the demo and the end-to-end tests run.
//!
//! It has no signal handler, so SIGTERM ends it at once and whatever is in flight is lost: only a
//! drain can save those requests. It speaks HTTP/1.1 and h2c on one port.
//!
//! | Request | Answer |
//! |---|---|
//! | `/healthz`, gRPC health | Ready, unless the file `unready`, `unready-VERSION` or `unready-PID` exists. |
//! | any other | `instance=… version=… pid=… address=…`. Every answer has this in `x-answered-by` too. |
//! | `?ms=N` | Comes after N milliseconds. |
//! | `?header=NAME` | The value of that header of the request. |
//! | `?hold=NAME` | Writes the answer to the file `NAME.held`, and comes once `NAME.released` exists. |
//!
//! With `--fail PERCENT`, that share of the other requests gets 500, evenly spaced, while probes pass.
//!
//! The files are in the working folder. A gRPC call puts its query in the metadata `x-query`.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, fs, process};

use clap::Parser;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::body::Body;
use tonic_health::ServingStatus;
use tower::ServiceExt;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Parser)]
struct Args {
    #[arg(long, env = "USHER_ADDRESS", default_value = "127.0.0.1")]
    address: IpAddr,
    #[arg(long, env = "PORT")]
    port: u16,
    /// What it says its version is.
    #[arg(long, env = "VERSION", default_value = "1")]
    version: String,
    /// The share of requests to answer with 500.
    #[arg(long, env = "FAIL", value_name = "PERCENT", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=100))]
    fail: u64,
}

struct Server {
    identity: String,
    unready_files: [String; 3],
    fail: u64,
    requests: AtomicU64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let Args { address, port, version, fail } = Args::parse();
    let (address, pid) = (SocketAddr::new(address, port), process::id());
    let instance = env::var("USHER_INSTANCE").unwrap_or_else(|_| "none".into());
    let server = Arc::new(Server {
        identity: format!("instance={instance} version={version} pid={pid} address={address}"),
        unready_files: ["unready".into(), format!("unready-{version}"), format!("unready-{pid}")],
        fail,
        requests: AtomicU64::new(0),
    });
    let listener = TcpListener::bind(address).await?;
    println!("listening: {}", server.identity);
    loop {
        let (stream, _) = listener.accept().await?;
        let server = server.clone();
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let service = service_fn(|request| server.clone().answer(request));
            let builder = auto::Builder::new(TokioExecutor::new());
            builder.serve_connection(TokioIo::new(stream), service).await
        });
    }
}

impl Server {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let metadata = request.headers().get("x-query").and_then(|value| value.to_str().ok());
        let query = request.uri().query().or(metadata).unwrap_or_default().to_owned();
        self.delay(&query).await?;
        let mut response = match request.uri().path() {
            path if path.starts_with("/grpc.health.v1.Health/") => {
                self.grpc_health(request).await?
            }
            "/healthz" if !self.is_ready() => {
                Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body(Body::empty())?
            }
            path if path != "/healthz" && self.fails_next() => {
                request.into_body().collect().await?;
                println!("failing a request, as --fail {} asks", self.fail);
                let body = Body::new(format!("{}\n", self.identity));
                Response::builder().status(StatusCode::INTERNAL_SERVER_ERROR).body(body)?
            }
            _ if let Some(name) = query.strip_prefix("header=") => {
                let value =
                    request.headers().get(name).map_or(Ok(""), |it| it.to_str())?.to_owned();
                request.into_body().collect().await?;
                Response::new(Body::new(value))
            }
            _ => {
                request.into_body().collect().await?;
                Response::new(Body::new(format!("{}\n", self.identity)))
            }
        };
        response.headers_mut().insert("x-answered-by", self.identity.parse()?);
        Ok(response)
    }

    async fn delay(&self, query: &str) -> Result<(), Failure> {
        match query.split_once('=') {
            Some(("ms", millis)) => sleep(Duration::from_millis(millis.parse()?)).await,
            Some(("hold", name)) if name.chars().all(|c| c.is_alphanumeric() || c == '-') => {
                fs::write(format!("{name}.held"), format!("{}\n", self.identity))?;
                while !Path::new(&format!("{name}.released")).exists() {
                    sleep(Duration::from_millis(20)).await;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn grpc_health(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let (reporter, service) = tonic_health::server::health_reporter();
        let status =
            if self.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        Ok(service.oneshot(request).await?)
    }

    fn fails_next(&self) -> bool {
        let before = self.requests.fetch_add(1, Ordering::Relaxed);
        (before + 1) * self.fail / 100 > before * self.fail / 100
    }

    fn is_ready(&self) -> bool {
        !self.unready_files.iter().any(|file| Path::new(file).exists())
    }
}
