//! All that the leader knows. Each part has one owner, whose fields are private.

mod deadlines;
mod history;
mod leases;
mod log;
mod nodes;
mod outbox;
mod plans;
mod questions;
mod roster;
mod routers;
mod runs;
mod steps;
mod stopping;
mod table;
mod trials;
mod units;
mod waits;

use std::collections::BTreeMap;

use usher_model::ids::{ClusterId, Epoch};
use usher_model::spec::Step;
use usher_model::time::{Time, WallTime};

pub(crate) use self::deadlines::{Deadline, Deadlines, RELAPSES};
pub(crate) use self::history::History;
pub(crate) use self::leases::{Leases, Waiter};
pub(crate) use self::log::Log;
pub(crate) use self::nodes::Nodes;
pub(crate) use self::outbox::{Outbox, Peer};
pub(crate) use self::plans::Plans;
pub(crate) use self::questions::{Questions, Topic};
pub(crate) use self::roster::{Roster, Standing, Tag};
pub(crate) use self::routers::{Contact, Counting, Routers};
pub(crate) use self::runs::{Runs, Schedule};
pub(crate) use self::steps::Steps;
pub(crate) use self::stopping::{Barrier, Eviction};
pub(crate) use self::table::Lookup;
use self::table::{Record, Stored};
pub(crate) use self::trials::{Evidence, Look, Trials};
pub(crate) use self::units::Units;
pub(crate) use self::waits::{Rank, Waits};
use crate::agenda::Subject;
use crate::record::{Installed, Role, Template, Unit};
use crate::track::Clock;
use crate::{Batch, Settings};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the stored record {key} cannot be read: {source}")]
    Unreadable { key: String, source: serde_json::Error },
    #[error("the store holds a record of an unknown kind, {0}; was it written by a newer usher?")]
    Unknown(String),
}

#[derive(Clone)]
pub(crate) struct Term {
    pub settings: Settings,
    pub epoch: Epoch,
    /// When it took over.
    pub began: WallTime,
    pub cluster: ClusterId,
    /// Why the store takes no writes, if it does not.
    pub full: Option<String>,
    /// When it took over, if leases that a restored store does not know may have been held then.
    pub restored: Option<Time>,
}

#[derive(Clone)]
pub struct State {
    pub(crate) term: Term,
    pub(crate) clock: Clock,
    pub(crate) plans: Plans,
    pub(crate) runs: Runs,
    pub(crate) steps: Steps,
    pub(crate) units: Units,
    pub(crate) roster: Roster,
    pub(crate) nodes: Nodes,
    pub(crate) routers: Routers,
    pub(crate) leases: Leases,
    pub(crate) trials: Trials,
    pub(crate) questions: Questions,
    pub(crate) history: History,
    pub(crate) deadlines: Deadlines,
    pub(crate) waits: Waits,
    pub(crate) log: Log,
    pub(crate) outbox: Outbox,
}

/// Readies a backup's records for a new store.
pub fn restored(records: &mut BTreeMap<String, Vec<u8>>, now: WallTime) -> Result<(), LoadError> {
    let cluster = "restored".parse().expect("letters make a cluster id");
    let mut state = State::load(Settings::default(), cluster, &*records)?;
    state.log.skip_ahead(now);
    let writes = state.take_batch().writes.into_iter();
    records.extend(writes.filter_map(|(key, value)| Some((key, value?))));
    Ok(())
}

impl State {
    pub fn load(
        settings: Settings,
        cluster: ClusterId,
        records: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result<Self, LoadError> {
        let mut state = Self::empty(settings, cluster);
        for (key, value) in records {
            state.apply(key.as_ref(), Some(value.as_ref()))?;
        }
        Ok(state)
    }

    /// The state of a store with no records.
    pub fn empty(settings: Settings, cluster: ClusterId) -> Self {
        Self {
            term: Term {
                settings,
                epoch: Epoch::default(),
                began: WallTime::default(),
                cluster,
                full: None,
                restored: None,
            },
            clock: Clock::default(),
            plans: Plans::default(),
            runs: Runs::default(),
            steps: Steps::default(),
            units: Units::default(),
            roster: Roster::default(),
            nodes: Nodes::default(),
            routers: Routers::default(),
            leases: Leases::default(),
            trials: Trials::default(),
            questions: Questions::default(),
            history: History::default(),
            deadlines: Deadlines::default(),
            waits: Waits::default(),
            log: Log::default(),
            outbox: Outbox::default(),
        }
    }

    fn stored(&mut self) -> [&mut dyn Stored; 9] {
        let Self { plans, runs, steps, units, nodes, routers, leases, history, log, .. } = self;
        [units, log, nodes, runs, plans, steps, routers, leases, history]
    }

    /// Follows one write that a leader has stored. `None` deletes the record.
    pub fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), LoadError> {
        // The roster must never name what is not on record.
        match key.split_once('/').filter(|_| value.is_none()) {
            Some((Unit::FOLDER, id)) if let Ok(id) = id.parse() => {
                self.roster.rate(&id, Vec::new())
            }
            Some((Installed::FOLDER, id)) if let Ok(id) = id.parse() => {
                self.roster.set_slots(&id, BTreeMap::new());
            }
            Some(_) | None => {}
        }
        match self.stored().into_iter().find_map(|owner| owner.follow(key, value)) {
            Some(read) => read.map_err(|source| LoadError::Unreadable { key: key.into(), source }),
            None => Err(LoadError::Unknown(key.to_owned())),
        }
    }

    pub(crate) fn take_batch(&mut self) -> Batch {
        let mut writes = Vec::new();
        self.stored().into_iter().for_each(|owner| owner.take_writes(&mut writes));
        self.runs.end_flush();
        let mut effects = self.outbox.take();
        if self.term.full.is_some() {
            writes.clear();
            effects.retain(crate::Effect::needs_no_write);
        }
        Batch { writes, effects }
    }

    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        let Self { runs, steps, units, nodes, routers, leases, deadlines, .. } = self;
        (nodes.subjects().chain(routers.subjects()).chain(steps.subjects()).chain(units.subjects()))
            .chain(leases.subjects().chain(runs.subjects()).chain(deadlines.subjects()))
            .chain(self.trials.subjects())
    }

    /// What an instance, a router or a watch was made from.
    pub(crate) fn template_of(&self, unit: &Unit) -> Option<&Template> {
        self.steps.get(&unit.id.step)?.templates.get(&unit.edition)
    }

    pub(crate) fn spec_of<'a>(&'a self, unit: &'a Unit) -> Option<&'a Step> {
        match &unit.role {
            Role::Task(_, spec) => Some(spec),
            Role::Guest(_) => None,
            Role::Instance | Role::Router | Role::Watch | Role::Drift => {
                Some(&self.template_of(unit)?.spec)
            }
        }
    }
}
