//! What passes between the two processes once the port has changed hands.

use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Targets, Traffic};

use super::channel::{Channel, Holds, Message};
use crate::http::parting::Idle;
use crate::http::server::Entrance;

/// The successor's end.
#[derive(Clone)]
pub(in crate::http) struct Predecessor {
    channel: Arc<Channel>,
    returns: bool,
}

/// What a predecessor has said last. One that is gone and not `done` has cut its requests off.
#[derive(Clone, Debug, Default)]
pub(super) struct Heard {
    pub holds: Holds,
    pub done: bool,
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
                    Ok((Message::Client { unread }, mut sockets)) => match sockets.pop() {
                        Some(socket) => entrance.admit(Idle { stream: socket.into(), unread }),
                        None => {
                            tracing::warn!("no file descriptor is left for a client's connection")
                        }
                    },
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

/// The predecessor's end. It cancels `hurry` if the successor stops, and fails if that is gone.
///
/// `served` says, once all requests have ended, whether they did so by themselves. With `stay`, it
/// then waits for `hurry`.
pub(in crate::http) async fn attend(
    channel: Channel,
    balancer: &mut dyn Balancer,
    mut clients: mpsc::Receiver<Idle>,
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
    let pass_on = async |Idle { stream, unread }| {
        channel.send(&Message::Client { unread }, &[stream.as_fd()]).await
    };
    let telling = async {
        let (mut served, mut whole) = (pin!(served), None);
        let (mut serial, mut targets, mut told) = (0, Targets::default(), Holds::default());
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
            let holds = holds(balancer, serial, &targets).await?;
            if holds != told {
                channel.send(&Message::Holds(holds.clone()), &[]).await?;
                told = holds;
            }
        }
        while let Ok(client) = clients.try_recv() {
            pass_on(client).await?;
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

async fn holds(balancer: &mut dyn Balancer, serial: u64, targets: &Targets) -> io::Result<Holds> {
    let draining = targets.draining.keys().copied().collect();
    let mut holds = Holds { serial, ..Holds::default() };
    for (address, traffic) in balancer.in_flight(&draining).await.map_err(io::Error::other)? {
        match traffic {
            Traffic::Idle => false,
            Traffic::Cut(_) => holds.cut.insert(address),
            Traffic::Busy | Traffic::Unknown => holds.busy.insert(address),
        };
    }
    Ok(holds)
}
