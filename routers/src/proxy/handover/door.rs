//! Getting the port, from the kernel or from the proxy that has it, and giving it to the next.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::fchown;
use std::os::unix::net as unix;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Fault, Targets};
use usher_model::ids::{Nonce, RouterId, StepId, UnitId};
use usher_model::text::printable;

use super::channel::{Channel, Message};
use super::link::Predecessor;
use super::shift;
use crate::MetricsPort;
use crate::proxy::server::ACCEPT_PAUSE;
use crate::proxy::socket::listen;

/// How long each side waits for the other, until the successor has taken the sockets.
const PATIENCE: Duration = Duration::from_secs(10);

/// A proxy that hangs up is stopping, or has just given the port to a third. So the next try differs.
const TRIES: usize = 3;

/// So many callers may be proving who they are at once.
const MOST_CALLERS: usize = 64;
const DOOR_BACKLOG: i32 = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::proxy) struct Identity {
    pub id: RouterId,
    pub service: StepId,
    pub port: String,
    pub unit: Option<UnitId>,
    pub folder: PathBuf,
    pub coordinators: Vec<String>,
    pub address: SocketAddr,
    /// Whether it takes a client's connection together with the one to its instance.
    #[serde(default)]
    pub resumes: bool,
    /// It is proven, and never sent.
    #[serde(skip)]
    pub key: Option<String>,
    /// It travels as a socket.
    #[serde(skip)]
    pub metrics: MetricsPort,
}

impl Identity {
    /// Why this proxy keeps its port from `other`, if it does.
    fn objection(&self, other: &Self, stopping: bool) -> Option<String> {
        let same_fleet = self.folder == other.folder
            || self.coordinators.iter().any(|it| other.coordinators.contains(it));
        let serial = |identity: &Self| identity.unit.as_ref().map(|unit| unit.serial);
        let id = &self.id;
        if self.id != other.id {
            Some(format!("the router {id}"))
        } else if !same_fleet {
            Some(format!("the router {id} of other coordinators"))
        } else if self.unit.is_none() && !self.routes_as(other) {
            // The leader would refuse it.
            Some(format!("the router {id}, for another service or port ({})", self.service))
        } else if serial(other) < serial(self) && !stopping {
            Some(format!("a later instance of the router {id}"))
        } else {
            None
        }
    }

    fn routes_as(&self, other: &Self) -> bool {
        (&self.service, &self.port) == (&other.service, &other.port)
    }
}

/// A listening socket, and all that came with it.
pub(in crate::proxy) struct Port {
    pub listener: TcpListener,
    pub door: Door,
    pub process: Nonce,
    pub inherited: Option<Targets>,
    pub predecessor: Option<Predecessor>,
    /// The predecessor's socket, if that was for another IP address.
    pub former: Option<TcpListener>,
}

