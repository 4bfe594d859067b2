//! HTTP, and who may have what. Other users of this machine, and other sites in the same browser,
//! can reach a loopback port.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use usher_client::Client;

use super::pages::{self, Pages};
use super::source::Source;
use super::{Caller, Route};
use crate::error::Error;
use crate::html;

const MOST_CONNECTIONS: usize = 256;
/// For a request's head. It also ends a connection that is idle.
const HEAD_DEADLINE: Duration = Duration::from_secs(10);
/// A browser connects again by itself, and a client that reads no answer is let go.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub struct Server {
    token: String,
    source: Source,
}

impl Server {
    pub fn new(client: Client, caller: Caller) -> Result<Self, Error> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(Error::failed)?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        Ok(Self { token, source: Source::new(Pages::new(client, caller)) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let (server, mut connections) = (Arc::new(self), JoinSet::new());
        let converse = |stream| server.clone().converse(stream);
        usher_telemetry::accept(&listener, &mut connections, MOST_CONNECTIONS, converse).await
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let server = &*self;
        let service = hyper::service::service_fn(|request| async move {
            let (status, kind, body) = server.answer(request.map(drop)).await;
            let mut response = Response::new(body);
            *response.status_mut() = status;
            let headers = HEADERS.into_iter().chain([("content-type", kind)]);
            response.headers_mut().extend(headers.map(|(name, value)| {
                (HeaderName::from_static(name), HeaderValue::from_static(value))
            }));
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_DEADLINE);
        let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if tokio::time::timeout(CONNECTION_LIFE, &mut serving).await.is_err() {
            serving.as_mut().graceful_shutdown();
            // A connection that fails is the browser's to report.
            let _ = tokio::time::timeout(HEAD_DEADLINE, serving).await;
        }
    }

    async fn answer(&self, request: Request<()>) -> (StatusCode, &'static str, String) {
        let header = |name| request.headers().get(name).map_or(&b""[..], HeaderValue::as_bytes);
        if !is_local(header(header::HOST)) {
            return (StatusCode::FORBIDDEN, TEXT, "This page answers only as localhost.".into());
        } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "This page changes nothing.".into());
        }
        let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
        let Some(page) = target.strip_prefix("/content").filter(|it| it.starts_with('/')) else {
            let (kind, body) = match request.uri().path() {
                "/page.css" => (CSS, html::STYLE.into()),
                "/ui.css" => (CSS, include_str!("ui.css").into()),
                "/ui.js" => ("text/javascript; charset=utf-8", include_str!("ui.js").into()),
                "/icon.svg" => ("image/svg+xml", include_str!("icon.svg").into()),
                _ => (HTML, html::finish(&pages::frame())),
            };
            return (StatusCode::OK, kind, body);
        };
        // Not a cookie, which a browser would send to every other port of this machine too.
        let token = header(header::AUTHORIZATION).strip_prefix(b"Bearer ").unwrap_or_default();
        if !bool::from(token.ct_eq(self.token.as_bytes())) {
            return (StatusCode::UNAUTHORIZED, HTML, html::finish(&pages::locked()));
        }
        match page.parse::<Route>() {
            Err(why) => (StatusCode::NOT_FOUND, HTML, html::finish(&pages::refusal(&why))),
            Ok(route) => match self.source.content(route).await {
                Ok(content) => (StatusCode::OK, HTML, content.to_string()),
                Err(outage) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, outage.to_string()),
            },
        }
    }
}

/// A foreign name may have been pointed at loopback, to read the page from another site. Any port
/// will do, as an SSH tunnel may change it.
fn is_local(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
