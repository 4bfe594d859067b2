//! The drains under way, and where each router stands on them.

use std::time::Duration;

use usher_model::ids::StepId;

use crate::State;
use crate::decide::has_drained;
use crate::named::named;
use crate::record::{Draining, Life, Router, Unit};

named! {
    /// What a router has confirmed of a drain, from the least to the most.
    pub enum Word {
        Nothing = "unconfirmed",
        /// It sends no new requests, and may have some in flight.
        Withdrawn = "withdrawn",
        /// It sends no new requests, and cannot see those in flight.
        Blind = "blind",
        Drained = "drained",
    }
}

#[derive(Clone, Debug)]
pub struct DrainView<'a> {
    pub unit: &'a Unit,
    pub draining: &'a Draining,
    /// Until its deadline.
    pub remaining: Duration,
    /// Each with what is wrong with it. Those that have confirmed least come first.
    pub routers: Vec<(&'a Router, Word, Option<String>)>,
}

impl State {
    /// Oldest instance first.
    pub fn drains<'a>(&'a self, service: &StepId) -> impl Iterator<Item = &'a Unit> + use<'a> {
        let units = self.units.barriers_of(service).filter_map(|(id, _)| self.units.get(id));
        units.filter(|unit| matches!(unit.life, Life::Draining(_)))
    }

    pub fn drain<'a>(&'a self, unit: &'a Unit) -> Option<DrainView<'a>> {
        let Life::Draining(draining) = &unit.life else { return None };
        let barrier = self.units.barrier(&unit.id)?;
        let words = self.routers.for_unit(unit).map(|(router, contact)| {
            let word = if has_drained(barrier, &router.id, contact) {
                Word::Drained
            } else if !contact.has_followed(router, unit) {
                Word::Nothing
            } else if contact.sound().is_some_and(|link| link.blind) {
                Word::Blind
            } else {
                Word::Withdrawn
            };
            let exception = || contact.exception(router, unit).map(str::to_owned);
            (router, word, contact.trouble().or_else(exception))
        });
        let mut routers: Vec<_> = words.collect();
        routers.sort_by_key(|(_, word, _)| *word);
        Some(DrainView { unit, draining, remaining: barrier.deadline - self.clock.now(), routers })
    }
}
