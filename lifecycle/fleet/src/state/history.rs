//! What is kept of a step's units once they have gone: where their logs are, why they hung, and how
//! often they were restarted.

use usher_model::ids::{PlanName, StepId, UnitId};
use usher_model::time::Time;

use super::steps::first_step;
use super::table::{Followed, Stored, Table, Write, record};
use crate::record::{Hang, Past, Unit};
use crate::track::Map;

const PAST_KEPT: usize = 10;
const HANGS_KEPT: usize = 5;

record!(Past in "past" by step: StepId);
record!(Hang in "hang" by unit: UnitId);

#[derive(Clone, Default)]
pub(crate) struct History {
    pasts: Table<Past>,
    hangs: Table<Hang>,
    /// Only for metrics, so it is not stored.
    restarts: Map<StepId, Restarts>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Restarts {
    pub count: u64,
    pub last: Time,
}

impl History {
    pub fn restarts(&self, step: &StepId) -> Option<&Restarts> {
        self.restarts.get(step)
    }

    pub fn note_restarts(&mut self, step: &StepId, more: u64, now: Time) {
        let count = self.restarts(step).map_or(0, |it| it.count).saturating_add(more);
        self.restarts.set(step, Some(Restarts { count, last: now }));
    }

    pub fn past(&self, step: &StepId) -> Option<&Past> {
        self.pasts.get(step)
    }

    /// Oldest first.
    pub fn hangs(&self, step: &StepId) -> Vec<&Hang> {
        let id = |serial| UnitId { step: step.clone(), serial };
        let mut hangs: Vec<&Hang> = self.hangs.range(id(0)..=id(u64::MAX)).collect();
        hangs.sort_by_key(|hang| hang.time);
        hangs
    }

    /// Only one that ran a command of the user's has logs to find.
    pub fn note_end(&mut self, unit: &Unit) {
        if unit.last_exit().is_some() && unit.has_logs() && !unit.is_guest() {
            let step = unit.id.step.clone();
            let mut units = self.past(&step).map(|past| past.units.clone()).unwrap_or_default();
            units.push((unit.id.clone(), unit.node.clone()));
            units.drain(..units.len().saturating_sub(PAST_KEPT));
            self.pasts.put(Past { step, units });
        }
    }

    pub fn note_hang(&mut self, hang: Hang) {
        let earlier = self.hangs(&hang.unit.step).into_iter().rev().skip(HANGS_KEPT - 1);
        let old: Vec<UnitId> = earlier.map(|hang| hang.unit.clone()).collect();
        old.iter().for_each(|unit| drop(self.hangs.delete(unit)));
        self.hangs.put(hang);
    }

    /// Drops all of the plan's steps but those to `keep`.
    pub fn forget(&mut self, plan: &PlanName, keep: impl Fn(&StepId) -> bool) {
        let steps = self.pasts.range(first_step(plan)..).map(|past| &past.step);
        let gone = steps.take_while(|step| step.plan == *plan).filter(|step| !keep(step));
        gone.cloned().collect::<Vec<_>>().iter().for_each(|step| drop(self.pasts.delete(step)));

        let steps = self.restarts.range(first_step(plan)..).map(|(step, _)| step);
        let gone = steps.take_while(|step| step.plan == *plan).filter(|step| !keep(step));
        gone.cloned().collect::<Vec<_>>().iter().for_each(|step| _ = self.restarts.set(step, None));

        let first = UnitId { step: first_step(plan), serial: 0 };
        let units = self.hangs.range(first..).map(|hang| &hang.unit);
        let gone = units.take_while(|it| it.step.plan == *plan).filter(|it| !keep(&it.step));
        gone.cloned().collect::<Vec<_>>().iter().for_each(|unit| drop(self.hangs.delete(unit)));
    }
}

impl Stored for History {
    fn follow(&mut self, key: &str, value: Option<&[u8]>) -> Followed {
        self.pasts.follow_plain(key, value).or_else(|| self.hangs.follow_plain(key, value))
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        self.pasts.take_writes(writes);
        self.hangs.take_writes(writes);
    }
}
