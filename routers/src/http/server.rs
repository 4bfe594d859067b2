//! The side that faces clients: listening, their connections, and stopping.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Backends, Balancer, Fault};

use super::eager::eagerly;
use super::forward::Forwarder;
use super::headers::Peer;
use super::http1::IDLE_LIMIT;
use super::http2::{CONNECTION_WINDOW, STREAM_WINDOW};
use super::tasks::Tasks;
use super::upstream::{Upstream, socket_for};

/// How long a client may take over the head of its next request. Longer than the 60 s for which
/// the balancers that stand in front commonly keep a connection, so that they close it first.
const CLIENT_IDLE_LIMIT: Duration = Duration::from_secs(75);

/// How long requests in flight get when the proxy stops: within a step's default `stop.grace`.
const STOP_LIMIT: Duration = Duration::from_secs(25);

/// After a failed `accept`, which mostly means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const BACKLOG: u32 = 4096;

/// A proxy that listens, and is yet to be [served](Self::serve).
pub struct Proxy {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    forwarder: Forwarder,
    protocols: auto::Builder<Tasks>,
}

/// What a connection's requests share.
struct Session {
    shared: Arc<Shared>,
    peer: Peer,
    used: AtomicBool,
}

impl Proxy {
    /// Returns the proxy, and the balancer through which a router gives it its endpoints.
    pub fn bind(address: SocketAddr) -> Result<(Self, impl Balancer), Fault> {
        let listener = listen(address).map_err(|error| {
            Fault(match error.kind() {
                io::ErrorKind::AddrInUse => format!(
                    "cannot listen on {address}: the port is in use; stop what uses it, or choose another"
                ),
                _ => format!("cannot listen on {address}: {error}; choose another address"),
            })
        })?;
        // A request takes three descriptors.
        usher_process::raise_file_limit();
        let tasks = Tasks::default();
        let mut protocols = auto::Builder::new(tasks.clone());
        let mut http1 = protocols.http1();
        http1.timer(TokioTimer::new()).header_read_timeout(CLIENT_IDLE_LIMIT);
        http1.title_case_headers(true);
        let mut http2 = protocols.http2();
        http2.initial_stream_window_size(STREAM_WINDOW);
        http2.initial_connection_window_size(CONNECTION_WINDOW);
        let (backends, balancer) = Backends::new("http", {
            let tasks = tasks.clone();
            move |address, flight| Arc::new(Upstream::new(address, flight, &tasks))
        });
        let shared = Arc::new(Shared { forwarder: Forwarder { backends, tasks }, protocols });
        Ok((Self { listener, shared }, balancer))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop`, then lets requests in flight finish. Dropping it cuts them off.
    pub async fn serve(self, stop: CancellationToken) {
        let Self { listener, shared } = self;
        let Forwarder { backends, tasks } = &shared.forwarder;
        let _abort = tasks.abort_on_drop();
        let mut sweep = interval(IDLE_LIMIT);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let start = |stream, from: SocketAddr| {
            let (shared, peer) = (Arc::clone(&shared), Peer::new(from.ip()));
            let session = Session { shared, peer, used: AtomicBool::new(false) };
            tasks.spawn(Arc::new(session).serve(stream, stop.child_token()));
        };
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                _ = sweep.tick() => backends.all().iter().for_each(|one| one.upstream.sweep()),
                accepted = listener.accept() => match accepted {
                    Ok((stream, from)) => start(stream, from),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        stop.run_until_cancelled(sleep(ACCEPT_PAUSE)).await;
                    }
                },
            }
        }
        drop(listener);
        if timeout(STOP_LIMIT, tasks.ended()).await.is_err() {
            tracing::warn!("cutting off the requests still in flight after {STOP_LIMIT:?}");
        }
    }
}

impl Session {
    async fn serve(self: Arc<Self>, stream: TcpStream, stop: CancellationToken) {
        let service = service_fn(|request| {
            self.used.store(true, Ordering::Relaxed);
            let this = Arc::clone(&self);
            async move { Ok::<_, Infallible>(this.shared.forwarder.forward(request, &this.peer).await) }
        });
        let protocols = &self.shared.protocols;
        let mut connection =
            pin!(protocols.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // hyper's own limit starts only once it knows the protocol.
        let unused = async {
            sleep(CLIENT_IDLE_LIMIT).await;
            if self.used.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        let result = tokio::select! {
            biased;
            result = eagerly(&mut connection) => result,
            () = unused => return,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!("a client's connection failed: {error}");
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
