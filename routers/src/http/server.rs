//! The side that faces clients: listening, and letting connections in and out.

use std::io;
use std::net::{self, IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Backends, Balancer};
use usher_model::spec::Network;

use super::forward::Forwarder;
use super::http1::IDLE_LIMIT;
use super::parting::Idle;
use super::session::{Session, Shared};
use super::tasks::Tasks;
use super::upstream::{Upstream, socket_for};

/// After a failed `accept`, which mostly means that no file descriptor is left.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const BACKLOG: u32 = 4096;

/// How long a former address is kept, for the handshakes that had begun there.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(2);

/// So many idle connections wait to go to a successor. Further ones wait in their own tasks.
const LEAVING_QUEUE: usize = 64;

/// A proxy that listens, and is yet to be [served](Self::serve).
pub(super) struct Proxy {
    listener: TcpListener,
    shared: Arc<Shared>,
}

/// The way for clients' connections to move between this proxy and another process.
#[derive(Clone)]
pub(super) struct Entrance {
    shared: Arc<Shared>,
    close: CancellationToken,
    address: Option<SocketAddr>,
}

impl Proxy {
    /// Returns the proxy, and the balancer through which a router gives it its endpoints.
    pub fn new(
        listener: net::TcpListener,
        trusted_proxies: Vec<Network>,
    ) -> io::Result<(Self, impl Balancer)> {
        let (listener, tasks) = (TcpListener::from_std(listener)?, Tasks::default());
        let (backends, balancer) = Backends::counting("http", {
            let tasks = tasks.clone();
            move |address, flight| Arc::new(Upstream::new(address, flight, &tasks))
        });
        let shared = Arc::new(Shared::new(backends, tasks, trusted_proxies));
        Ok((Self { listener, shared }, balancer))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// `close` is the one that [`Self::serve`] gets.
    pub fn entrance(&self, close: CancellationToken) -> Entrance {
        Entrance { shared: Arc::clone(&self.shared), close, address: self.address().ok() }
    }

    /// Serves until `close`, then lets requests in flight finish. Dropping it cuts them off.
    pub async fn serve(self, close: CancellationToken) {
        let entrance = self.entrance(close.clone());
        let Self { listener, shared } = self;
        let Forwarder { backends, tasks, .. } = &shared.forwarder;
        let _abort = tasks.abort_on_drop();
        let mut sweep = interval(IDLE_LIMIT);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = close.cancelled() => break,
                _ = sweep.tick() => backends.all().iter().for_each(|one| one.upstream.sweep()),
                accepted = listener.accept() => match accepted {
                    Ok((stream, from)) => entrance.start(stream, from, Vec::new()),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        close.run_until_cancelled(sleep(ACCEPT_PAUSE)).await;
                    }
                },
            }
        }
        drop(listener);
        tasks.ended().await;
    }
}

impl Entrance {
    /// Serves a connection that another process has served so far, unless its client has left or
    /// had come to an address on which this proxy does not listen.
    pub fn admit(&self, Idle { stream, unread }: Idle) {
        let addresses = self.address.zip(stream.local_addr().ok());
        if addresses.is_some_and(|(own, theirs)| !covers(own.ip(), theirs.ip())) {
            return;
        }
        if let (Ok(from), Ok(stream)) = (stream.peer_addr(), TcpStream::from_std(stream)) {
            self.start(stream, from, unread);
        }
    }

    /// Serves the last connections of a socket that gets no new ones, and closes it.
    pub fn use_up(&self, listener: net::TcpListener) {
        let (Ok(listener), entrance) = (TcpListener::from_std(listener), self.clone()) else {
            return;
        };
        self.spawn(async move {
            let accepting = async {
                while let Ok((stream, from)) = listener.accept().await {
                    entrance.start(stream, from, Vec::new());
                }
            };
            let _ = timeout(HANDSHAKE_LIMIT, accepting).await;
        });
    }

    /// Once the proxy is closed, its HTTP/1 connections come out here, each as it falls idle.
    pub fn divert(&self) -> mpsc::Receiver<Idle> {
        let (successor, leaving) = mpsc::channel(LEAVING_QUEUE);
        self.shared.successor.get_or_init(|| successor);
        leaving
    }

    /// Runs a task that the proxy waits for, as for a request.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.forwarder.tasks.spawn(task);
    }

    fn start(&self, stream: TcpStream, from: SocketAddr, unread: Vec<u8>) {
        self.spawn(Session::new(&self.shared, from).serve(
            stream,
            unread,
            self.close.child_token(),
        ));
    }
}

fn covers(listen: IpAddr, local: IpAddr) -> bool {
    let local = local.to_canonical();
    listen.to_canonical() == local
        || (listen.is_unspecified() && (listen.is_ipv6() || local.is_ipv4()))
}

/// Beside a socket that has `SO_REUSEPORT`. No third can then join in.
pub(super) fn listen_sharing(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?.into_std()?;
    socket2::SockRef::from(&listener).set_reuse_port(false)?;
    Ok(listener)
}

pub(super) fn listen(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}
