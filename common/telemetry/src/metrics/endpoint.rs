//! The HTTP endpoint that Prometheus scrapes.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MOST_SCRAPES: usize = 16;
const SCRAPE_DEADLINE: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves `/metrics`, in plain HTTP, to anyone who can reach it.
#[derive(Debug)]
pub struct Endpoint(TcpListener);

impl Endpoint {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        TcpListener::bind(address).await.map(Self)
    }

    /// `listener` must not block.
    pub fn on(listener: std::net::TcpListener) -> io::Result<Self> {
        TcpListener::from_std(listener).map(Self)
    }

    /// Serves until `stop`, and then finishes the scrapes that have begun. `refresh` is called before
    /// each one.
    pub async fn serve(self, refresh: impl Fn(), stop: CancellationToken) {
        super::SERVED.store(true, Ordering::Relaxed);
        let mut scrapes = JoinSet::new();
        let accepting = crate::accept(&self.0, &mut scrapes, MOST_SCRAPES, |stream| {
            refresh();
            scrape(stream)
        });
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            never = accepting => match never {},
        }
        drop(self);
        while scrapes.join_next().await.is_some() {}
    }
}

async fn scrape(stream: TcpStream) {
    let service =
        hyper::service::service_fn(|request| async move { Ok::<_, Infallible>(answer(&request)) });
    let serving =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    // A scrape that fails is the scraper's to report.
    let _ = tokio::time::timeout(SCRAPE_DEADLINE, serving).await;
}

fn answer<B>(request: &Request<B>) -> Response<String> {
    if request.uri().path() != "/metrics" {
        let mut response = Response::new("usher's metrics are at /metrics\n".to_owned());
        *response.status_mut() = StatusCode::NOT_FOUND;
        return response;
    }
    let mut response = Response::new(super::METRICS.render());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}
