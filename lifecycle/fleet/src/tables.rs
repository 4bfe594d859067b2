//! All that is stored, and its keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slab::Slab;
use usher_model::ids::{
    LeaseName, NodeName, PlanName, Revision, RouterId, StepId, StepName, Token, UnitId,
};
use usher_model::time::WallTime;

use crate::record::{
    Action, ActionId, Event, Installed, Lease, Node, Past, Phase, PlanRecord, PlanRevision,
    RevisionId, Router, Run, RunId, Template, Unit,
};
use crate::table::{Record, Table, Write, encode};

const COUNTERS: &str = "counters";

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the stored record {key} cannot be read: {source}")]
    Unreadable { key: String, source: serde_json::Error },
    #[error("the store holds a record of an unknown kind, {0}; was it written by a newer usher?")]
    Unknown(String),
}

/// The last of each kind of number that was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counters {
    /// Of units and editions.
    pub(crate) serial: u64,
    pub(crate) revision: Revision,
    pub(crate) token: Token,
    pub(crate) event: u64,
    /// No leader has seen this store since it was restored from a backup.
    pub(crate) restored: bool,
    /// The serials that may have been given out between the last backup and its restore.
    #[serde(default)]
    pub(crate) gap: (u64, u64),
}

/// Readies a backup's records for a new store. The fleet went on after the backup and gave out numbers
/// that it does not know, but far fewer than one a microsecond; so they all jump to the time of day.
pub fn restored(records: &mut BTreeMap<String, Vec<u8>>, now: WallTime) -> Result<(), LoadError> {
    let old = Tables::load(records.clone())?.counters;
    let past = |last: u64| (last + 1).max(now.0);
    // Serials are for people to read, and stay below those of guests.
    let serial = (old.serial + 1).max(now.0 / 1000);
    let counters = Counters {
        serial,
        gap: (old.serial + 1, serial),
        revision: Revision(past(old.revision.0)),
        token: Token(past(old.token.0)),
        event: past(old.event),
        restored: true,
    };
    records.insert(COUNTERS.to_owned(), encode(&counters));
    Ok(())
}

macro_rules! tables {
    ($($table:ident: $record:ident in $folder:literal by $field:ident: $key:ty,)*) => {
        $(impl Record for $record {
            type Key = $key;
            const FOLDER: &'static str = $folder;

            fn key(&self) -> &$key {
                &self.$field
            }
        })*

        pub(crate) struct Tables {
            $(pub(crate) $table: Table<$record>,)*
            pub(crate) counters: Counters,
            stored_counters: Counters,
        }

        impl Tables {
            pub(crate) fn load(
                records: impl IntoIterator<Item = (String, Vec<u8>)>,
            ) -> Result<Self, LoadError> {
                let mut counters = Counters::default();
                $(let mut $table: Slab<$record> = Slab::new();)*
                for (key, value) in records {
                    match key.split('/').next() {
                        $(Some($folder) => serde_json::from_slice(&value).map(|r| _ = $table.insert(r)),)*
                        Some(COUNTERS) => serde_json::from_slice(&value).map(|c| counters = c),
                        _ => return Err(LoadError::Unknown(key)),
                    }
                    .map_err(|source| LoadError::Unreadable { key, source })?;
                }
                Ok(Self { $($table: Table::of($table),)* counters, stored_counters: counters })
            }

            pub(crate) fn flush(&mut self) -> Vec<Write> {
                let mut writes = Vec::new();
                $(self.$table.flush(&mut writes);)*
                if std::mem::replace(&mut self.stored_counters, self.counters) != self.counters {
                    writes.push((COUNTERS.to_owned(), Some(encode(&self.counters))));
                }
                writes
            }
        }
    };
}

tables! {
    plans: PlanRecord in "plan" by name: PlanName,
    revisions: PlanRevision in "revision" by id: RevisionId,
    runs: Run in "run" by id: RunId,
    actions: Action in "action" by id: ActionId,
    steps: Installed in "step" by id: StepId,
    units: Unit in "unit" by id: UnitId,
    pasts: Past in "past" by step: StepId,
    nodes: Node in "node" by name: NodeName,
    routers: Router in "router" by id: RouterId,
    leases: Lease in "lease" by name: LeaseName,
    events: Event in "event" by id: u64,
}

fn least_name() -> StepName {
    "0".parse().expect("a digit is a name")
}

/// Sorts before every step of the plan, or is its first.
pub(crate) fn first_step(plan: &PlanName) -> StepId {
    StepId { plan: plan.clone(), step: least_name() }
}

/// All the ids that a step's units can have.
pub(crate) fn unit_ids(step: &StepId) -> std::ops::RangeInclusive<UnitId> {
    UnitId { step: step.clone(), serial: 0 }..=UnitId { step: step.clone(), serial: u64::MAX }
}

impl Tables {
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.counters.serial += 1;
        self.counters.serial
    }

    /// Guests too.
    pub(crate) fn units_of(&self, step: &StepId) -> impl Iterator<Item = &Unit> {
        self.units.range(unit_ids(step))
    }

    /// Those that the leader made, and that have not ended.
    pub(crate) fn own_units(&self, step: &StepId) -> impl Iterator<Item = &Unit> {
        let own = self.units_of(step).take_while(|unit| unit.id.serial < UnitId::FIRST_GUEST);
        own.filter(|unit| unit.life != crate::record::Life::Ended)
    }

    pub(crate) fn units_of_plan(&self, plan: &PlanName) -> impl Iterator<Item = &Unit> {
        let from = UnitId { step: first_step(plan), serial: 0 };
        self.units.range(from..).take_while(|u| u.id.step.plan == *plan)
    }

    pub(crate) fn steps_of(&self, plan: &PlanName) -> impl Iterator<Item = &Installed> {
        let from = self.steps.range(first_step(plan)..);
        from.take_while(|step| step.id.plan == *plan)
    }

    pub(crate) fn runs_of<'a>(
        &'a self,
        plan: &PlanName,
    ) -> impl DoubleEndedIterator<Item = &'a Run> + use<'a> {
        let id = |number| RunId { plan: plan.clone(), number };
        self.runs.range(id(0)..=id(u64::MAX))
    }

    pub(crate) fn revisions_of<'a>(
        &'a self,
        plan: &PlanName,
    ) -> impl DoubleEndedIterator<Item = &'a PlanRevision> + use<'a> {
        let id = |number| RevisionId { plan: plan.clone(), number };
        self.revisions.range(id(0)..=id(u64::MAX))
    }

    pub(crate) fn revision(&self, plan: &PlanName, number: u64) -> Option<&PlanRevision> {
        self.revisions.get(&RevisionId { plan: plan.clone(), number })
    }

    pub(crate) fn actions_of<'a>(
        &'a self,
        run: &RunId,
    ) -> impl Iterator<Item = &'a Action> + use<'a> {
        let from = ActionId { run: run.clone(), phase: Phase::Clear, step: least_name() };
        let run = run.clone();
        self.actions.range(from..).take_while(move |a| a.id.run == run)
    }

    /// What an instance, a router or a watch was made from.
    pub(crate) fn template_of(&self, unit: &Unit) -> Option<&Template> {
        self.steps.get(&unit.id.step)?.templates.get(&unit.edition)
    }

    pub(crate) fn is_present(&self, node: &NodeName) -> bool {
        self.nodes.get(node).is_some_and(Node::is_present)
    }
}
