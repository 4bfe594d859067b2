//! `usher exec --min-available`: of instances that are told to stop together, the last serve on.

use std::time::Duration;

use usher_model::ids::{StepId, UnitId};
use usher_model::time::Now;

use crate::record::{Cause, Life, Role, Unit};
use crate::tables::unit_ids;
use crate::timers::Timer;
use crate::{Fleet, Wait};

/// An idle instance is gone within milliseconds of its signal. For so long after, another that gets
/// its signal still counts as stopped together with it.
const TOGETHER: Duration = Duration::from_secs(5);

impl Fleet {
    /// How many others should serve before this one drains. None need to if no other is on its way
    /// out or in, since its own successor starts only once it has stopped.
    pub(super) fn relief_for(&self, unit: &Unit, min_available: u32) -> usize {
        let (mut others, mut moving) = (0, false);
        let peers = self.db.units_of(&unit.id.step).filter(|other| {
            matches!(other.role, Role::Instance | Role::Guest(_)) && other.life != Life::Ended
        });
        for other in peers.filter(|other| other.id != unit.id) {
            others += 1;
            moving |= !self.relieves(other) || self.evictions.contains_key(&other.id);
        }
        // One that ended before this one began was its predecessor.
        let departures = self.departures.get(&unit.id.step).into_iter().flatten();
        let recent = |at: &&Now| self.now.time < at.time + TOGETHER && at.wall > unit.created;
        let departed = departures.filter(recent).count();
        if moving || departed > 0 { (min_available as usize).min(others + departed) } else { 0 }
    }

    /// Remembers for a moment that a `usher exec` has ended. One that was killed is found gone only
    /// later, perhaps when its own successor takes its address, and so does not count.
    pub(crate) fn note_departure(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        if unit.is_exec() && self.is_reachable(&unit.node) {
            let now = self.now;
            self.departures.retain(|_, all| {
                all.retain(|at| now.time < at.time + TOGETHER);
                !all.is_empty()
            });
            self.departures.entry(id.step.clone()).or_default().push(now);
        }
    }

    fn relieves(&self, unit: &Unit) -> bool {
        self.works(unit) && self.addition(unit, true).is_none()
    }

    /// Begins the drain of each `usher exec` that has had its signal and need not serve on.
    pub(super) fn evict_guests(&mut self, step: &StepId) -> Vec<Wait> {
        let told = self.evictions.range(unit_ids(step));
        let told = told.filter(|(id, _)| matches!(self.db.units[*id].role, Role::Guest(_)));
        let mut told: Vec<_> = told.map(|(id, eviction)| (id.clone(), *eviction)).collect();
        if told.is_empty() {
            return Vec::new();
        }
        told.sort_by_key(|(_, eviction)| eviction.latest);
        let mut serving = self.db.units_of(step).filter(|unit| self.relieves(unit)).count();
        let mut waits = Vec::new();
        for (id, eviction) in told {
            let unit = &self.db.units[&id];
            let others = serving - usize::from(self.relieves(unit));
            if unit.is_serving() && others < eviction.relief && self.now.time < eviction.latest {
                self.timers.set(Timer::Unit(id.clone()), eviction.latest);
                waits.push(Wait::Relief { unit: id, others: eviction.relief });
            } else {
                serving = others;
                self.begin_drain(&id, Cause::Signal);
            }
        }
        waits
    }
}
