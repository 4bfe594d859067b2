//! A load balancer inside this process, as its router drives it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use tokio::sync::{Notify, watch};
use usher_confirm::Hangs;
use usher_model::ids::{Incarnation, UnitId};
use usher_model::route::{Endpoint, HUNG};
use usher_model::time::Time;
use usher_telemetry::clock;

use super::backends::{Cut, Landing};
use super::meter::Meters;
use super::rotation::{Rotation, SILENT};
use super::{
    Backend, Balancer, Counter, Fault, Flight, InFlight, Pending, Profile, Targets, Traffic,
};

pub(super) struct Keeper<T, F> {
    kind: &'static str,
    open: F,
    published: watch::Sender<Option<Rotation<T>>>,
    held: BTreeMap<SocketAddr, Held<T>>,
    /// An address is here more than once if its drain was cancelled and begun again.
    withdrawn: Vec<(SocketAddr, Weak<Landing>, Cut)>,
    landed: Arc<Notify>,
    /// Whether its user says what becomes of each request.
    counts: bool,
    meters: Meters,
    hangs: Hangs,
    next_sample: Time,
}

struct Held<T> {
    /// A new process at an old address gets a new backend.
    process: (UnitId, Incarnation),
    weight: u32,
    backend: Backend<T>,
}

impl<T: Clone, F: FnMut(SocketAddr, &Flight) -> T> Keeper<T, F> {
    pub fn new(
        kind: &'static str,
        open: F,
        published: watch::Sender<Option<Rotation<T>>>,
        counts: bool,
    ) -> Self {
        let (held, withdrawn, landed, meters, hangs, next_sample) = Default::default();
        Self { kind, open, published, held, withdrawn, landed, counts, meters, hangs, next_sample }
    }

    /// Holds what serves at this address. Returns the backend that it has let go of.
    fn hold(&mut self, address: SocketAddr, endpoint: Option<&Endpoint>) -> Option<Backend<T>> {
        let process = endpoint.map(|it| (it.unit.clone(), it.incarnation));
        let weight = endpoint.and_then(|it| it.weight).unwrap_or(Endpoint::USUAL_WEIGHT).max(1);
        let same = |held: &&mut Held<T>| Some(&held.process) == process.as_ref();
        if let Some(held) = self.held.get_mut(&address).filter(same) {
            held.weight = weight;
            return None;
        }
        self.hangs.forget(&address);
        let gone = self.held.remove(&address).map(|held| held.backend);
        if let Some(process) = process {
            let flight = Flight::new(Arc::clone(&self.landed));
            self.meters.lock().meters.insert(address, Arc::clone(flight.meter()));
            let backend = Backend { address, upstream: (self.open)(address, &flight), flight };
            self.held.insert(address, Held { process, weight, backend });
        }
        gone
    }

    /// Brings the rotation up to date at these addresses, in one step.
    fn publish(&self, addresses: impl Iterator<Item = SocketAddr>) {
        self.published.send_modify(|rotation| {
            let rotation = rotation.get_or_insert_with(Rotation::new);
            for address in addresses {
                let silent = self.hangs.is_silent(&address);
                if let Some(old) = rotation.remove(address) {
                    old.flight.meter().silent.store(silent, Relaxed);
                }
                if let Some(Held { weight, backend, .. }) = self.held.get(&address) {
                    rotation.insert(if silent { SILENT } else { *weight }, backend.clone());
                }
            }
        });
    }

    /// Looks for hangs. Returns whether an endpoint was withdrawn or has come back.
    fn sample(&mut self) -> bool {
        let now = clock::now().time;
        self.next_sample = now + Hangs::PERIOD;
        let meters = || self.held.iter().map(|(at, held)| (*at, held.backend.flight.meter()));
        let mut panel = self.meters.lock();
        let samples: Vec<_> = meters().map(|(at, meter)| (at, meter.sample())).collect();
        if samples.iter().any(|(_, sample)| sample.sent) {
            panel.used = Some(now);
        }
        drop(panel);
        self.hangs.observe(now, &samples);

        let mut changed = Vec::new();
        for (address, meter) in meters() {
            meter.owed.store(self.hangs.is_owed(&address, now), Relaxed);
            match (meter.silent.load(Relaxed), self.hangs.is_silent(&address)) {
                (false, true) => {
                    tracing::warn!(%address, "withdrew an instance that answers nothing")
                }
                (true, false) => {
                    tracing::info!(%address, "a withdrawn instance is back in service")
                }
                _ => continue,
            }
            changed.push(address);
        }
        if !changed.is_empty() {
            self.publish(changed.iter().copied());
        }
        let retry = self.hangs.silent().any(|address| self.hangs.is_owed(&address, now));
        self.published.borrow().iter().for_each(|rotation| rotation.retry.store(retry, Relaxed));
        !changed.is_empty()
    }
}

#[async_trait]
impl<T, F> Balancer for Keeper<T, F>
where
    T: Clone + Send + Sync,
    F: FnMut(SocketAddr, &Flight) -> T + Send,
{
    fn profile(&self) -> Profile {
        Profile { kind: self.kind, blind: false, drift_check: None, poll: None }
    }

    fn follows_weights(&self) -> bool {
        true
    }

    fn counter(&self) -> Option<Box<dyn Counter>> {
        if self.counts { Some(Box::new(self.meters.clone())) } else { None }
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        let known: Vec<SocketAddr> = self.meters.lock().meters.keys().copied().collect();
        let everywhere = known.into_iter().chain(targets.serving.keys().copied()).collect();
        self.amend(targets, &everywhere).await
    }

    async fn amend(
        &mut self,
        targets: &Targets,
        changed: &BTreeSet<SocketAddr>,
    ) -> Result<(), Fault> {
        let mut gone = Vec::new();
        for address in changed {
            gone.extend(self.hold(*address, targets.serving.get(address)));
            if !targets.has(address) {
                self.meters.lock().meters.remove(address);
            }
        }
        let back = self.hangs.limit(self.held.len());
        self.publish(changed.iter().copied().chain(back));
        self.withdrawn.retain(|(address, landing, cut)| {
            landing.strong_count() > 0
                || (targets.draining.contains_key(address) && cut.why().is_some())
        });
        for Backend { address, flight, .. } in gone {
            let (landing, cut) = flight.withdraw();
            self.withdrawn.push((address, landing, cut));
        }
        Ok(())
    }

    fn pending(&self) -> Pending {
        self.hangs.silent().map(|address| (address, HUNG.to_owned())).collect()
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let mut answers: InFlight = addresses.iter().map(|&at| (at, Traffic::Idle)).collect();
        for (address, landing, cut) in &self.withdrawn {
            let Some(traffic) = answers.get_mut(address) else { continue };
            if landing.strong_count() > 0 {
                *traffic = Traffic::Busy;
            } else if let (Traffic::Idle, Some(why)) = (*traffic, *cut.why()) {
                *traffic = Traffic::Cut(why);
            }
        }
        Ok(answers)
    }

    async fn changed(&mut self) {
        let landed = Arc::clone(&self.landed);
        loop {
            tokio::select! {
                () = landed.notified() => return,
                () = clock::sleep_until(self.next_sample), if self.counts => {}
            }
            if self.sample() {
                return;
            }
        }
    }
}
