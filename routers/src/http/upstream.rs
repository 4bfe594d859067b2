//! One endpoint, as the proxy reaches it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response, Version};
use http_body::Body as _;
use http_body_util::Either;
use hyper::client::conn::TrySendError;
use usher_client::route::Flight;

use super::body::{Body, Carrier, Relay};
use super::link::Ticket;
use super::upload::Upload;
use super::{headers, http1, http2};
use crate::proxy::Tasks;

/// A request on its way to an endpoint.
pub(super) type Outbound = Request<Upload>;

/// Dropped when the endpoint is withdrawn, which closes its idle connections. So a request holds it
/// only until it has a connection.
pub(super) struct Upstream {
    http1: Arc<http1::Pool>,
    http2: Arc<http2::Pool>,
}

pub(super) enum Failure {
    /// The endpoint cannot have acted on it, so another may get it.
    Unsent(Box<Outbound>, io::Error),
    Lost(hyper::Error),
}

impl From<TrySendError<Outbound>> for Failure {
    fn from(mut error: TrySendError<Outbound>) -> Self {
        match error.take_message() {
            Some(request) => Self::Unsent(Box::new(request), io::Error::other(error.into_error())),
            None => Self::Lost(error.into_error()),
        }
    }
}

impl Upstream {
    pub fn new(address: SocketAddr, flight: &Flight, tasks: &Tasks) -> Self {
        Self {
            http1: Arc::new(http1::Pool::new(address, tasks.clone())),
            http2: Arc::new(http2::Pool::new(address, flight.clone(), tasks.clone())),
        }
    }

    pub fn sweep(&self) {
        self.http1.sweep();
    }
}

/// Sends in the protocol that the client used, or in HTTP/1.1 if the endpoint has no HTTP/2.
pub(super) async fn send(
    upstream: Arc<Upstream>,
    ticket: Ticket,
    mut request: Outbound,
) -> Result<Response<Body>, Failure> {
    let address = ticket.address;
    request.body().source().goes_to(&ticket.flight);
    let mut http2 = request.version() == Version::HTTP_2;
    if http2 && !headers::is_grpc(request.headers()) {
        match Box::pin(upstream.http2.is_spoken()).await {
            Ok(spoken) => http2 = spoken,
            Err(error) => return Err(Failure::Unsent(Box::new(request), error)),
        }
    }
    let (response, carrier) = if http2 {
        headers::for_http2(&mut request, address);
        let pool = Arc::clone(&upstream.http2);
        drop(upstream);
        let (response, _connection) = Box::pin(pool.send(request)).await?;
        (response, Carrier::Http2 { _connection })
    } else {
        headers::for_http1(&mut request, address);
        request.body().source().keep_nothing();
        let pool = Arc::clone(&upstream.http1);
        drop(upstream);
        let (response, connection) = pool.send(request, &ticket).await?;
        (response, Carrier::Http1(connection))
    };
    Ok(response.map(|body| Either::Left(Relay::new(body, carrier, ticket))))
}

/// All of a request but its body, for sending it again.
pub(super) fn head_of(request: &Outbound) -> Request<()> {
    let mut copy = Request::new(());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// Whether it may be sent again although the endpoint may have acted on it.
pub(super) fn is_harmless(request: &Outbound) -> bool {
    request.method().is_safe() && request.body().is_end_stream()
}
