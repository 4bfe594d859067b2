//! A service's endpoints, as the leader last gave them.

use std::collections::BTreeMap;

use usher_model::agent::Refusal;
use usher_model::ids::{ClusterId, Epoch, Revision, UnitId};
use usher_model::route::{Delta, Endpoint};

use crate::Hangup;

/// The store and the newest leader that have been followed so far.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) epoch: Epoch,
}

impl Lineage {
    /// Refuses a snapshot from an empty or wrong store, or from a leader that has been replaced.
    pub fn follow(&mut self, cluster: &ClusterId, epoch: Epoch) -> Result<(), Hangup> {
        if self.cluster.get_or_insert_with(|| cluster.clone()) != cluster {
            return Err(Hangup::Refused(Refusal::OtherCluster(cluster.clone())));
        }
        if epoch < self.epoch {
            return Err(Hangup::Deposed { met: epoch, known: self.epoch });
        }
        self.epoch = epoch;
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Set {
    pub(crate) revision: Revision,
    endpoints: BTreeMap<UnitId, Endpoint>,
}

impl Set {
    pub fn new(revision: Revision, endpoints: Vec<Endpoint>) -> Self {
        Self { revision, endpoints: endpoints.into_iter().map(by_unit).collect() }
    }

    pub fn change(&mut self, delta: Delta) -> Result<(), Hangup> {
        if delta.revision < self.revision {
            return Err(Hangup::OutOfOrder);
        }
        self.revision = delta.revision;
        self.endpoints.extend(delta.changed.into_iter().map(by_unit));
        for unit in &delta.removed {
            self.endpoints.remove(unit);
        }
        Ok(())
    }

    /// Those that are to get new requests.
    pub fn serving(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values().filter(|endpoint| endpoint.draining.is_none())
    }

    pub(crate) fn get(&self, unit: &UnitId) -> Option<&Endpoint> {
        self.endpoints.get(unit)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values()
    }
}

fn by_unit(endpoint: Endpoint) -> (UnitId, Endpoint) {
    (endpoint.unit.clone(), endpoint)
}
