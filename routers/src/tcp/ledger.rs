//! What a drain must know beyond the connections that this process has begun: those that it has
//! taken over, and those that it has closed for their silence.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets, Traffic};

#[derive(Default)]
pub(super) struct Ledger {
    /// The addresses that drain, each with whether a connection to it has been closed since.
    draining: watch::Sender<BTreeMap<SocketAddr, bool>>,
    /// How many connections to each address came from another process. No count is zero.
    resumed: watch::Sender<BTreeMap<SocketAddr, usize>>,
}

/// Holds the drain of an instance to which another process has connected.
pub(super) struct Resumed(Arc<Ledger>, SocketAddr);

impl Ledger {
    pub fn resume(self: &Arc<Self>, address: SocketAddr) -> Resumed {
        self.resumed.send_if_modified(|counts| {
            *counts.entry(address).or_default() += 1;
            false
        });
        Resumed(Arc::clone(self), address)
    }

    pub async fn until_draining(&self, address: SocketAddr) {
        let _ = self.draining.subscribe().wait_for(|all| all.contains_key(&address)).await;
    }

    /// If the instance drains, notes that a connection to it is to be closed and returns true.
    pub fn doubt(&self, address: SocketAddr) -> bool {
        let mut drains = false;
        self.draining.send_if_modified(|all| {
            drains = all.get_mut(&address).map(|closed| *closed = true).is_some();
            false
        });
        drains
    }

    fn follow(&self, targets: &Targets) {
        self.draining.send_if_modified(|all| {
            all.retain(|address, _| targets.draining.contains_key(address));
            let before = all.len();
            targets.draining.keys().for_each(|address| _ = all.entry(*address).or_default());
            all.len() > before
        });
    }
}

impl Drop for Resumed {
    fn drop(&mut self) {
        let Self(ledger, address) = &*self;
        ledger.resumed.send_if_modified(|counts| {
            counts.entry(*address).and_modify(|count| *count -= 1);
            counts.get(address) == Some(&0) && counts.remove(address).is_some()
        });
    }
}

/// The balancer of the connections that this process begins, with the ledger added to its answers.
pub(super) struct Accounted<B> {
    own: B,
    ledger: Arc<Ledger>,
    resumed: watch::Receiver<BTreeMap<SocketAddr, usize>>,
}

impl<B> Accounted<B> {
    pub fn new(own: B, ledger: &Arc<Ledger>) -> Self {
        Self { own, ledger: Arc::clone(ledger), resumed: ledger.resumed.subscribe() }
    }
}

#[async_trait]
impl<B: Balancer> Balancer for Accounted<B> {
    fn profile(&self) -> Profile {
        self.own.profile()
    }

    fn follows_weights(&self) -> bool {
        self.own.follows_weights()
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        self.own.apply(targets).await.map(|()| self.ledger.follow(targets))
    }

    async fn amend(
        &mut self,
        targets: &Targets,
        changed: &BTreeSet<SocketAddr>,
    ) -> Result<(), Fault> {
        self.own.amend(targets, changed).await.map(|()| self.ledger.follow(targets))
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let mut answers = self.own.in_flight(addresses).await?;
        for (address, traffic) in &mut answers {
            // A connection notes its doubt before it lets go, so the doubt is read last.
            let resumed = self.resumed.borrow().contains_key(address);
            let doubted = self.ledger.draining.borrow().get(address) == Some(&true);
            if resumed {
                *traffic = Traffic::Busy;
            } else if doubted && *traffic == Traffic::Idle {
                *traffic = Traffic::Unknown;
            }
        }
        Ok(answers)
    }

    fn doubt(&self) -> String {
        let has_closed = self.ledger.draining.borrow().values().any(|closed| *closed);
        if has_closed { "`idle` closed a silent connection".into() } else { self.own.doubt() }
    }

    async fn changed(&mut self) {
        tokio::select! {
            () = self.own.changed() => {}
            _ = self.resumed.changed() => {}
        }
    }
}
