//! This process and its predecessors, as the one balancer that the leader knows.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Counter, Fault, InFlight, Pending, Profile, Targets, Traffic};

use super::channel::Holds;
use super::link::{Heard, Predecessor};
use crate::proxy::server::Entrance;

const CUT: &str = "a proxy that was being stopped or replaced ended some of its requests";

pub(in crate::proxy) struct Joint {
    own: Box<dyn Balancer>,
    earlier: Option<Earlier>,
    /// `None` before the first set.
    pub targets: Option<Targets>,
    /// Cancel it before cutting off this process's requests.
    pub cutting: CancellationToken,
    /// Of the addresses that drain: those that were busy when last asked, those that were cut, and
    /// those of which a predecessor could not tell.
    busy: BTreeSet<SocketAddr>,
    cut: BTreeSet<SocketAddr>,
    doubted: BTreeSet<SocketAddr>,
}

/// A predecessor that still has requests.
struct Earlier {
    routes: watch::Sender<(u64, Targets)>,
    heard: watch::Receiver<Heard>,
    /// As last heard. It is read before this process's own connections are: one that moves here
    /// meanwhile is then seen in both places, and never in neither.
    holds: Holds,
    /// Where it may send new requests, by any set since the last that it has answered.
    routed: BTreeSet<SocketAddr>,
}

impl Earlier {
    fn is_current(&self) -> bool {
        self.holds.serial == self.routes.borrow().0
    }

    fn holds(&self, address: &SocketAddr) -> bool {
        !self.is_current() || self.holds.busy.contains(address)
    }
}

impl Joint {
    pub fn new(own: impl Balancer + 'static) -> Self {
        let (cutting, busy, cut, doubted) = Default::default();
        Self { own: Box::new(own), earlier: None, targets: None, cutting, busy, cut, doubted }
    }

    /// The proxy does not end before its predecessor has.
    pub fn include(&mut self, predecessor: Predecessor, entrance: &Entrance) {
        let (routes, routed) = watch::channel((0, Targets::default()));
        let (hearing, heard) = watch::channel(Heard::default());
        entrance.spawn(predecessor.follow(entrance.clone(), routed, hearing));
        self.earlier =
            Some(Earlier { routes, heard, holds: Holds::default(), routed: BTreeSet::new() });
    }

    /// The targets have changed.
    fn pass_on(&mut self, targets: &Targets) {
        for known in [&mut self.busy, &mut self.cut, &mut self.doubted] {
            known.retain(|address| targets.draining.contains_key(address));
        }
        if let Some(earlier) = &mut self.earlier {
            earlier.routed.extend(targets.serving.keys());
            earlier.routes.send_modify(|sent| *sent = (sent.0 + 1, targets.clone()));
        }
    }

    /// Takes in what the predecessor has said, or that it is gone.
    fn catch_up(&mut self) {
        let Some(earlier) = &mut self.earlier else { return };
        let gone = earlier.heard.has_changed().is_err();
        let Heard { holds, done, lost } = earlier.heard.borrow().clone();
        let targets = self.targets.iter();
        let drains = |at: &_| self.targets.as_ref().is_none_or(|it| it.draining.contains_key(at));
        self.cut.extend(lost.into_iter().filter(drains));
        self.cut.extend(&holds.cut);
        self.doubted.extend(&holds.doubted);
        earlier.holds = holds;
        if gone && !done {
            self.cut
                .extend(targets.flat_map(|it| it.draining.keys()).filter(|at| earlier.holds(at)));
        } else if earlier.is_current() {
            earlier.routed = targets.flat_map(|it| it.serving.keys().copied()).collect();
        }
        if gone {
            self.earlier = None;
        }
    }
}

#[async_trait]
impl Balancer for Joint {
    fn profile(&self) -> Profile {
        self.own.profile()
    }

    fn follows_weights(&self) -> bool {
        self.own.follows_weights()
    }

    /// A predecessor's last requests are not counted.
    fn counter(&self) -> Option<Box<dyn Counter>> {
        self.own.counter()
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        self.catch_up();
        self.own.apply(targets).await?;
        if self.targets.as_ref() != Some(targets) {
            self.targets = Some(targets.clone());
            self.pass_on(targets);
        }
        Ok(())
    }

    async fn amend(
        &mut self,
        targets: &Targets,
        changed: &BTreeSet<SocketAddr>,
    ) -> Result<(), Fault> {
        self.catch_up();
        self.own.amend(targets, changed).await?;
        if !changed.is_empty() {
            self.targets.get_or_insert_default().follow(targets, changed);
            self.pass_on(targets);
        }
        Ok(())
    }

    fn pending(&self) -> Pending {
        let serves = |at| self.targets.as_ref().is_some_and(|it| it.serving.contains_key(at));
        let left = self.earlier.iter().flat_map(|it| &it.routed).filter(|at| !serves(at));
        let left = left.map(|at| (*at, "the proxy that it replaced has yet to follow".to_owned()));
        left.chain(self.own.pending()).collect()
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        self.catch_up();
        let mut answers = self.own.in_flight(addresses).await?;
        for (address, traffic) in &mut answers {
            if *traffic == Traffic::Busy
                || self.earlier.as_ref().is_some_and(|it| it.holds(address))
            {
                *traffic = Traffic::Busy;
                self.busy.insert(*address);
                continue;
            }
            if self.busy.remove(address) && self.cutting.is_cancelled() {
                self.cut.insert(*address);
            }
            match *traffic {
                Traffic::Idle | Traffic::Unknown if self.cut.contains(address) => {
                    *traffic = Traffic::Cut(CUT);
                }
                Traffic::Idle if self.doubted.contains(address) => *traffic = Traffic::Unknown,
                _ => {}
            }
        }
        Ok(answers)
    }

    fn doubt(&self) -> String {
        self.own.doubt()
    }

    async fn changed(&mut self) {
        let Some(earlier) = &mut self.earlier else { return self.own.changed().await };
        tokio::select! {
            () = self.own.changed() => {}
            _ = earlier.heard.changed() => self.catch_up(),
        }
    }
}