impl Port {
    /// `from` is where a predecessor may listen, if not on the same address.
    pub async fn obtain(identity: Identity, from: Option<SocketAddr>) -> Result<Self, Fault> {
        let (address, key) = (identity.address, identity.key.as_deref());
        if let Some(from) = from.filter(|from| *from != address)
            && let Ok(channel) = knock(from).await
            && let Some(channel) = channel.trusted(key).await
        {
            match Self::take_over(channel, &identity).await {
                Ok(Ok(port)) => return Ok(port),
                Ok(Err(_)) => {}
                Err(error) => tracing::warn!("the proxy on {from} did not hand over: {error}"),
            }
        }
        let fault = |why: String| Fault(format!("cannot listen on {address}: {why}"));
        let in_use = |by: &str| {
            fault(format!("the port is in use{by}; stop what uses it, or choose another"))
        };
        for _ in 0..TRIES {
            match listen(address).and_then(|listener| Self::fresh(listener, &identity)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                port => return port.map_err(|it| fault(format!("{it}; choose another address"))),
            }
            let Ok(channel) = knock(address).await else { break };
            let Some(channel) = channel.trusted(key).await else {
                return Err(in_use(" by another user"));
            };
            match Self::take_over(channel, &identity).await {
                Ok(Ok(port)) => return Ok(port),
                Ok(Err(holder)) => return Err(in_use(&format!(" by {}", printable(&holder)))),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    return Err(in_use(" by a proxy that does not answer"));
                }
                Err(error) => tracing::warn!("the proxy on {address} did not hand over: {error}"),
            }
            sleep(ACCEPT_PAUSE).await;
        }
        Err(in_use(""))
    }

    fn fresh(listener: TcpListener, identity: &Identity) -> io::Result<Self> {
        let door = Door::new(put_up(listener.local_addr()?), &listener, identity)?;
        let process = Nonce(fastrand::u64(..));
        Ok(Self { listener, door, process, inherited: None, predecessor: None, former: None })
    }

    /// The inner error says who keeps the port.
    async fn take_over(channel: Channel, identity: &Identity) -> io::Result<Result<Self, String>> {
        channel.send(&Message::Ask(Box::new(identity.clone())), &[]).await?;
        let mut sockets = match timeout(PATIENCE, channel.receive()).await?? {
            (Message::Offer, sockets) => sockets.into_iter(),
            (Message::Refused(holder), _) => return Ok(Err(holder)),
            _ => return Err(out_of_turn()),
        };
        let (listener, door) = sockets.next().zip(sockets.next()).ok_or_else(out_of_turn)?;
        let (old, address) = (TcpListener::from(listener), identity.address);
        let moves = old.local_addr()? != address;
        let beside = if moves { shift::open_beside(&old, address)? } else { None };
        let door = if moves { put_up(address) } else { Some(door.into()) };
        let mut door = Door::new(door, beside.as_ref().unwrap_or(&old), identity)?;
        channel.send(&Message::Taken, &[]).await?;
        let (Message::Released { process, set, returns }, _) =
            timeout(PATIENCE, channel.receive()).await??
        else {
            return Err(out_of_turn());
        };
        if let Some(metrics) = sockets.next() {
            identity.metrics.inherit(metrics.into());
        }
        // Callers are told the user who last listened on a door, and judge by that whom they trust.
        if let Some(door) = &door.door {
            rustix::net::listen(door, DOOR_BACKLOG)?;
        }
        let (listener, former) = match beside {
            Some(listener) => {
                shift::divert(&old);
                (listener, Some(old))
            }
            None if moves => {
                door.listener = shift::replace(&old, address)?;
                (door.listener.try_clone()?, None)
            }
            None => (old, None),
        };
        let predecessor = Some(Predecessor::new(channel, returns));
        Ok(Ok(Self {
            listener,
            door,
            process,
            inherited: set.map(Into::into),
            predecessor,
            former,
        }))
    }
}

/// An abstract name, which like a port belongs to the network namespace and goes with its last holder.
fn door_name(address: SocketAddr) -> String {
    format!("usher/proxy/{address}")
}

fn put_up(address: SocketAddr) -> Option<unix::UnixListener> {
    let name = door_name(address);
    let door = unix::SocketAddr::from_abstract_name(&name);
    let complain = |error: &io::Error| {
        tracing::warn!("cannot listen on @{name}: {error}; no other proxy can take this port over");
    };
    door.and_then(|it| unix::UnixListener::bind_addr(&it)).inspect_err(complain).ok()
}

async fn knock(address: SocketAddr) -> io::Result<Channel> {
    UnixStream::connect(format!("\0{}", door_name(address))).await.map(Channel::new)
}

fn out_of_turn() -> io::Error {
    io::Error::other("it sent a message out of turn")
}

/// Where successors ask. It keeps the port open, so drop it to stop listening.
pub(in crate::proxy) struct Door {
    door: Option<UnixListener>,
    listener: TcpListener,
    identity: Identity,
}

/// One that has the sockets, and waits to be released.
pub(in crate::proxy) struct Successor {
    channel: Channel,
    routes_the_same: bool,
    /// It takes the connections that have an instance, and confirms for them.
    pub resumes: bool,
    /// It is another unit of the plan, which the leader may stop while it keeps this one.
    pub is_other_unit: bool,
    pub address: SocketAddr,
}

impl Door {
    fn new(
        door: Option<unix::UnixListener>,
        listener: &TcpListener,
        identity: &Identity,
    ) -> io::Result<Self> {
        let door =
            door.map(|it| it.set_nonblocking(true).and_then(|()| UnixListener::from_std(it)));
        let (listener, identity) = (listener.try_clone()?, identity.clone());
        Ok(Self { door: door.transpose()?, listener, identity })
    }

