//! A response's body on its way from an endpoint to a client.

use std::error::Error as _;
use std::pin::Pin;
use std::task::{Context, Poll};

use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use usher_client::route::Attempt;
use usher_telemetry::metrics::proxy::{self, Cause};

use super::link::Ticket;
use super::{http1, http2};

/// An endpoint's, or the proxy's own.
pub(super) type Body = Either<Relay, Full<Bytes>>;

/// Keeps its request in flight until it is dropped.
pub(super) struct Relay {
    body: Incoming,
    ended: bool,
    /// To be told if the answer ends badly.
    pub attempt: Option<Attempt>,
    carrier: Option<Carrier>,
    /// Last, so that the connection is closed before the drain is confirmed.
    ticket: Ticket,
}

pub(super) enum Carrier {
    Http1(http1::Connection),
    /// Held so that its pool counts this stream.
    Http2 {
        _connection: http2::Connection,
    },
}

impl Relay {
    pub fn new(body: Incoming, carrier: Carrier, ticket: Ticket) -> Self {
        Self { body, ended: false, attempt: None, carrier: Some(carrier), ticket }
    }

    /// Joins the two sides of an upgraded connection, until both have closed.
    pub async fn tunnel(mut self, client: OnUpgrade, endpoint: OnUpgrade) {
        let Some(Carrier::Http1(mut connection)) = self.carrier.take() else { return };
        let endpoint = connection.driving(endpoint).await;
        drop(connection);
        let (Ok(endpoint), Ok(client)) = (endpoint, client.await) else { return };
        let (mut client, mut endpoint) = (TokioIo::new(client), TokioIo::new(endpoint));
        if let Err(error) = tokio::io::copy_bidirectional(&mut client, &mut endpoint).await {
            tracing::debug!("an upgraded connection failed: {error}");
        }
    }
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let mut frame = Pin::new(&mut this.body).poll_frame(cx);
        if let (Poll::Pending, Some(Carrier::Http1(connection))) = (&frame, &mut this.carrier) {
            connection.drive(cx);
            frame = Pin::new(&mut this.body).poll_frame(cx);
        }
        match &frame {
            Poll::Ready(Some(Ok(frame))) => {
                this.ended = frame.is_trailers();
                if let (Some(attempt), Some(trailers)) = (&mut this.attempt, frame.trailers_ref()) {
                    attempt.trailers(trailers);
                }
            }
            Poll::Ready(Some(Err(error))) => {
                if let Some(attempt) = this.attempt.as_mut().filter(|_| !is_own_reset(error)) {
                    attempt.failed();
                }
                let Ticket { address, link, .. } = &this.ticket;
                link.complaints.log(format_args!("the answer from {address} broke off"), error);
            }
            Poll::Ready(None) => this.ended = true,
            Poll::Pending => {}
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Whether the proxy itself ended the stream, as it does when a client breaks off its request.
fn is_own_reset(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|it| it.is_reset() && !it.is_remote() && !it.is_library())
}

impl Drop for Relay {
    /// If the client left before the end, the connection is closed, which tells the endpoint.
    fn drop(&mut self) {
        if self.attempt.as_ref().is_some_and(Attempt::has_failed) {
            proxy::failed(Cause::BadAnswer);
        }
        let ended = self.ended || self.body.is_end_stream();
        if let Some(Carrier::Http1(connection)) = self.carrier.take().filter(|_| ended) {
            connection.recycle(&self.ticket.flight);
        }
    }
}
