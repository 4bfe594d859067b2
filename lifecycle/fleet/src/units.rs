//! A unit's life, from its assignment until it is forgotten.

use std::net::SocketAddr;

use usher_model::agent::{Ending, Exit, Order, State};
use usher_model::ids::{Edition, NodeName, Revision, RouterId, StepId, UnitId};
use usher_model::spec::Step;
use usher_model::time::WallTime;

use crate::record::{Cause, Chore, Event, EventKind, Go, Life, Past, Role, Unit};
use crate::tables::unit_ids;
use crate::timers::Timer;
use crate::{Fleet, Wait};

const PAST_KEPT: usize = 10;

impl Unit {
    pub(crate) fn new(
        id: UnitId,
        node: NodeName,
        role: Role,
        edition: Edition,
        created: WallTime,
    ) -> Self {
        Self {
            id,
            node,
            role,
            edition,
            life: Life::Pending,
            created,
            owner: None,
            status: None,
            proven: false,
            doomed: None,
            endpoint: None,
            listed: false,
            revision: Revision::default(),
        }
    }

    pub(crate) fn router_id(&self) -> RouterId {
        RouterId::placed(&self.id.step, &self.node)
    }

    pub(crate) fn guest_address(&self) -> Option<(StepId, SocketAddr)> {
        let endpoint = self.endpoint.as_ref().filter(|_| matches!(self.role, Role::Guest(_)))?;
        Some((self.id.step.clone(), endpoint.socket("")?))
    }

    pub(crate) fn is_prepared(&self) -> bool {
        self.state().is_some_and(|state| *state != State::Preparing)
    }
}

impl Fleet {
    pub(crate) fn spec_of<'a>(&'a self, unit: &'a Unit) -> Option<&'a Step> {
        match &unit.role {
            Role::Task(_, spec) => Some(spec),
            Role::Guest(_) => None,
            _ => self.db.template_of(unit).map(|template| &*template.spec),
        }
    }

    pub(crate) fn insert_unit(&mut self, unit: Unit) {
        let id = unit.id.clone();
        self.index.units_on.entry(unit.node.clone()).or_default().insert(id.clone());
        self.db.units.put(unit);
        self.mark_unit(&id);
    }

    pub(crate) fn create_unit(
        &mut self,
        step: &StepId,
        node: &NodeName,
        role: Role,
        edition: Edition,
    ) -> UnitId {
        let id = UnitId { step: step.clone(), serial: self.db.next_serial() };
        self.insert_unit(Unit::new(id.clone(), node.clone(), role, edition, self.now.wall));
        self.assign(&id);
        id
    }

    /// An agent that is too old for it gets it when it says hello after its upgrade.
    pub(crate) fn assign(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        if self.upgrade_for(unit).is_none()
            && let Some(assignment) = self.assignment(unit)
        {
            self.instruct(&unit.node.clone(), Order::Assign(Box::new(assignment)));
        }
    }

    /// Gives a unit another edition, which restarts nothing.
    pub(crate) fn reassign(&mut self, id: &UnitId, edition: Edition) {
        if self.db.units[id].edition != edition {
            self.db.units.edit(id, |unit| unit.edition = edition);
            self.assign(id);
        }
    }

    pub(crate) fn start(&mut self, id: &UnitId) {
        self.db.units.edit(id, |unit| unit.life = Life::Started);
        self.mark_unit(id);
        self.repeat_start(id);
        let unit = &self.db.units[id];
        if unit.is_replica() {
            let message = format!("{id} starts on {}", unit.node);
            self.record(Event::new(EventKind::InstanceStarted, message).of_unit(unit));
        }
    }

    /// Sends the go of a unit that has had it, unless its agent says that it has obeyed.
    pub(crate) fn repeat_start(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        let waiting = matches!(unit.state(), None | Some(State::Preparing | State::Prepared));
        let Some(spec) = self.spec_of(unit).filter(|_| waiting && unit.life == Life::Started)
        else {
            return;
        };
        let token = self.singleton_token(id);
        let singleton = unit.role == Role::Instance && spec.service().is_some_and(|s| s.singleton);
        if singleton && token.is_none() {
            return;
        }
        let (env, trace) = (self.environment(unit, spec), self.trace_of(&id.step));
        self.instruct(&unit.node.clone(), Order::Start { unit: id.clone(), env, token, trace });
    }

    pub(crate) fn doom(&mut self, id: &UnitId, cause: Cause) {
        if self.db.units.get(id).is_some_and(|unit| unit.doomed.is_none()) {
            self.db.units.edit(id, |unit| unit.doomed = Some(cause));
            self.mark_unit(id);
            self.publish(id);
        }
    }

