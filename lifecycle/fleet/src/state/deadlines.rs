//! Limits and pauses. None is stored: a new leader starts each afresh.

use std::time::Duration;

use smart_default::SmartDefault;
use usher_model::backoff::Backoff;
use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_model::time::Time;

use crate::agenda::Subject;
use crate::record::ActionId;
use crate::track::Map;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Deadline {
    Action(ActionId),
    /// It stands in for an action's own while a release is watched, or waits for a person.
    Hold(ActionId),
    /// A paused run must be resumed.
    Pause(PlanName),
    /// So many instances in this slot have lately hung.
    Hangs(StepId, u32, u32),
    /// The pause before one that hung again is replaced.
    Respite(StepId, u32),
    /// The pause after `reload.check` has refused an instance's files outside a run.
    Recheck(UnitId),
    /// A singleton that holds the lease must be ready.
    Singleton(UnitId),
    /// A new instance has crashed so many times since it was ready, and has yet to show that it lasts.
    Probation(UnitId, u32),
    /// A step that `remove_when` brings back counts as degraded if it is not ready.
    Restore(StepId),
    /// An instance that goes back to a resumed node must be ready there.
    Return(StepId),
    /// The pause before the next attempt at this target.
    Retry(ActionId, usize),
    /// The pause after a `create` or `delete` that failed outside a run.
    Recreate(StepId, NodeName),
    /// A `create` or `delete` that no run has asked for must end.
    Task(UnitId),
    /// The pause after a watch for drift has ended by itself.
    Rewatch(StepId, NodeName),
    /// That pause, and the time for which the next watch must last before it is believed.
    Unwatched(StepId, NodeName),
    /// After the store was restored: the time for every node to say what it has run since the backup.
    RollCall,
}

/// Each is taken out once it has passed.
#[derive(Clone, SmartDefault)]
pub(crate) struct Deadlines(#[default(Map::of(&[Subject::Deadline]))] Map<Deadline, Time>);

/// How long a new instance must last after a crash, before a rollout relies on it again.
const PROBATION: Duration = Duration::from_secs(10);
/// So many crashes, each within the probation of the one before, fail a rollout.
pub(crate) const RELAPSES: u32 = 3;

/// A hang is held against its slot for so long.
const HANG_MEMORY: Duration = Duration::from_secs(600);
const RESPITE: Backoff = Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(30) };

impl Deadlines {
    /// The first hang is mended at once, and each later one after a longer pause.
    pub fn note_hang(&mut self, step: &StepId, slot: u32, now: Time) {
        const MOST: u32 = 6;
        let count = |count: u32| Deadline::Hangs(step.clone(), slot, count);
        let earlier = (1..=MOST).rfind(|it| self.is_running(&count(*it))).unwrap_or(0);
        self.set(&count((earlier + 1).min(MOST)), Some(now + HANG_MEMORY));
        let respite = (earlier > 0).then(|| now + RESPITE.after(earlier));
        self.set(&Deadline::Respite(step.clone(), slot), respite);
    }

    /// 0 unless it is on probation.
    pub fn relapses(&self, unit: &UnitId) -> u32 {
        let reached = |count: &u32| self.is_running(&Deadline::Probation(unit.clone(), *count));
        (1..=RELAPSES).rfind(reached).unwrap_or(0)
    }

    pub fn note_relapse(&mut self, unit: &UnitId, now: Time) {
        let count = (self.relapses(unit) + 1).min(RELAPSES);
        self.set(&Deadline::Probation(unit.clone(), count), Some(now + PROBATION));
    }

    pub fn get(&self, deadline: &Deadline) -> Option<Time> {
        self.0.get(deadline).copied()
    }

    pub fn is_running(&self, deadline: &Deadline) -> bool {
        self.0.has(deadline)
    }

    pub fn set(&mut self, deadline: &Deadline, at: Option<Time>) {
        self.0.set(deadline, at);
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.0.subjects()
    }
}
