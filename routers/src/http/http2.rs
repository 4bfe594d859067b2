//! HTTP/2 connections to an endpoint, which requests share.

use std::error::Error as _;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Response;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;
use usher_client::route::Flight;

use super::endpoint_socket::EndpointSocket;
use super::headers;
use super::upload::{Progress, Upload};
use super::upstream::{Failure, Outbound, head_of, is_harmless};
use crate::proxy::Tasks;
use crate::proxy::socket::{CONNECT_LIMIT, connect};

/// A client's preface, and an empty SETTINGS frame.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

const SETTINGS: u8 = 4;

/// The most requests on one connection: servers are to allow this many, unless they say so.
pub(super) const STREAMS: usize = 100;

/// How much of one body may wait in the proxy for a slow reader.
pub(super) const STREAM_WINDOW: u32 = 512 * 1024;

/// Room for all of a connection's streams, so that slow readers cannot stall the others.
pub(super) const CONNECTION_WINDOW: u32 = 256 * STREAM_WINDOW;

/// How many connections a request is offered to while they refuse it, or turn out to be closing.
const ATTEMPTS: u32 = 8;

pub(super) struct Pool {
    address: SocketAddr,
    executor: InFlight,
    spoken: OnceCell<bool>,
    connections: Mutex<Vec<Connection>>,
}

#[derive(Clone)]
pub(super) struct Connection {
    sender: SendRequest<Upload>,
    /// The pool holds one clone, and each request another.
    streams: Arc<()>,
    /// How many the endpoint allows at once.
    allowed: Arc<AtomicUsize>,
}

/// Runs hyper's tasks for a connection. The endpoint is not drained before they have ended, so not
/// before every request's body is sent and the connection is closed.
#[derive(Clone)]
struct InFlight {
    flight: Flight,
    tasks: Tasks,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for InFlight {
    fn execute(&self, task: F) {
        let flight = self.flight.clone();
        self.tasks.spawn_helper(async move {
            task.await;
            drop(flight);
        });
    }
}

impl Pool {
    pub fn new(address: SocketAddr, flight: Flight, tasks: Tasks) -> Self {
        let (spoken, connections) = Default::default();
        Self { address, executor: InFlight { flight, tasks }, spoken, connections }
    }

    /// Whether the endpoint speaks HTTP/2. It is asked until it has answered once.
    pub async fn is_spoken(&self) -> io::Result<bool> {
        match timeout(CONNECT_LIMIT, self.spoken.get_or_try_init(|| self.probe())).await {
            Ok(spoken) => spoken.copied(),
            // An HTTP/1 server whose workers are all busy says nothing, and can still answer later.
            Err(_) => Ok(false),
        }
    }

    /// The connection must be kept for as long as the response's body is read.
    pub async fn send(
        &self,
        mut request: Outbound,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            // The limit covers the wait behind other requests that try a dead endpoint.
            let found = async { timeout(CONNECT_LIMIT, self.connection()).await? };
            let mut connection = match found.await {
                Ok(connection) => connection,
                Err(error) => return Err(Failure::Unsent(Box::new(request), error)),
            };
            let (head, source) = (head_of(&request), request.body().source().clone());
            let harmless = is_harmless(&request);
            let failure = match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok((response, connection)),
                Err(error) => Failure::from(error),
            };
            let (unsent, error, closing) = match failure {
                Failure::Unsent(unsent, error) => (*unsent, error, true),
                Failure::Lost(error) => {
                    let loss = Loss::of(&error);
                    let again = match loss {
                        Loss::Refused | Loss::GoneAway => true,
                        Loss::Queued => harmless || source.progress() == Progress::Untouched,
                        Loss::HungUp => harmless && attempts == 1,
                        Loss::Other => false,
                    };
                    let Some(body) = again.then(|| source.rewind()).flatten() else {
                        return Err(Failure::Lost(error));
                    };
                    (head.map(|()| body), io::Error::other(error), loss != Loss::Refused)
                }
            };
            if closing {
                // It may be a while before the connection itself shows that.
                let mut connections = self.connections.lock().await;
                connections.retain(|one| !Arc::ptr_eq(&one.streams, &connection.streams));
            }
            if attempts == ATTEMPTS {
                return Err(Failure::Unsent(Box::new(unsent), error));
            }
            request = unsent;
        }
    }

    async fn connection(&self) -> io::Result<Connection> {
        let mut connections = self.connections.lock().await;
        connections.retain(|connection| !connection.sender.is_closed());
        let has_room = |one: &&Connection| {
            Arc::strong_count(&one.streams) <= one.allowed.load(Ordering::Relaxed).clamp(1, STREAMS)
        };
        if let Some(connection) = connections.iter().find(has_room) {
            return Ok(connection.clone());
        }
        let connection = self.open().await?;
        connections.push(connection.clone());
        Ok(connection)
    }

    async fn open(&self) -> io::Result<Connection> {
        let stream = TokioIo::new(EndpointSocket(connect(self.address).await?));
        let mut builder = Builder::new(self.executor.clone());
        builder.max_header_list_size(headers::SIZE_LIMIT);
        builder.initial_stream_window_size(STREAM_WINDOW);
        builder.initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, mut connection) = builder.handshake(stream).await.map_err(io::Error::other)?;
        let allowed = Arc::new(AtomicUsize::new(STREAMS));
        let noted = Arc::clone(&allowed);
        let connection = poll_fn(move |cx| {
            noted.store(connection.current_max_send_streams(), Ordering::Relaxed);
            Pin::new(&mut connection).poll(cx)
        });
        self.executor.execute(async {
            if let Err(error) = connection.await {
                tracing::debug!("an HTTP/2 connection to an endpoint failed: {error}");
            }
        });
        Ok(Connection { sender, streams: Arc::default(), allowed })
    }

    /// An HTTP/2 server's first frame is SETTINGS. Any other server says something else, or hangs up.
    async fn probe(&self) -> io::Result<bool> {
        let mut stream = connect(self.address).await?;
        stream.write_all(GREETING).await?;
        let mut frame = [0; 4];
        Ok(stream.read_exact(&mut frame).await.is_ok() && frame[3] == SETTINGS)
    }
}

/// How a request failed before its answer began.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    /// By REFUSED_STREAM, so the endpoint has not acted on it (RFC 9113, section 8.7).
    Refused,
    /// Likewise by GOAWAY, which h2 gives only to the streams after the last one that it names.
    GoneAway,
    /// The connection closed while the request waited for room on it.
    Queued,
    HungUp,
    Other,
}

impl Loss {
    fn of(error: &hyper::Error) -> Self {
        let cause = error.source();
        let remote = cause.and_then(|cause| cause.downcast_ref::<h2::Error>());
        match remote.filter(|error| error.is_remote()) {
            Some(error) if error.is_go_away() => Self::GoneAway,
            Some(error) if error.reason() == Some(h2::Reason::REFUSED_STREAM) => Self::Refused,
            _ if error.is_canceled() => Self::Queued,
            _ if cause.is_some_and(|cause| cause.is::<io::Error>()) => Self::HungUp,
            _ => Self::Other,
        }
    }
}
