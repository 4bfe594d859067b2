//! The store: a leader's lease, fenced batches, and the records as the checks read them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use usher_fleet::record::{Action, Event, Installed, Node, PlanRevision, Router, Run, Unit};
use usher_fleet::{Standby, State};
use usher_model::ids::{ClusterId, Epoch, StepId, UnitId};
use usher_model::time::Time;

use crate::coordinator::SETTINGS;
use crate::world::World;

pub type Writes = Vec<(String, Option<Vec<u8>>)>;

#[derive(Default)]
pub struct Store {
    pub records: BTreeMap<String, Vec<u8>>,
    /// What a standby has made of each write as it came.
    pub followed: Followed,
    /// The latest that was given out, and when its lease expires.
    pub epoch: Epoch,
    pub expiry: Time,
    /// The highest that has written.
    writer: Epoch,
    pub commits: u64,
    /// It takes no write before this.
    pub full_until: Time,
    pub units: BTreeMap<String, Unit>,
    pub steps: BTreeMap<String, Installed>,
    pub nodes: BTreeMap<String, Node>,
    pub routers: BTreeMap<String, Router>,
    pub revisions: BTreeMap<String, PlanRevision>,
    pub runs: BTreeMap<String, Run>,
    pub actions: BTreeMap<String, Action>,
}

pub struct Followed(pub Standby);

impl Default for Followed {
    fn default() -> Self {
        Self(Standby::new(State::empty(SETTINGS, cluster())))
    }
}

pub fn cluster() -> ClusterId {
    "one".parse().expect("a valid id")
}

/// What one batch changed.
#[derive(Default)]
pub struct Changes {
    pub events: Vec<Event>,
    /// As they were before.
    pub units: Vec<Unit>,
    pub steps: Vec<Installed>,
    pub nodes: Vec<Node>,
    pub actions: Vec<(String, Option<Action>)>,
}

fn parse<T: DeserializeOwned>(value: &[u8]) -> T {
    serde_json::from_slice(value).expect("the fleet reads what it writes")
}

fn mirror<T: DeserializeOwned>(
    table: &mut BTreeMap<String, T>,
    key: &str,
    value: Option<&[u8]>,
) -> Option<T> {
    match value {
        Some(value) => table.insert(key.to_owned(), parse(value)),
        None => table.remove(key),
    }
}

impl Store {
    pub fn unit(&self, id: &UnitId) -> Option<&Unit> {
        self.units.get(&id.to_string())
    }

    pub fn step(&self, id: &StepId) -> Option<&Installed> {
        self.steps.get(&id.to_string())
    }

    /// No write that is under way lands in the new store.
    pub fn replace(&mut self, records: BTreeMap<String, Vec<u8>>) {
        let epoch = Epoch(self.epoch.0 + 1);
        *self = Self { epoch, writer: epoch, commits: self.commits, ..Self::default() };
        self.apply(&records.into_iter().map(|(key, value)| (key, Some(value))).collect());
    }

    fn apply(&mut self, writes: &Writes) -> Changes {
        let mut changes = Changes::default();
        for (whole, value) in writes {
            let (folder, key) = whole.split_once('/').unwrap_or_default();
            let bytes = value.as_deref();
            self.followed.0.apply(whole, bytes).expect("the fleet reads what it writes");
            match folder {
                "event" => changes.events.extend(bytes.map(parse)),
                "unit" => changes.units.extend(mirror(&mut self.units, key, bytes)),
                "action" => {
                    changes.actions.push((key.to_owned(), mirror(&mut self.actions, key, bytes)))
                }
                "step" => changes.steps.extend(mirror(&mut self.steps, key, bytes)),
                "node" => changes.nodes.extend(mirror(&mut self.nodes, key, bytes)),
                "router" => drop(mirror(&mut self.routers, key, bytes)),
                "revision" => drop(mirror(&mut self.revisions, key, bytes)),
                "run" => drop(mirror(&mut self.runs, key, bytes)),
                _ => {}
            }
            match value {
                Some(value) => self.records.insert(whole.clone(), value.clone()),
                None => self.records.remove(whole),
            };
        }
        self.commits += 1;
        changes
    }
}

impl World {
    /// Whether the batch was stored.
    pub fn commit(&mut self, epoch: Epoch, writes: &Writes) -> bool {
        let leads = epoch == self.store.epoch && self.time < self.store.expiry;
        if !leads && !self.bugs.no_fencing {
            return false;
        } else if epoch < self.store.writer {
            self.violate(7, format_args!("epoch {epoch} wrote after a later one"));
        }
        self.store.writer = epoch;
        let changes = self.store.apply(writes);
        // So a takeover finds it at any point of its rehearsal, and some batches behind.
        let (now, commits) = (self.now(), self.store.commits as usize);
        if commits.is_multiple_of(7) {
            self.store.followed.0.rehearse(now, commits % 30);
        }
        self.check_commit(&changes);
        true
    }
}
