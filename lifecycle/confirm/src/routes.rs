//! A set of endpoints as one port's targets, kept up to date at a cost that does not grow with the set.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use usher_model::ids::{Revision, UnitId};
use usher_model::route::{Delta, Endpoint};

use crate::set::Set;
use crate::{Call, Hangup, Targets};

#[derive(Clone, Debug)]
pub(crate) struct Routes {
    set: Set,
    port: String,
    /// Every endpoint is withdrawn.
    retiring: bool,
    /// The endpoints that have the port. An address has several while a successor takes it over.
    located: BTreeSet<(SocketAddr, Option<UnitId>)>,
    withdrawn: BTreeSet<UnitId>,
    targets: Arc<Targets>,
    /// The addresses at which `targets` is out of date.
    changed: BTreeSet<SocketAddr>,
    /// The balancer has been given `targets`, and has not failed since.
    known: bool,
}

impl Routes {
    pub fn new(set: Set, port: String) -> Self {
        let (located, withdrawn, targets, changed) = Default::default();
        let (retiring, known) = (false, false);
        let mut routes = Self { set, port, retiring, located, withdrawn, targets, changed, known };
        routes.index_all();
        routes
    }

    pub fn revision(&self) -> Revision {
        self.set.revision
    }

    pub fn change(&mut self, delta: Delta) -> Result<(), Hangup> {
        let changed = delta.changed.iter().map(|endpoint| &endpoint.unit);
        let units: Vec<UnitId> = changed.chain(&delta.removed).cloned().collect();
        units.iter().for_each(|unit| self.index(unit, false));
        let result = self.set.change(delta);
        units.iter().for_each(|unit| self.index(unit, true));
        result
    }

    pub fn retire(&mut self) {
        if !std::mem::replace(&mut self.retiring, true) {
            self.index_all();
        }
    }

    /// A call has failed, so the next is told of no change but compares everything.
    pub fn doubt(&mut self) {
        self.known = false;
    }

    /// Those that are to get no new requests.
    pub fn withdrawn(&self) -> impl Iterator<Item = &Endpoint> {
        self.withdrawn.iter().filter_map(|unit| self.set.get(unit))
    }

    /// As of the last call that was made.
    pub fn targets(&self) -> &Targets {
        &self.targets
    }

    /// Whether endpoints serve, but none of them on this port.
    pub fn lacks_port(&self) -> bool {
        !self.retiring && self.targets.serving.is_empty() && self.set.serving().next().is_some()
    }

    /// The call that brings the balancer up to date.
    pub fn next_call(&mut self) -> Call {
        let changed = std::mem::take(&mut self.changed);
        // Nothing is copied, as the last call has ended and let go of it.
        let targets = Arc::make_mut(&mut self.targets);
        for address in &changed {
            let here = self.located.range((*address, None)..).take_while(|(at, _)| at == address);
            let here = here.filter_map(|(_, unit)| self.set.get(unit.as_ref()?));
            let serves = |endpoint: &Endpoint| !self.withdrawn.contains(&endpoint.unit);
            targets.serving.remove(address);
            targets.draining.remove(address);
            if let Some(best) = here.max_by_key(|endpoint| serves(endpoint)) {
                let map = if serves(best) { &mut targets.serving } else { &mut targets.draining };
                map.insert(*address, best.clone());
            }
        }
        let known = std::mem::replace(&mut self.known, true);
        Call::Apply(Arc::clone(&self.targets), known.then_some(changed))
    }

    fn index_all(&mut self) {
        let units: Vec<UnitId> = self.set.all().map(|endpoint| endpoint.unit.clone()).collect();
        units.iter().for_each(|unit| self.index(unit, true));
    }

    /// Adds the unit's endpoint, if it has one, or takes it out.
    fn index(&mut self, unit: &UnitId, add: bool) {
        let Some(endpoint) = self.set.get(unit) else { return };
        if add && (self.retiring || endpoint.draining.is_some()) {
            self.withdrawn.insert(unit.clone());
        } else {
            self.withdrawn.remove(unit);
        }
        let Some(address) = endpoint.socket(&self.port) else { return };
        self.changed.insert(address);
        let place = (address, Some(unit.clone()));
        _ = if add { self.located.insert(place) } else { self.located.remove(&place) };
    }
}
