//! Which victims may begin to drain now.

use std::collections::BTreeSet;

use usher_model::ids::UnitId;

use super::survey::Survey;
use crate::record::{Cause, Life, Role, Unit};
use crate::{Fleet, RouterStep, Wait};

impl Fleet {
    pub(super) fn evict(&mut self, survey: &Survey, floor: usize) -> Vec<Wait> {
        if survey.victims.is_empty() {
            return Vec::new();
        }
        let keepers = || survey.keepers.iter().map(|id| &self.db.units[id]);
        let pending = || keepers().filter(|unit| unit.life == Life::Pending);
        let unprepared = pending().any(|unit| !unit.is_prepared());
        let coming = keepers().any(|unit| !self.is_available(unit));
        let in_the_way = pending().flat_map(|unit| self.in_the_way(survey, unit));
        let blocking: BTreeSet<UnitId> =
            in_the_way.filter(|unit| unit.is_wanted()).map(|unit| unit.id.clone()).collect();
        let shared = survey.spec.router().is_some_and(|router| router.balancer.is_shared());
        let mut available = self.db.own_units(&survey.id).filter(|u| self.is_available(u)).count();

        let mut victims = survey.victims.clone();
        victims.sort_by_cached_key(|(id, _)| {
            let unit = &self.db.units[id];
            (self.would_count(unit), self.held_down(unit).is_none(), !blocking.contains(id))
        });
        let mut waits = Vec::new();
        for (id, cause) in victims {
            let unit = &self.db.units[&id];
            let left = available - usize::from(self.is_available(unit));
            let running = unit.life == Life::Started;
            if cause != Cause::Signal && self.awaits_successor(survey, unit) {
                continue;
            } else if running && cause == Cause::Signal {
                // Its agent says when, and it waits for a replacement only as long as that helps.
                let Some(eviction) = self.evictions.get(&id) else {
                    waits.push(self.end_of(unit));
                    continue;
                };
                if unit.is_serving() && left < floor && coming && self.now.time < eviction.latest {
                    waits.push(Wait::Budget { available, floor });
                    continue;
                }
            } else if running && cause.is_budgeted() {
                let unplaced = !survey.vacancies.is_empty() && (cause == Cause::Rollout || shared);
                if cause != Cause::ScaleDown && (unprepared || unplaced) {
                    continue;
                } else if cause == Cause::NodeDrain
                    && let Some(wait) = self.dependents_on_node(unit)
                {
                    self.index.blocked.insert(survey.id.clone());
                    waits.push(wait);
                    continue;
                }
                // The room in the budget goes first to those whose place a new replica waits for.
                let can_wait =
                    cause == Cause::Rollout && !blocking.is_empty() && !blocking.contains(&id);
                if self.would_count(unit) && (left < floor || can_wait) {
                    waits.push(Wait::Budget { available, floor });
                    waits.extend(survey.edition.is_none().then_some(Wait::Install));
                    continue;
                }
            }
            if let Some(wait) = self.hopeless(unit, cause) {
                waits.push(wait);
                continue;
            }
            available = left;
            match unit.role {
                Role::Router => self.dismiss_router(survey, &id, cause),
                _ => self.begin_drain(&id, cause),
            }
        }
        waits
    }

    /// A drain that nobody asked for, and that a silent router would only cancel, is not begun.
    fn hopeless(&self, unit: &Unit, cause: Cause) -> Option<Wait> {
        let asked = matches!(cause, Cause::Signal | Cause::NodeDrain)
            || self.active_action(&unit.id.step).is_some_and(|action| action.phase.halts());
        let (router, _) = self.routers_for(unit).find(|(_, contact)| !asked && contact.is_out())?;
        Some(self.router_wait(&router.id, &unit.id, RouterStep::Withdraw))
    }

    /// A node is drained as it would be shut down: dependents first, and routers last.
    fn dependents_on_node(&self, unit: &Unit) -> Option<Wait> {
        let rank = |unit: &Unit| self.db.template_of(unit).map_or(0, |template| template.rank);
        let first = |other: &&Unit| match (&unit.role, &other.role) {
            (Role::Router, role) => *role == Role::Instance,
            _ if other.id.step.plan != unit.id.step.plan || other.id.step == unit.id.step => false,
            (_, Role::Instance) => rank(other) > rank(unit),
            _ => other.is_task(),
        };
        let others = self.units_on(&unit.node).filter(|other| other.may_run()).filter(first);
        let others: Vec<UnitId> = others.map(|other| other.id.clone()).collect();
        (!others.is_empty()).then_some(Wait::Users(others))
    }
}
