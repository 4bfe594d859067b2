//! What passes between the two processes once the port has changed hands.

use std::collections::BTreeSet;
use std::io;
use std::mem::take;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Targets, Traffic};

use super::channel::{Channel, Far, Holds, Message};
use super::joint::Joint;
use crate::proxy::server::{Entrance, Onward, Parcel};

/// The successor's end.
#[derive(Clone)]
pub(in crate::proxy) struct Predecessor {
    channel: Arc<Channel>,
    returns: bool,
}

/// What a predecessor has said last. One that is gone and not `done` has cut its requests off.
#[derive(Clone, Debug, Default)]
pub(super) struct Heard {
    pub holds: Holds,
    pub done: bool,
    /// The instances to which a connection was lost on its way here.
    pub lost: BTreeSet<SocketAddr>,
}

impl Predecessor {
    pub(super) fn new(channel: Channel, returns: bool) -> Self {
        Self { channel: Arc::new(channel), returns }
    }

    /// Lets its clients in and keeps it current, until it is done or gone.
    pub(super) async fn follow(
        self,
        entrance: Entrance,
        mut routes: watch::Receiver<(u64, Targets)>,
        heard: watch::Sender<Heard>,
    ) {
        let telling = async {
            while routes.changed().await.is_ok() {
                let (serial, targets) = routes.borrow_and_update().clone();
                // What it had sent before it went is still to be read.
                let _ =
                    self.channel.send(&Message::Route { serial, set: targets.into() }, &[]).await;
            }
            std::future::pending().await
        };
        let hearing = async {
            loop {
                match self.channel.receive().await {
                    Ok((Message::Client { unread, onward }, sockets)) => {
                        let instance = onward.as_ref().map(|far| far.address);
                        let parcel = unpack(unread, onward, sockets);
                        if let Err(error) = parcel.and_then(|parcel| entrance.admit(parcel)) {
                            tracing::warn!("cannot take a client's connection over: {error}");
                            heard.send_modify(|it| it.lost.extend(instance));
                        }
                    }
                    Ok((Message::Holds(holds), _)) => heard.send_modify(|it| it.holds = holds),
                    Ok((Message::Done, _)) => return heard.send_modify(|it| it.done = true),
                    Ok(_) => {}
                    Err(_) => {
                        return tracing::warn!("the last proxy ended before its requests had");
                    }
                }
            }
        };
        tokio::select! {
            () = hearing => {}
            () = telling => {}
        }
    }

    /// Says that this proxy stops. Returns whether the predecessor may come for the port.
    pub async fn recall(&self) -> bool {
        self.channel.send(&Message::Stop, &[]).await.is_ok() && self.returns
    }
}

fn unpack(unread: Vec<u8>, onward: Option<Far>, sockets: Vec<OwnedFd>) -> io::Result<Parcel> {
    let mut sockets = sockets.into_iter().map(Into::into);
    let mut next = || sockets.next().ok_or_else(|| io::Error::other("no file descriptor is left"));
    let stream = next()?;
    let onward = match onward {
        Some(Far { address, unread }) => {
            Some(Onward { stream: next()?, address, unread, _hold: None })
        }
        None => None,
    };
    Ok(Parcel { stream, unread, onward })
}

/// The predecessor's end. It cancels `hurry` if the successor stops, and fails if that is gone.
///
/// `served` says, once all requests have ended, whether they did so by themselves. With `stay`, it
/// then waits for `hurry`.
pub(in crate::proxy) async fn attend(
    channel: Channel,
    balancer: &mut Joint,
    mut clients: mpsc::Receiver<Parcel>,
    served: impl Future<Output = bool>,
    (hurry, stay): (&CancellationToken, bool),
) -> io::Result<()> {
    let (route, mut routes) = watch::channel((0, Targets::default()));
    let hearing = async {
        loop {
            match channel.receive().await?.0 {
                Message::Route { serial, set } => drop(route.send_replace((serial, set.into()))),
                Message::Stop => hurry.cancel(),
                _ => {}
            }
        }
    };
    let pass_on = async |Parcel { stream, unread, mut onward }| {
        let far =
            onward.as_mut().map(|it| Far { address: it.address, unread: take(&mut it.unread) });
        let second = onward.as_ref().map(|it| it.stream.as_fd());
        let sockets: Vec<_> = [stream.as_fd()].into_iter().chain(second).collect();
        channel.send(&Message::Client { unread, onward: far }, &sockets).await
    };
    let telling = async {
        let (mut served, mut whole) = (pin!(served), None);
        // It may be done before the successor's first set, which must still hear of drains under way.
        let mut targets = balancer.targets.clone().unwrap_or_default();
        let (mut serial, mut told) = (0, Holds::default());
        while whole.is_none() {
            tokio::select! {
                biased;
                Ok(()) = routes.changed() => {
                    (serial, targets) = routes.borrow_and_update().clone();
                    balancer.apply(&targets).await.map_err(io::Error::other)?;
                }
                Some(client) = clients.recv() => pass_on(client).await?,
                ended = &mut served => whole = Some(ended),
                () = balancer.changed() => {}
            }
            // A parcel that waits is the successor's to account for, so it goes before the last word.
            while whole.is_some()
                && let Ok(client) = clients.try_recv()
            {
                pass_on(client).await?;
            }
            let holds = holds(balancer, serial, &targets).await?;
            if holds != told {
                channel.send(&Message::Holds(holds.clone()), &[]).await?;
                told = holds;
            }
        }
        if whole == Some(true) {
            channel.send(&Message::Done, &[]).await?;
            if stay {
                hurry.cancelled().await;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        told = telling => told,
        heard = hearing => heard,
    }
}

async fn holds(balancer: &mut Joint, serial: u64, targets: &Targets) -> io::Result<Holds> {
    let draining = targets.draining.keys().copied().collect();
    let mut holds = Holds { serial, ..Holds::default() };
    for (address, traffic) in balancer.in_flight(&draining).await.map_err(io::Error::other)? {
        match traffic {
            Traffic::Idle => false,
            Traffic::Cut(_) => holds.cut.insert(address),
            Traffic::Unknown => holds.doubted.insert(address),
            Traffic::Busy => holds.busy.insert(address),
        };
    }
    Ok(holds)
}
