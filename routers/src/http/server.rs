//! The side that faces clients: listening and stopping.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Backends, Balancer, Fault};
use usher_model::spec::Network;

use super::forward::Forwarder;
use super::http1::IDLE_LIMIT;
use super::session::{Session, Shared};
use super::tasks::Tasks;
use super::upstream::{Upstream, socket_for};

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

impl Proxy {
    /// Returns the proxy, and the balancer through which a router gives it its endpoints.
    pub fn bind(
        address: SocketAddr,
        trusted_proxies: Vec<Network>,
    ) -> Result<(Self, impl Balancer), Fault> {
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
        let (backends, balancer) = Backends::new("http", {
            let tasks = tasks.clone();
            move |address, flight| Arc::new(Upstream::new(address, flight, &tasks))
        });
        let shared = Arc::new(Shared::new(backends, tasks, trusted_proxies));
        Ok((Self { listener, shared }, balancer))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop`, then lets requests in flight finish. Dropping it cuts them off.
    pub async fn serve(self, stop: CancellationToken) {
        let Self { listener, shared } = self;
        let Forwarder { backends, tasks, .. } = &shared.forwarder;
        let _abort = tasks.abort_on_drop();
        let mut sweep = interval(IDLE_LIMIT);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let start = |stream, from: SocketAddr| {
            tasks.spawn(Session::new(&shared, from).serve(stream, stop.child_token()));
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

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
