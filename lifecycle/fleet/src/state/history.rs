//! What is kept of a step's units once they have gone: where their logs and their data are, why they
//! hung, and how often they were restarted.

use std::time::Duration;

use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_model::time::Time;

use super::steps::first_step;
use super::table::{Table, record, stored};
use crate::record::{Hang, Past, Remains, Unit};
use crate::track::Map;

const PAST_KEPT: usize = 10;
const HANGS_KEPT: usize = 5;
const REMAINS_KEPT: usize = 1000;

/// An instance keeps crashing after this many restarts, each within [`CALM`] of the one before.
const STREAK: u64 = 3;
const CALM: Duration = Duration::from_secs(60);

record!(Past in "past" by step: StepId);
record!(Hang in "hang" by unit: UnitId);
record!(Remains in "remains" by step: StepId);

#[derive(Clone, Default)]
pub(crate) struct History {
    pasts: Table<Past>,
    hangs: Table<Hang>,
    remains: Table<Remains>,
    /// No decision reads these two, so they are not stored.
    restarts: Map<StepId, Restarts>,
    streaks: Map<UnitId, Restarts>,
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

    pub fn note_restarts(&mut self, unit: &UnitId, more: u64, now: Time) {
        let add = |known: Option<&Restarts>| {
            let count = known.map_or(0, |it| it.count).saturating_add(more);
            Some(Restarts { count, last: now })
        };
        self.restarts.set(&unit.step, add(self.restarts(&unit.step)));
        self.streaks.set(unit, add(self.streak(unit, now)));
    }

    fn streak(&self, unit: &UnitId, now: Time) -> Option<&Restarts> {
        self.streaks.get(unit).filter(|it| now < it.last + CALM)
    }

    /// How often it has been restarted in a row, if that is often.
    pub fn crashes(&self, unit: &UnitId, now: Time) -> Option<u64> {
        self.streak(unit, now).map(|it| it.count).filter(|count| *count >= STREAK)
    }

    pub fn remains(&self, step: &StepId) -> Option<&Remains> {
        self.remains.get(step)
    }

    pub fn note_remains(&mut self, remains: Remains) {
        self.remains.put(remains);
        if self.remains.len() > REMAINS_KEPT
            && let Some(oldest) = self.remains.range(..).min_by_key(|it| it.removed).cloned()
        {
            self.remains.delete(&oldest.step);
        }
    }

    /// Whatever was on the node is gone with it.
    pub fn forget_node(&mut self, name: &NodeName) {
        let here = self.remains.range(..).filter(|it| it.pins.values().any(|node| node == name));
        for mut remains in here.cloned().collect::<Vec<_>>() {
            remains.pins.retain(|_, node| node != name);
            match remains.pins.is_empty() {
                true => self.remains.delete(&remains.step),
                false => self.remains.put(remains),
            };
        }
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
        self.streaks.set(&unit.id, None);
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

stored!(History; plain: pasts, hangs, remains);
