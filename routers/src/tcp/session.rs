//! One client's connection: finding it an instance, and its life until it closes or moves on.

use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Backend, Backends, Balancer, Flight};
use usher_telemetry::metrics::proxy::{self, Cause, Wait};

use super::ledger::{Accounted, Ledger};
use super::relay::{End, Relay, reset};
use crate::proxy::socket::{ATTEMPTS, connect};
use crate::proxy::{Complaints, Host, Onward, Parcel, Protocol, covers};

const MOST_CONNECTIONS: u64 = 50_000;

/// File descriptors for all else: the leader, the last set, a handover, and turning clients away.
const SPARE_FILES: u64 = 256;

/// How long a client waits while no instance is ready, as when a service's only one is replaced.
const INSTANCE_LIMIT: Duration = Duration::from_secs(5);

/// What all of a proxy's connections share.
pub(crate) struct Shared {
    host: Host,
    backends: Backends<Leads>,
    ledger: Arc<Ledger>,
    idle: Option<Duration>,
    most: usize,
    room: Arc<Semaphore>,
    complaints: Complaints,
}

/// Why a client is turned away.
struct Refusal(Cause, String);

/// Where an endpoint's address leads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leads {
    Away,
    /// To this proxy, which has the port that the instance was to have. A client sent there would
    /// come back until no room is left.
    Here,
}

/// Each takes two file descriptors.
pub(crate) fn most_connections() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files.saturating_sub(SPARE_FILES) / 2).clamp(1, MOST_CONNECTIONS) as usize
}

/// Returns the protocol, and the balancer through which a router gives it its endpoints.
pub(crate) fn open(host: Host, idle: Option<Duration>, most: usize) -> (Shared, impl Balancer) {
    let listen = host.address;
    let (backends, own) = Backends::new("tcp", move |address, _| leads(listen, address));
    let (ledger, complaints) = (Arc::default(), Complaints::new(host.tasks.clone()));
    let (balancer, room) = (Accounted::new(own, &ledger), Arc::new(Semaphore::new(most)));
    (Shared { host, backends, ledger, idle, most, room, complaints }, balancer)
}

fn leads(listen: SocketAddr, address: SocketAddr) -> Leads {
    // Connecting a UDP socket sends nothing, and picks the address itself as source only if it is local.
    let is_local = |ip: IpAddr| {
        let any = if ip.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
        let source = UdpSocket::bind(any).and_then(|it| it.connect(address).and(it.local_addr()));
        ip.is_loopback() || source.is_ok_and(|source| source.ip() == ip)
    };
    let here = address.port() == listen.port()
        && covers(listen.ip(), address.ip())
        && is_local(address.ip());
    if here { Leads::Here } else { Leads::Away }
}

impl Protocol for Shared {
    fn resumes() -> bool {
        true
    }

    fn serve(
        self: Arc<Self>,
        client: TcpStream,
        _: SocketAddr,
        unread: Vec<u8>,
        close: CancellationToken,
    ) {
        let wait = Wait::begin();
        let Ok(place) = Arc::clone(&self.room).try_acquire_owned() else {
            let why = format!("{} connections are open, which is the limit", self.most);
            return self.refuse(client, Refusal(Cause::Full, why));
        };
        let shared = Arc::clone(&self);
        self.host.tasks.spawn(async move {
            let reached = shared.reach().await;
            drop(wait);
            match reached {
                Ok((instance, address, flight)) => {
                    let (client, instance) = (End::new(client, unread), End::new(instance, vec![]));
                    shared.carry(Relay { client, instance }, address, flight, close).await;
                }
                Err(refusal) => shared.refuse(client, refusal),
            }
            drop(place);
        });
    }

    /// It was within the last process's limit, so it is kept even if there is no room.
    fn resume(
        self: Arc<Self>,
        client: TcpStream,
        unread: Vec<u8>,
        onward: Onward,
        close: CancellationToken,
    ) -> io::Result<()> {
        let instance = End::new(TcpStream::from_std(onward.stream)?, onward.unread);
        let relay = Relay { client: End::new(client, unread), instance };
        let (address, hold) = (onward.address, self.ledger.resume(onward.address));
        let (place, shared) = (Arc::clone(&self.room).try_acquire_owned(), Arc::clone(&self));
        self.host.tasks.spawn(async move {
            shared.carry(relay, address, hold, close).await;
            drop(place);
        });
        Ok(())
    }
}

impl Shared {
    fn refuse(&self, client: TcpStream, Refusal(cause, why): Refusal) {
        proxy::failed(cause);
        self.complaints.log(format_args!("turned a client away"), &io::Error::other(why));
        reset(client);
    }

    /// Nothing of the client's has been read, so any instance that cannot be reached is passed over.
    async fn reach(&self) -> Result<(TcpStream, SocketAddr, Flight), Refusal> {
        let mut tried = Vec::new();
        let mut next = self.backends.pick(&tried);
        if next.is_none() {
            let _ = Box::pin(timeout(INSTANCE_LIMIT, self.backends.stocked())).await;
            next = self.backends.pick(&tried);
        }
        while let Some(Backend { address, upstream, flight }) = next {
            let connected = match upstream {
                Leads::Away => connect(address).await,
                Leads::Here => Err(io::Error::other("that is this proxy; give it another port")),
            };
            let error = match connected {
                Ok(instance) => return Ok((instance, address, flight)),
                Err(error) => error,
            };
            tracing::debug!("cannot reach {address}: {error}");
            tried.push(address);
            next = self.backends.pick(&tried).filter(|_| tried.len() < ATTEMPTS);
            if next.is_none() {
                let count = tried.len();
                let why = format!("cannot reach {address}, the last of {count} tried: {error}");
                return Err(Refusal(Cause::Unreachable, why));
            }
        }
        Err(Refusal(Cause::NoInstance, "the service has no ready instance".to_owned()))
    }

    /// `hold` keeps the instance's drain waiting.
    async fn carry(
        &self,
        mut relay: Relay,
        address: SocketAddr,
        hold: impl Send + Sync + 'static,
        close: CancellationToken,
    ) {
        // The proxy is ending, and no successor takes this connection.
        let mut stranded = false;
        loop {
            let left = self.idle.map(|idle| idle.saturating_sub(relay.silence()));
            let due = left.and_then(|left| Instant::now().checked_add(left));
            let maybe_silent = async {
                let Some(due) = due else { return pending().await };
                if !stranded {
                    self.ledger.until_draining(address).await;
                }
                sleep_until(due).await;
            };
            tokio::select! {
                biased;
                () = close.cancelled(), if !stranded => {
                    if self.host.exit.resumes() {
                        break;
                    }
                    stranded = true;
                }
                ended = relay.run() => {
                    if let Err(failure) = ended {
                        Box::pin(relay.abort(failure)).await;
                    }
                    return;
                }
                () = maybe_silent => {
                    let silent = self.idle.is_some_and(|idle| relay.silence() >= idle);
                    if silent && (self.ledger.doubt(address) || stranded) {
                        return;
                    }
                }
            }
        }
        let Relay { client, instance } = relay;
        if let (Ok(stream), Ok(far)) = (client.stream.into_std(), instance.stream.into_std()) {
            let (unread, _hold) = (instance.flow.unsent, Some(Box::new(hold) as _));
            let onward = Some(Onward { stream: far, address, unread, _hold });
            self.host.exit.pass(Parcel { stream, unread: client.flow.unsent, onward }).await;
        }
    }
}
