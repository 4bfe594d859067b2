//! The clients of one service, as the balancer that its router drives.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{
    Balancer, Counter, Fault, InFlight, Profile, Reading, Tally, Targets, Traffic,
};
use usher_model::route::Endpoint;
use usher_telemetry::clock;
use usher_xds::{CONNECT_TIMEOUT, Counts, Listing, Load, PATIENCE, ServiceIndex, Verdict};

use super::hub::Hub;

const POLL: Duration = Duration::from_millis(50);

/// How often troubles are looked for, while a client may yet turn out to have one.
const REVIEW: Duration = Duration::from_millis(500);

/// The leader gets the names of so many clients, and the number of the rest.
const NAMED: usize = 3;

/// How long the first service waits for the others to start, and to retire.
const START_LIMIT: Duration = Duration::from_secs(5);
const RETIRE_LIMIT: Duration = Duration::from_secs(60);

/// The routers of one process. The leader takes the first one's word for the whole process, so that
/// one is the last to be live and the last to retire.
#[derive(Clone)]
pub(super) struct Crew {
    /// The further services that are yet to do so.
    starting: watch::Sender<BTreeSet<ServiceIndex>>,
    retiring: watch::Sender<BTreeSet<ServiceIndex>>,
    dismissed: CancellationToken,
}

impl Crew {
    pub fn new(services: usize) -> Self {
        let further = || watch::Sender::new((1..services).collect());
        Self { starting: further(), retiring: further(), dismissed: CancellationToken::new() }
    }

    /// Returns when this service's router is to retire though the leader has not said so.
    pub async fn dismissal(&self, index: ServiceIndex) {
        if index == 0 { pending().await } else { self.dismissed.cancelled().await }
    }

    pub fn note_retired(&self, index: ServiceIndex) {
        self.retiring.send_if_modified(|it| it.remove(&index));
    }
}

async fn is_empty_within(limit: Duration, set: &watch::Sender<BTreeSet<ServiceIndex>>) -> bool {
    timeout(limit, set.subscribe().wait_for(BTreeSet::is_empty)).await.is_ok()
}

pub(super) struct Service {
    hub: Arc<Hub>,
    index: ServiceIndex,
    crew: Crew,
    /// The clients' troubles when they were last looked for.
    troubles: Vec<String>,
    /// Those that have left a drain in doubt, which are named until that drain is over.
    culprits: BTreeMap<SocketAddr, Vec<String>>,
    /// The other ports of the first set's instances, each with the address that is routed. The last
    /// process may have routed any of them, so each drains until no client can have a call there.
    other_ports: Option<BTreeMap<SocketAddr, SocketAddr>>,
}

impl Service {
    pub fn new(hub: Arc<Hub>, index: ServiceIndex, crew: Crew) -> Self {
        Self {
            hub,
            index,
            crew,
            troubles: Vec::new(),
            culprits: BTreeMap::new(),
            other_ports: None,
        }
    }

    /// Returns those that must still be listed.
    fn follow_other_ports(&mut self, targets: &Targets) -> impl Iterator<Item = SocketAddr> {
        let has =
            |at: &SocketAddr| targets.serving.contains_key(at) || targets.draining.contains_key(at);
        if let Some(ports) = &mut self.other_ports {
            self.hub.with(|it, now| {
                ports.retain(|other, _| it.verdict(now, self.index, *other) != Verdict::Clear);
            });
        }
        let ports = self.other_ports.get_or_insert_with(|| {
            let all = targets.serving.iter().chain(&targets.draining);
            all.flat_map(|(at, it)| it.ports.values().map(|port| ((at.ip(), *port).into(), *at)))
                .collect()
        });
        ports.retain(|other, routed| has(routed) && !has(other));
        ports.keys().copied()
    }

    /// On the instance that is routed at this address, whichever of its ports a client has.
    fn verdict(&self, address: SocketAddr) -> Verdict {
        let others = self.other_ports.iter().flatten().filter(|(_, routed)| **routed == address);
        let mut culprits = Vec::new();
        for address in others.map(|(other, _)| *other).chain([address]) {
            match self.hub.with(|it, now| it.verdict(now, self.index, address)) {
                Verdict::Clear => {}
                Verdict::Busy => return Verdict::Busy,
                Verdict::Doubtful(more) => culprits.extend(more),
            }
        }
        if culprits.is_empty() { Verdict::Clear } else { Verdict::Doubtful(culprits) }
    }

