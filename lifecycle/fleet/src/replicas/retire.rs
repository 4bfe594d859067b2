//! Stopping a plan's router, and what then becomes of its balancer and its record.

use usher_model::agent::State;
use usher_model::ids::{RouterId, StepId, UnitId};
use usher_model::route::Update;

use super::survey::Survey;
use crate::barrier::Barrier;
use crate::record::{Cause, EventKind, Go, Life, Router, Unit};
use crate::timers::Timer;
use crate::{Fleet, RouterStep, Wait};

impl Fleet {
    pub(super) fn dismiss_router(&mut self, survey: &Survey, id: &UnitId, cause: Cause) {
        let unit = &self.db.units[id];
        if !self.must_retire(survey, unit, cause) {
            return self.stop(id, Go { forced: false, trace: self.trace_of(&id.step) });
        }
        let (router, deadline) = (unit.router_id(), self.now.time + self.drain_of(unit).deadline);
        self.db.units.edit(id, |unit| unit.life = Life::Retiring(cause));
        self.barriers.insert(id.clone(), Barrier::until(deadline));
        self.tell_router(&router, Update::Retire);
        self.mark_unit(id);
    }

    /// A router empties its balancer first, unless a successor takes that balancer over as it is.
    fn must_retire(&self, survey: &Survey, unit: &Unit, cause: Cause) -> bool {
        let (Some(old), Some(new)) =
            (self.spec_of(unit).and_then(|s| s.router()), survey.spec.router())
        else {
            return false;
        };
        let same = old.balancer.is_same(&new.balancer)
            && (&old.service, &old.port) == (&new.service, &new.port);
        let succeeded = survey
            .keepers
            .iter()
            .any(|id| same && (old.balancer.is_shared() || self.db.units[id].node == unit.node));
        unit.life == Life::Started
            && self.db.routers.contains_key(&unit.router_id())
            && self.speaks_for_router(unit)
            && !matches!(cause, Cause::Signal | Cause::Unready)
            && !succeeded
    }

    /// There is no way back from `Retire`. If the router is silent, whoever asked is told so, and the
    /// router is stopped whenever it does confirm.
    pub(crate) fn tend_retirement(&mut self, id: &UnitId, cause: Cause) -> Vec<Wait> {
        let unit = &self.db.units[id];
        let (router, go) = (unit.router_id(), Go { forced: false, trace: self.trace_of(&id.step) });
        let deadline = self.barriers[id].deadline;
        let overdue = self.now.time >= deadline;
        let built_in = self.db.routers.get(&router).is_some_and(|router| router.kind == "http");
        let down = !matches!(unit.state(), Some(State::Running | State::Ready));
        let Some(contact) = self.contacts.get(&router).filter(|_| !(built_in && down)) else {
            self.stop(id, go);
            return Vec::new();
        };
        let what = if overdue && contact.link.is_some() && !contact.is_out() {
            "still had requests in flight at its deadline"
        } else if self.is_forced(unit) && (overdue || contact.is_out()) {
            "is silent, and --force passed over it"
        } else if unit.doomed.is_some() && !self.db.is_present(&unit.node) {
            return Vec::new();
        } else {
            let wait = self.router_wait(&router, id, RouterStep::Retire);
            if !overdue {
                self.timers.set(Timer::Unit(id.clone()), deadline);
            } else if contact.is_out() {
                self.blame(id, cause, format!("its deadline passed while it waited for {wait}"));
            }
            return vec![wait];
        };
        self.drop_router(&router, EventKind::RouterForgotten, what, None);
        self.stop(id, go);
        Vec::new()
    }

    /// Routers of one shared balancer stand in for each other.
    pub(super) fn drop_superseded_routers(&mut self, step: &StepId) {
        let shared = |unit: &&Unit| {
            let router = self.spec_of(unit).and_then(|spec| spec.router());
            self.is_live_router(unit) && router.is_some_and(|router| router.balancer.is_shared())
        };
        let successor = self.db.own_units(step).find(shared);
        let Some(successor) =
            successor.and_then(|unit| self.db.routers.get(&unit.router_id())).cloned()
        else {
            return;
        };
        for id in self.routers_placed_by(step) {
            let Router { service, port, kind, .. } = &self.db.routers[&id];
            let same =
                (service, port, kind) == (&successor.service, &successor.port, &successor.kind);
            if same && !self.db.own_units(step).any(|unit| unit.router_id() == id) {
                self.drop_router(&id, EventKind::RouterUnregistered, "has a successor", None);
                // To its last moment it may have put back what the successor had taken out.
                self.disconnect_router(&successor.id);
            }
        }
    }

    /// The wait for the router that will take over this one's shared balancer, if there is to be one.
    pub(crate) fn succession_wait(&self, id: &RouterId) -> Option<Wait> {
        let (step, _) = id.placement()?;
        let installed = self.db.steps.get(&step).filter(|installed| !installed.leaving)?;
        installed.target()?.1.spec.router().filter(|router| router.balancer.is_shared())?;
        Some(self.waits.get(&step)?.first()?.clone().of(&step))
    }

    /// These routers are on record with no process left that could empty their balancers.
    pub(crate) fn drop_idle_routers(
        &mut self,
        ids: Vec<RouterId>,
        force: bool,
    ) -> Result<Vec<Wait>, String> {
        let mut waits = Vec::new();
        for id in ids {
            if let Some(wait) = self.succession_wait(&id) {
                waits.push(wait);
            } else if force {
                let what = "is not running, and --force passed over it";
                self.drop_router(&id, EventKind::RouterForgotten, what, None);
            } else {
                return Err(format!(
                    "router {id} is not running, and its balancer may still hold endpoints; empty it \
                     and run `usher router forget {id}`, or use --force"
                ));
            }
        }
        Ok(waits)
    }
}
