//! The side that faces clients: listening, and letting connections in and out.

use std::io;
use std::net::{self, IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::tasks::Tasks;

/// After a failed `accept`, which mostly means that no file descriptor is left.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How long a former address is kept, for the handshakes that had begun there.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(2);

/// So many connections wait to go to a successor. Further ones wait in their own tasks.
const LEAVING_QUEUE: usize = 64;

/// What a kind of proxy does with its clients' connections, each in a task of its [`Host`].
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Whether it has [`Self::resume`].
    fn resumes() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// `unread` is what another process has read and not acted on. At `close` the connection is to
    /// leave by the [`Exit`], or else to end as soon as it can with nothing lost.
    fn serve(
        self: Arc<Self>,
        client: TcpStream,
        from: SocketAddr,
        unread: Vec<u8>,
        close: CancellationToken,
    );

    /// [`Self::serve`] for a client that has an instance already. From its return, the connection
    /// holds that instance's drain.
    fn resume(
        self: Arc<Self>,
        _client: TcpStream,
        _unread: Vec<u8>,
        _onward: Onward,
        _close: CancellationToken,
    ) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// What a proxy gives its [`Protocol`].
#[derive(Clone)]
pub(crate) struct Host {
    pub address: SocketAddr,
    pub tasks: Tasks,
    pub exit: Exit,
}

/// A client's connection on its way to another process.
pub(crate) struct Parcel {
    pub stream: net::TcpStream,
    /// What has been read from the client, and not acted on.
    pub unread: Vec<u8>,
    pub onward: Option<Onward>,
}

/// The connection to an instance that belongs to one client.
pub(crate) struct Onward {
    pub stream: net::TcpStream,
    pub address: SocketAddr,
    /// What has been read from the instance, and not sent to the client.
    pub unread: Vec<u8>,
    /// Holds the instance's drain until the parcel has been sent.
    pub _hold: Option<Box<dyn Send + Sync>>,
}

/// Where connections go, once another process has the port.
#[derive(Clone, Default)]
pub(crate) struct Exit(Arc<OnceLock<(mpsc::Sender<Parcel>, bool)>>);

impl Exit {
    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// Whether the successor takes a parcel with an [`Onward`].
    pub fn resumes(&self) -> bool {
        self.0.get().is_some_and(|(_, resumes)| *resumes)
    }

    /// With no successor, the connection is closed.
    pub async fn pass(&self, parcel: Parcel) {
        if let Some((successor, _)) = self.0.get() {
            let _ = successor.send(parcel).await;
        }
    }
}

/// A proxy that listens, and is yet to be [served](Self::serve).
pub(crate) struct Proxy {
    listener: TcpListener,
    host: Host,
    protocol: Arc<dyn Protocol>,
}

/// The way for clients' connections to move between this proxy and another process.
#[derive(Clone)]
pub(crate) struct Entrance {
    host: Host,
    protocol: Arc<dyn Protocol>,
    close: CancellationToken,
}

impl Proxy {
    /// `open` makes the protocol, and the balancer through which a router gives it its endpoints.
    pub fn new<P: Protocol, B>(
        listener: net::TcpListener,
        open: impl FnOnce(Host) -> (P, B),
    ) -> io::Result<(Self, B)> {
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let host = Host { address, tasks: Tasks::default(), exit: Exit::default() };
        let (protocol, balancer) = open(host.clone());
        Ok((Self { listener, host, protocol: Arc::new(protocol) }, balancer))
    }

    pub fn address(&self) -> SocketAddr {
        self.host.address
    }

    /// `close` is the one that [`Self::serve`] gets.
    pub fn entrance(&self, close: CancellationToken) -> Entrance {
        Entrance { host: self.host.clone(), protocol: Arc::clone(&self.protocol), close }
    }

    /// Serves until `close`, then lets what is in flight finish. Dropping it cuts that off.
    pub async fn serve(self, close: CancellationToken) {
        let entrance = self.entrance(close.clone());
        let Self { listener, host: Host { tasks, .. }, .. } = self;
        let _abort = tasks.abort_on_drop();
        let accepting = async move {
            loop {
                match listener.accept().await {
                    Ok((stream, from)) => entrance.start(stream, from, Vec::new()),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = close.cancelled() => {}
            () = accepting => {}
        }
        tasks.ended().await;
    }
}

impl Entrance {
    /// Serves a connection that another process has served so far. One with no instance is closed if
    /// it had come to an address on which this proxy does not listen.
    pub fn admit(&self, Parcel { stream, unread, onward }: Parcel) -> io::Result<()> {
        let stream = TcpStream::from_std(stream)?;
        if let Some(onward) = onward {
            let protocol = Arc::clone(&self.protocol);
            return protocol.resume(stream, unread, onward, self.close.child_token());
        }
        if let (Ok(local), Ok(from)) = (stream.local_addr(), stream.peer_addr())
            && covers(self.host.address.ip(), local.ip())
        {
            self.start(stream, from, unread);
        }
        Ok(())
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

    /// Once the proxy is closed, its connections come out here, each as soon as it can. Those that
    /// have an instance do only if the successor `resumes` them.
    pub fn divert(&self, resumes: bool) -> mpsc::Receiver<Parcel> {
        let (successor, leaving) = mpsc::channel(LEAVING_QUEUE);
        self.host.exit.0.get_or_init(|| (successor, resumes));
        leaving
    }

    /// Runs a task that the proxy waits for, as for a request.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host.tasks.spawn(task);
    }

    fn start(&self, stream: TcpStream, from: SocketAddr, unread: Vec<u8>) {
        Arc::clone(&self.protocol).serve(stream, from, unread, self.close.child_token());
    }
}

/// Whether a socket that listens on `listen` gets the connections to `local`.
pub(crate) fn covers(listen: IpAddr, local: IpAddr) -> bool {
    let local = local.to_canonical();
    listen.to_canonical() == local
        || (listen.is_unspecified() && (listen.is_ipv6() || local.is_ipv4()))
}
