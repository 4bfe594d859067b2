//! Deadlines. None is stored: a new leader starts each afresh.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{LeaseName, NodeName, PlanName, RouterId, StepId, UnitId};
use usher_model::time::Time;

use crate::record::ActionId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Node(NodeName),
    Router(RouterId),
    Lease(LeaseName),
    NodeDrain(NodeName),
    /// A singleton that holds the lease must be ready.
    Singleton(UnitId),
    /// A drain or an eviction must be looked at again.
    Unit(UnitId),
    /// The pause after a failed `create` on a node that joined later.
    Recreate(StepId, NodeName),
    /// A service that `remove_when` brings back counts as degraded if it is not ready by then.
    Restore(StepId),
    /// An action that is due had to leave its start to a later flush.
    Turn(ActionId),
    Deadline(ActionId),
    /// The pause before the next attempt at this target.
    Retry(ActionId, usize),
    Halt(PlanName),
}

#[derive(Default)]
pub(crate) struct Timers {
    queue: BTreeSet<(Time, Timer)>,
    due: BTreeMap<Timer, Time>,
}

impl Timers {
    pub(crate) fn set(&mut self, timer: Timer, at: Time) {
        self.cancel(&timer);
        self.due.insert(timer.clone(), at);
        self.queue.insert((at, timer));
    }

    pub(crate) fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.due.remove_entry(timer) {
            self.queue.remove(&(at, timer));
        }
    }

    pub(crate) fn due(&self, timer: &Timer) -> Option<Time> {
        self.due.get(timer).copied()
    }

    pub(crate) fn next(&self) -> Option<Time> {
        self.queue.first().map(|(at, _)| *at)
    }

    /// The first that is due.
    pub(crate) fn peek(&self, now: Time) -> Option<&Timer> {
        self.queue.first().filter(|(at, _)| *at <= now).map(|(_, timer)| timer)
    }

    pub(crate) fn pop(&mut self, now: Time) -> Option<Timer> {
        self.peek(now)?;
        let (_, timer) = self.queue.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }
}