    /// The go to stop. An instance that has been an endpoint comes here only from the barrier.
    pub(crate) fn stop(&mut self, id: &UnitId, go: Go) {
        let unit = &self.db.units[id];
        let node = unit.node.clone();
        let harmless = unit.life == Life::Pending || unit.role == Role::Watch;
        if matches!(unit.life, Life::Stopping(_) | Life::Ended) {
            return;
        } else if harmless && !self.db.is_present(&node) {
            return self.end_unit(id);
        }
        self.db.units.edit(id, |unit| unit.life = Life::Stopping(go));
        self.clear_deadlines(id);
        self.instruct(&node, Order::Stop { unit: id.clone(), trace: go.trace });
        self.mark_unit(id);
        self.publish(id);
    }

    pub(crate) fn clear_deadlines(&mut self, id: &UnitId) {
        self.barriers.remove(id);
        self.evictions.remove(id);
        self.timers.cancel(&Timer::Unit(id.clone()));
        self.timers.cancel(&Timer::Singleton(id.clone()));
    }

    /// A task on a lost node may or may not have done its work. It is stopped if the node returns.
    pub(crate) fn abandon_task(&mut self, id: &UnitId) {
        if self.db.units[id].is_task() && self.db.units[id].life != Life::Ended {
            self.end_attempt(
                id,
                false,
                Some(Ending { exit: Exit::Unknown, output: String::new() }),
            );
            self.stop(id, Go::default());
        }
    }

    /// Ends a unit whose agent will never report its end. A lease that it holds is left to expire.
    pub(crate) fn write_off(&mut self, id: &UnitId) {
        self.abandon_task(id);
        self.end_unit(id);
    }

    pub(crate) fn end_unit(&mut self, id: &UnitId) {
        match self.db.units[id].life {
            Life::Ended => return,
            Life::Draining(_) => {
                self.record_forced(id, "it was gone before its drain had ended", self.now.wall)
            }
            _ => {}
        }
        self.db.units.edit(id, |unit| unit.life = Life::Ended);
        self.clear_deadlines(id);
        self.note_departure(id);
        self.index.ended.insert(id.clone());
        self.mark_unit(id);
        self.publish(id);
        let unit = self.db.units[id].clone();
        if unit.role == Role::Router {
            self.drop_remnant(id);
            self.router_process_ended(&unit.router_id());
        }
        let logged = unit.status.is_some_and(|status| status.last_exit.is_some());
        if logged
            && !matches!(unit.role, Role::Guest(_) | Role::Watch | Role::Task(Chore::Diagnose, _))
        {
            let mut units =
                self.db.pasts.get(&id.step).map(|p| p.units.clone()).unwrap_or_default();
            units.push((unit.id, unit.node));
            units.drain(..units.len().saturating_sub(PAST_KEPT));
            self.db.pasts.put(Past { step: id.step.clone(), units });
        }
    }

    /// An ended unit's ports are free for another only once no router can send to them.
    pub(crate) fn forget_ended(&mut self, step: &StepId) {
        for id in self.index.ended.range(unit_ids(step)).cloned().collect::<Vec<_>>() {
            let unit = &self.db.units[&id];
            if self.routers_behind(unit).next().is_some() {
                continue;
            }
            let node = unit.node.clone();
            if let Some(address) = unit.guest_address()
                && self.index.guests.get(&address) == Some(&id)
            {
                self.index.guests.remove(&address);
            }
            self.index.ended.remove(&id);
            self.db.units.delete(&id);
            if let Some(units) = self.index.units_on.get_mut(&node)
                && units.remove(&id)
                && units.is_empty()
            {
                self.index.units_on.remove(&node);
            }
            self.mark_node(&node);
            if self.pulses.get(&node).is_some_and(|pulse| !pulse.strays.contains_key(&id)) {
                self.instruct(&node, Order::Forget { unit: id });
            }
        }
    }

    /// The wait for a unit to end.
    pub(crate) fn end_of(&self, unit: &Unit) -> Wait {
        let (id, node) = (unit.id.clone(), unit.node.clone());
        self.absence(&unit.node).unwrap_or_else(|| match &unit.status {
            _ if !unit.is_task() || !unit.is_wanted() => Wait::Stop { unit: id, node },
            Some(status) => Wait::Task { unit: id, node, note: status.note.clone() },
            None => Wait::Task { unit: id, node, note: String::new() },
        })
    }
}