    /// Returns whether the troubles have changed.
    fn review(&mut self) -> bool {
        let troubles = self.hub.with(|audience, now| {
            audience.sweep(now);
            audience.troubles(now, self.index)
        });
        std::mem::replace(&mut self.troubles, troubles) != self.troubles
    }
}

#[async_trait]
impl Balancer for Service {
    fn profile(&self) -> Profile {
        Profile { kind: "xds", blind: false, drift_check: None, poll: Some(POLL) }
    }

    fn follows_weights(&self) -> bool {
        true
    }

    fn counter(&self) -> Option<Box<dyn Counter>> {
        Some(Box::new(Reports { hub: Arc::clone(&self.hub), index: self.index }))
    }

    /// It waits for no client: one that is slow to follow holds up only the drains that it has part in.
    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        let weight = |it: &Endpoint| it.weight.unwrap_or(Endpoint::USUAL_WEIGHT).max(1);
        let listing = Listing {
            serving: targets.serving.iter().map(|(at, it)| (*at, weight(it))).collect(),
            draining: self
                .follow_other_ports(targets)
                .chain(targets.draining.keys().copied())
                .collect(),
        };
        self.culprits.retain(|address, _| listing.draining.contains(address));
        if self.hub.with(|audience, now| audience.publish(now, self.index, listing)) {
            self.hub.news.send_replace(());
            self.hub.stir();
        }
        if self.index == 0 {
            is_empty_within(START_LIMIT, &self.crew.starting).await;
            self.crew.starting.send_modify(BTreeSet::clear);
        } else {
            self.crew.starting.send_if_modified(|it| it.remove(&self.index));
        }
        Ok(())
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let ask = |&address: &SocketAddr| {
            let traffic = match self.verdict(address) {
                Verdict::Clear => Traffic::Idle,
                Verdict::Busy => Traffic::Busy,
                Verdict::Doubtful(culprits) => {
                    self.culprits.insert(address, culprits);
                    Traffic::Unknown
                }
            };
            (address, traffic)
        };
        Ok(addresses.iter().map(ask).collect())
    }

    fn doubt(&self) -> String {
        let mut all: BTreeSet<&str> =
            self.culprits.values().flatten().map(String::as_str).collect();
        if all.is_empty() {
            all.extend(self.troubles.iter().map(String::as_str));
        }
        let rest = (all.len() > NAMED).then(|| format!("{} more clients", all.len() - NAMED));
        Vec::from_iter(all.into_iter().take(NAMED).chain(rest.as_deref())).join("; ")
    }

    async fn changed(&mut self) {
        let mut stirred = self.hub.stirred.subscribe();
        loop {
            let settled = *stirred.borrow_and_update() + PATIENCE + CONNECT_TIMEOUT;
            let is_settled = clock::now().time > settled;
            if self.review() {
                return;
            } else if is_settled {
                let _ = stirred.changed().await;
            }
            sleep(REVIEW).await;
        }
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.apply(&Targets::default()).await?;
        if self.index == 0 {
            self.crew.dismissed.cancel();
            if !is_empty_within(RETIRE_LIMIT, &self.crew.retiring).await {
                return Err(Fault("its other services still have calls in progress".into()));
            }
            self.hub.retire();
        }
        Ok(())
    }
}

struct Reports {
    hub: Arc<Hub>,
    index: ServiceIndex,
}

#[async_trait]
impl Counter for Reports {
    async fn read(&mut self) -> Result<Reading, Fault> {
        let Counts { idle, begins, loads } =
            self.hub.with(|it, now| it.take_counts(now, self.index));
        if begins {
            self.hub.news.send_replace(());
        }
        // No call counts as unanswered: in a report, one that hangs looks like a healthy stream.
        let tally = |load: Load| Tally {
            requests: load.succeeded.saturating_add(load.failed),
            errors: load.failed,
            ..Tally::default()
        };
        Ok(Reading {
            idle,
            tallies: loads.into_iter().map(|(at, load)| (at, tally(load))).collect(),
        })
    }
}
