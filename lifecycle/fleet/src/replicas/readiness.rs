//! The degrees of "ready": by its agent, in the set, and added by the routers.

use usher_model::agent::State;
use usher_model::ids::{RouterId, StepId};

use super::survey::is_singleton;
use crate::record::{Life, Presence, Role, Unit};
use crate::{Fleet, RouterStep, Wait};

impl Unit {
    /// Why it is not ready, in its agent's words.
    pub(crate) fn complaint(&self) -> String {
        let Some(status) = &self.status else { return String::new() };
        match (&status.state, status.last_exit.as_ref().map(|ending| &ending.exit)) {
            (State::Preparing, Some(exit)) if status.failures > 0 => {
                format!("its prepare command {exit}")
            }
            (State::Restarting, Some(exit)) => format!("it {exit}"),
            (State::Exited, Some(exit)) => {
                format!("it {exit}, and only `usher restart` starts it again")
            }
            (State::Running, Some(exit)) if status.failures > 0 => format!("last time it {exit}"),
            _ => status.note.clone(),
        }
    }
}

impl Fleet {
    pub(crate) fn is_live_router(&self, unit: &Unit) -> bool {
        unit.role == Role::Router
            && unit.life == Life::Started
            && matches!(unit.state(), Some(State::Running | State::Ready))
            && self.speaks_for_router(unit)
            && self.contacts.get(&unit.router_id()).is_some_and(|contact| contact.is_live())
    }

    /// Whether a replica does its job. A router that is only reconnecting still does.
    pub(crate) fn works(&self, unit: &Unit) -> bool {
        let routing = || {
            unit.life == Life::Started
                && unit.proven
                && self.speaks_for_router(unit)
                && matches!(unit.state(), Some(State::Running | State::Ready))
                && self.contacts.get(&unit.router_id()).is_some_and(|contact| !contact.is_out())
        };
        self.db.is_present(&unit.node)
            && if unit.role == Role::Router { routing() } else { unit.is_serving() }
    }

    /// The wait for a router whose balancer has this serving instance, and sends it no requests.
    pub(crate) fn held_down(&self, unit: &Unit) -> Option<Wait> {
        let mut routers = self.routers_for(unit).filter(|_| unit.is_serving());
        let (router, _) = routers.find(|(router, it)| it.exception(router, unit).is_some())?;
        Some(self.router_wait(&router.id, &unit.id, RouterStep::Add))
    }

    /// Whether it works, and no balancer keeps requests from it.
    pub(crate) fn gets_requests(&self, unit: &Unit) -> bool {
        self.works(unit) && self.held_down(unit).is_none()
    }

    /// Whether it would add to the budget if it were in service.
    pub(crate) fn would_count(&self, unit: &Unit) -> bool {
        let up = self.db.nodes.get(&unit.node).is_some_and(|node| node.presence == Presence::Up);
        let ready = match unit.role {
            Role::Router => self.is_live_router(unit),
            _ => unit.role == Role::Instance && unit.is_ready(),
        };
        up && ready && unit.doomed.is_none()
    }

    /// The instances of a plan's service that are in the set, and not about to leave it.
    pub(crate) fn serving(&self, step: &StepId) -> impl Iterator<Item = &Unit> {
        self.db.own_units(step).filter(|unit| unit.is_serving() && self.would_count(unit))
    }

    /// The wait for a router that has yet to add a serving instance.
    pub(crate) fn addition(&self, unit: &Unit, ignore_silent: bool) -> Option<Wait> {
        let mut behind = self.routers_behind(unit);
        let (router, _) = behind.find(|(_, contact)| !(ignore_silent && contact.is_out()))?;
        Some(self.router_wait(&router.id, &unit.id, RouterStep::Add))
    }

    /// [`Self::addition`], as the budget sees it. A run may be the cure for instances that a balancer
    /// holds down, so those from before it count all the same. They are the first to be drained.
    pub(crate) fn addition_for_budget(&self, unit: &Unit, ignore_silent: bool) -> Option<Wait> {
        let rolling = self.db.steps.get(&unit.id.step).and_then(|installed| installed.rolling);
        let old = rolling.is_some_and(|rolling| unit.id.serial <= rolling.since);
        let (router, _) = self.routers_behind(unit).find(|(_, contact)| {
            let excused = (ignore_silent && contact.is_out()) || (old && contact.has_seen(unit));
            !excused
        })?;
        Some(self.router_wait(&router.id, &unit.id, RouterStep::Add))
    }

    /// Enough to let another's drain begin. A silent router is passed over here, so that the drain
    /// names it at its deadline; before the go, none is.
    pub(super) fn is_available(&self, unit: &Unit) -> bool {
        self.would_count(unit)
            && (unit.role == Role::Router
                || (unit.is_serving() && self.addition_for_budget(unit, true).is_none()))
    }

    /// The wait for a serving instance to which this router's balancer sends no requests.
    fn first_held_down(&self, id: &RouterId) -> Option<Wait> {
        let (router, contact) = (self.db.routers.get(id)?, self.contacts.get(id)?);
        let held = |unit: &&Unit| unit.is_serving() && contact.exception(router, unit).is_some();
        let unit = self.db.units_of(&router.service).find(held)?;
        Some(self.router_wait(id, &unit.id, RouterStep::Add))
    }

    /// `None` once a wanted replica is all that it should be.
    pub(crate) fn readiness_wait(&self, unit: &Unit) -> Option<Wait> {
        let standby = unit.life == Life::Pending
            && self.spec_of(unit).is_some_and(is_singleton)
            && self
                .db
                .leases
                .contains_key(&usher_model::ids::LeaseName::of_singleton(&unit.id.step));
        let current = unit.status.as_ref().is_some_and(|status| status.edition == unit.edition);
        let wait = if let Some(wait) = self.upgrade_for(unit) {
            wait
        } else if !unit.is_prepared() {
            Wait::Prepare { unit: unit.id.clone(), node: unit.node.clone(), note: unit.complaint() }
        } else if standby {
            return None;
        } else if current && self.is_live_router(unit) {
            return self.first_held_down(&unit.router_id());
        } else if unit.role == Role::Router
            && current
            && self.contacts.contains_key(&unit.router_id())
            && matches!(unit.state(), Some(State::Running | State::Ready))
        {
            self.router_wait(&unit.router_id(), &unit.id, RouterStep::Start)
        } else if unit.role == Role::Router || !unit.is_ready() || !current {
            Wait::Ready { unit: unit.id.clone(), node: unit.node.clone(), note: unit.complaint() }
        } else {
            return self.addition(unit, true).filter(|_| unit.is_serving());
        };
        Some(self.absence(&unit.node).unwrap_or(wait))
    }
}
