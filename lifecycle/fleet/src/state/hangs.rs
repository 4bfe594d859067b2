//! The evidence of the last few hangs of each service.

use usher_model::ids::{PlanName, StepId, UnitId};

use super::steps::first_step;
use super::table::{Followed, Stored, Table, Write, record};
use crate::record::Hang;

const KEPT: usize = 5;

record!(Hang in "hang" by unit: UnitId);

#[derive(Clone, Default)]
pub(crate) struct Hangs(Table<Hang>);

impl Hangs {
    /// Oldest first.
    pub fn of(&self, step: &StepId) -> Vec<&Hang> {
        let id = |serial| UnitId { step: step.clone(), serial };
        let mut hangs: Vec<&Hang> = self.0.range(id(0)..=id(u64::MAX)).collect();
        hangs.sort_by_key(|hang| hang.time);
        hangs
    }

    pub fn add(&mut self, hang: Hang) {
        let earlier = self.of(&hang.unit.step).into_iter().rev().skip(KEPT - 1);
        let old: Vec<UnitId> = earlier.map(|hang| hang.unit.clone()).collect();
        old.iter().for_each(|unit| drop(self.0.delete(unit)));
        self.0.put(hang);
    }

    pub fn forget(&mut self, plan: &PlanName, keep: impl Fn(&StepId) -> bool) {
        let units = self.0.range(UnitId { step: first_step(plan), serial: 0 }..).map(|it| &it.unit);
        let gone = units.take_while(|it| it.step.plan == *plan).filter(|it| !keep(&it.step));
        gone.cloned().collect::<Vec<_>>().iter().for_each(|unit| drop(self.0.delete(unit)));
    }
}

impl Stored for Hangs {
    fn follow(&mut self, key: &str, value: Option<&[u8]>) -> Followed {
        self.0.follow_plain(key, value)
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        self.0.take_writes(writes);
    }
}