    /// Waits for a successor. Those that fail or are refused before then change nothing.
    pub async fn successor(&self, stop: &CancellationToken) -> Successor {
        let Some(door) = &self.door else { return std::future::pending().await };
        let (key, mut callers) = (self.identity.key.as_deref(), FuturesUnordered::new());
        loop {
            let channel = tokio::select! {
                biased;
                Some(channel) = callers.next() => channel,
                accepted = door.accept(), if callers.len() < MOST_CALLERS => {
                    match accepted {
                        Ok((stream, _)) => callers.push(Channel::new(stream).trusted(key)),
                        Err(_) => sleep(ACCEPT_PAUSE).await,
                    }
                    continue;
                }
            };
            let Some(channel) = channel else { continue };
            let offered = timeout(PATIENCE, self.offer(door, channel, stop)).await;
            match offered.map_err(io::Error::from).flatten() {
                Ok(Some(successor)) => return successor,
                Ok(None) => {}
                Err(error) => tracing::warn!("a new proxy did not take over: {error}; serving on"),
            }
        }
    }

    async fn offer(
        &self,
        door: &UnixListener,
        channel: Channel,
        stop: &CancellationToken,
    ) -> io::Result<Option<Successor>> {
        let (Message::Ask(other), _) = channel.receive().await? else { return Err(out_of_turn()) };
        if let Some(holder) = self.identity.objection(&other, stop.is_cancelled()) {
            return channel.send(&Message::Refused(holder), &[]).await.map(|()| None);
        }
        let metrics = self.identity.metrics.offer();
        let mut sockets = vec![self.listener.as_fd(), door.as_fd()];
        sockets.extend(metrics.as_ref().map(AsFd::as_fd));
        channel.send(&Message::Offer, &sockets).await?;
        let (Message::Taken, _) = channel.receive().await? else { return Err(out_of_turn()) };
        // Only root can. It lets the successor's user open another address beside this one later.
        let _ = fchown(&self.listener, channel.peer_user(), None);
        let routes_the_same = self.identity.routes_as(&other);
        Ok(Some(Successor {
            channel,
            routes_the_same,
            resumes: routes_the_same && other.resumes,
            is_other_unit: other.unit != self.identity.unit,
            address: other.address,
        }))
    }
}

impl Successor {
    /// Call it once nothing can change `set` or confirm it any more.
    pub async fn release(self, process: Nonce, set: Option<Targets>) -> io::Result<Channel> {
        let set = set.filter(|_| self.routes_the_same).map(Into::into);
        let released = Message::Released { process, set, returns: self.is_other_unit };
        timeout(PATIENCE, self.channel.send(&released, &[])).await??;
        Ok(self.channel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(unit: Option<u64>) -> Identity {
        Identity {
            id: "edge".parse().unwrap(),
            service: "shop/web".parse().unwrap(),
            port: String::new(),
            unit: unit.map(|serial| format!("shop/front/{serial}").parse().unwrap()),
            folder: "/data".into(),
            coordinators: vec!["c1".into(), "c2".into()],
            address: ([127, 0, 0, 1], 80).into(),
            resumes: false,
            key: None,
            metrics: MetricsPort::default(),
        }
    }

    #[test]
    fn a_port_goes_only_to_the_same_router_of_the_same_fleet() {
        let own = identity(None);
        let gives = |change: fn(&mut Identity)| {
            let mut other = own.clone();
            change(&mut other);
            own.objection(&other, false).is_none()
        };
        assert!(gives(|it| it.coordinators = vec!["c3".into()]));
        assert!(gives(|it| it.folder = "/other".into()));
        assert!(!gives(|it| (it.folder, it.coordinators) = ("/other".into(), vec!["c3".into()])));
        assert!(!gives(|it| it.id = "other".parse().unwrap()));
        assert!(!gives(|it| it.port = "admin".into()));
    }

    #[test]
    fn a_plans_proxy_gives_its_port_to_an_earlier_unit_only_when_it_stops() {
        let gives =
            |to, stopping| identity(Some(5)).objection(&identity(Some(to)), stopping).is_none();
        assert_eq!(
            [gives(4, false), gives(4, true), gives(5, false), gives(6, false)],
            [false, true, true, true]
        );
    }
}
