//! A tonic channel that is balanced over a service, and is one of its routers.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, process};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::transport::{Channel, Endpoint};
use tower::{BoxError, Service, ServiceExt};
use usher_model::ids::StepId;

use super::Endpoints;
use crate::route::{Attempt, Backends, Flight, Router};
use crate::{Error, host_name};

/// How long a call waits for a connection before it tries another endpoint.
const CONNECT_LIMIT: Duration = Duration::from_secs(4);

/// How many endpoints a call is offered to while none can be reached.
const ATTEMPTS: usize = 8;

/// How long a channel that is done with tries to get off the record. Else its lease expires.
const LEAVE_LIMIT: Duration = Duration::from_secs(10);

type Configure = dyn Fn(SocketAddr) -> Result<Endpoint, tonic::transport::Error> + Send + Sync;

/// A channel for generated tonic clients that spreads calls over the service's instances, by their
/// weights and to those with fewer calls waiting. It withdraws one that answers nothing.
///
/// It is a router of the service: no instance is stopped before this channel has ceased to pick it
/// and its calls there, streams included, have ended (or `drain.deadline` has passed). A call that
/// was sent is never repeated. With no instance to reach, a call fails with `UNAVAILABLE`.
///
/// Clones are cheap, and share their connections.
#[derive(Clone)]
pub struct Balanced(Arc<Shared>);

struct Shared {
    service: StepId,
    backends: Backends<Arc<Connection>>,
    configure: Box<Configure>,
    ended: CancellationToken,
    /// Tells the router to leave, once every clone and every call is gone.
    _in_use: DropGuard,
}

/// Made by the first call that needs it, and again after it has failed.
type Connection = Mutex<Option<Channel>>;

impl Endpoints {
    /// A [`Balanced`] channel without TLS. It waits for a leader and the first set of endpoints, for
    /// as long as that takes.
    ///
    /// # Errors
    ///
    /// If the leader refuses this client as a router.
    pub async fn channel(&self) -> Result<Balanced, Error> {
        self.channel_with(|address| Endpoint::from_shared(format!("http://{address}"))).await
    }

    /// [`channel`](Self::channel), where `configure` says how to connect to an address: TLS,
    /// timeouts, keep-alive and so on.
    pub async fn channel_with(
        &self,
        configure: impl Fn(SocketAddr) -> Result<Endpoint, tonic::transport::Error>
        + Send
        + Sync
        + 'static,
    ) -> Result<Balanced, Error> {
        let Self { client, service, port } = self.clone();
        let id = format!("client:{}:{}:{:08x}", host_name(), process::id(), fastrand::u32(..));
        let id = id.parse().expect("a host's name is short, and has been made safe");
        let router = Router { id, service: service.clone(), port, transient: true, memory: None };
        let (backends, mut balancer) = Backends::counting("client", |_, _| Arc::default());
        let (unused, ended) = (CancellationToken::new(), CancellationToken::new());
        let (_in_use, running) = (unused.clone().drop_guard(), ended.clone().drop_guard());
        let task = tokio::spawn(async move {
            let _running = running;
            let overdue = unused.cancelled().then(|()| sleep(LEAVE_LIMIT));
            tokio::select! {
                outcome = router.run(&client, &mut balancer, unused.cancelled()) => outcome,
                () = overdue => Ok(()),
            }
        });
        if !backends.loaded().await {
            task.await.map_err(|error| Error::Refused(Status::internal(error.to_string())))??;
        }
        let configure = Box::new(configure);
        Ok(Balanced(Arc::new(Shared { service, backends, configure, ended, _in_use })))
    }
}

impl Balanced {
    /// Waits until every clone is dropped, every call has ended and the channel is off the record.
    ///
    /// Dropping does the same in the background, which a program that exits cuts short: drains then
    /// wait for its lease to expire.
    pub async fn close(self) {
        let ended = self.0.ended.clone();
        drop(self);
        ended.cancelled().await;
    }

    async fn send(self, request: http::Request<Body>) -> Result<http::Response<Body>, BoxError> {
        let mut tried = Vec::new();
        let mut trouble = "it has no ready instance".to_owned();
        while let Some(backend) = self.0.backends.pick(&tried).filter(|_| tried.len() < ATTEMPTS) {
            let mut attempt = backend.flight.attempt();
            match self.connect(backend.address, &backend.upstream).await {
                Ok(channel) => {
                    let response = channel.oneshot(request).await;
                    match &response {
                        Ok(head) => attempt.answered(head.status(), head.headers()),
                        Err(_) => {
                            attempt.failed();
                            backend.upstream.lock().await.take();
                        }
                    }
                    let held = Some((backend.flight, self));
                    return Ok(response?.map(|body| Body::new(Counted { body, attempt, held })));
                }
                Err(error) => {
                    attempt.failed();
                    let cause =
                        std::iter::successors(Some(&*error as &dyn std::error::Error), |e| {
                            e.source()
                        });
                    let cause = cause.last().map(ToString::to_string).unwrap_or_default();
                    trouble = format!("cannot connect to {}: {cause}", backend.address);
                }
            }
            tried.push(backend.address);
        }
        Err(Status::unavailable(format!("cannot call {}: {trouble}", self.0.service)).into())
    }

    async fn connect(&self, at: SocketAddr, connection: &Connection) -> Result<Channel, BoxError> {
        let connected = async {
            match &mut *connection.lock().await {
                Some(channel) => Ok(channel.clone()),
                none => Ok(none.insert((self.0.configure)(at)?.connect().await?).clone()),
            }
        };
        timeout(CONNECT_LIMIT, connected).await?
    }
}

impl Service<http::Request<Body>> for Balanced {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    /// An endpoint is picked and counted in one step, when the call is made.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.clone().send(request).boxed()
    }
}

impl fmt::Debug for Balanced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Balanced").field(&self.0.service).finish()
    }
}

/// A response that keeps its call in flight until its status has come, or it is dropped.
struct Counted {
    body: Body,
    attempt: Attempt,
    held: Option<(Flight, Balanced)>,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Ok(Some(trailers))) => self.attempt.trailers(trailers),
            Some(Err(_)) => self.attempt.failed(),
            Some(Ok(None)) | None => {}
        }
        self.held.take_if(|_| !matches!(&frame, Some(Ok(frame)) if frame.is_data()));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use http::{HeaderMap, StatusCode};
    use http_body::Body as _;

    use super::*;
    use crate::route::tests::{at, balanced};

    struct Ending(Option<Result<Frame<Bytes>, Status>>);

    impl http_body::Body for Ending {
        type Data = Bytes;
        type Error = Status;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
            Poll::Ready(self.0.take())
        }
    }

    #[tokio::test]
    async fn a_call_is_an_error_if_it_is_cut_or_its_trailers_blame_the_server() {
        let (backends, balancer) = balanced(&[None]).await;
        let mut counter = crate::route::Balancer::counter(&balancer).unwrap();
        let status = |code: u16| {
            Ok(Frame::trailers(HeaderMap::from_iter([(Status::GRPC_STATUS, code.into())])))
        };
        for (end, errors) in [(status(5), 0), (status(13), 1), (Err(Status::unknown("cut")), 1)] {
            let mut attempt = backends.pick(&[]).unwrap().flight.attempt();
            attempt.answered(StatusCode::OK, &HeaderMap::new());
            let mut body = Counted { body: Body::new(Ending(Some(end))), attempt, held: None };
            poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await;
            let tally = counter.read().await.unwrap().tallies[&at(1)];
            assert_eq!((tally.requests, tally.errors), (1, errors));
        }
    }
}
