//! The leader's state, and the loop that brings it to rest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use usher_model::ids::{ClusterId, Epoch, LeaseName, NodeName, PlanName, RouterId, StepId, UnitId};
use usher_model::time::{Now, Time};

use crate::barrier::{Barrier, Eviction};
use crate::leases::Waiter;
use crate::nodes::Pulse;
use crate::record::{ActionId, Event, Life, Unit};
use crate::routers::Contact;
use crate::run::Schedule;
use crate::table::Lookup;
use crate::tables::{LoadError, Tables};
use crate::timers::{Timer, Timers};
use crate::{
    Answer, Batch, Caller, Effect, Input, Rejection, Request, RequestId, Settings, StreamId, Wait,
};

const EVENTS_KEPT: usize = 10_000;

/// A timer this late means that the leader itself was paused, and its peers had no chance to be heard.
const STALL: Duration = Duration::from_secs(2);

pub struct Fleet {
    pub(crate) settings: Settings,
    pub(crate) epoch: Epoch,
    pub(crate) cluster: ClusterId,
    pub(crate) now: Now,
    pub(crate) db: Tables,
    pub(crate) index: Index,
    pub(crate) timers: Timers,
    pub(crate) dirty: Dirty,
    pub(crate) effects: Vec<Effect>,
    pub(crate) streams: Lookup<StreamId, Peer>,
    /// One for each node whose lease is running.
    pub(crate) pulses: Lookup<NodeName, Pulse>,
    /// Those not heard from for half a TTL.
    pub(crate) silent_nodes: BTreeSet<NodeName>,
    /// No node expires before this, as most were silent a moment ago, or some are still arriving.
    pub(crate) spared_until: Time,
    /// When all nodes last had to find the leader: it took over or stalled, or most were silent.
    pub(crate) recalled: Time,
    /// One for each router on record.
    pub(crate) contacts: BTreeMap<RouterId, Contact>,
    /// One for each unit that is draining or retiring.
    pub(crate) barriers: BTreeMap<UnitId, Barrier>,
    pub(crate) evictions: BTreeMap<UnitId, Eviction>,
    /// When instances under `usher exec` last ended.
    pub(crate) departures: BTreeMap<StepId, Vec<Now>>,
    /// One for each run under way.
    pub(crate) schedules: BTreeMap<PlanName, Schedule>,
    pub(crate) waiters: BTreeMap<LeaseName, VecDeque<Waiter>>,
    /// What keeps each step from being as it should be.
    pub(crate) waits: BTreeMap<StepId, Vec<Wait>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Peer {
    Agent(NodeName),
    Router(RouterId),
}

/// Ways into the tables that spare a search.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) units_on: Lookup<NodeName, BTreeSet<UnitId>>,
    pub(crate) routers_of: BTreeMap<StepId, BTreeSet<RouterId>>,
    /// Units kept until the routers have let go of them.
    pub(crate) ended: BTreeSet<UnitId>,
    /// Endpoints on lost nodes, kept because they are their service's last.
    pub(crate) retained: BTreeSet<UnitId>,
    /// The guest that last served at each address.
    pub(crate) guests: BTreeMap<(StepId, SocketAddr), UnitId>,
    /// The units that hold a lease.
    pub(crate) singletons: BTreeSet<UnitId>,
    /// Steps that wait for the units of other steps.
    pub(crate) blocked: BTreeSet<StepId>,
}

/// What the next flush must look at.
#[derive(Default)]
pub(crate) struct Dirty {
    /// The nodes that take work have changed.
    pub(crate) placement: bool,
    /// Any action under way may be able to go on.
    pub(crate) all_actions: bool,
    /// How many actions have started in this flush.
    pub(crate) started: usize,
    pub(crate) steps: BTreeSet<StepId>,
    pub(crate) actions: BTreeSet<ActionId>,
    pub(crate) runs: BTreeSet<PlanName>,
    pub(crate) nodes: BTreeSet<NodeName>,
    pub(crate) endpoints: BTreeSet<UnitId>,
    pub(crate) snapshots: BTreeSet<RouterId>,
    pub(crate) changed_plans: BTreeSet<PlanName>,
    pub(crate) changed_nodes: BTreeSet<NodeName>,
}

impl Fleet {
    /// Takes over from what the last leader stored. Flush it before anything else.
    pub fn load(
        settings: Settings,
        epoch: Epoch,
        cluster: ClusterId,
        records: impl IntoIterator<Item = (String, Vec<u8>)>,
        now: Now,
    ) -> Result<Self, LoadError> {
        let mut fleet = Self {
            settings,
            epoch,
            cluster,
            now,
            db: Tables::load(records)?,
            index: Index::default(),
            timers: Timers::default(),
            dirty: Dirty { all_actions: true, ..Dirty::default() },
            effects: Vec::new(),
            streams: Lookup::default(),
            pulses: Lookup::default(),
            silent_nodes: BTreeSet::new(),
            spared_until: now.time,
            recalled: now.time,
            contacts: BTreeMap::new(),
            barriers: BTreeMap::new(),
            evictions: BTreeMap::new(),
            departures: BTreeMap::new(),
            schedules: BTreeMap::new(),
            waiters: BTreeMap::new(),
            waits: BTreeMap::new(),
        };
        fleet.dirty.steps.extend(fleet.db.steps.keys().cloned());
        fleet.resume_nodes();
        fleet.resume_routers();
        fleet.resume_units();
        fleet.resume_leases();
        fleet.resume_runs();
        Ok(fleet)
    }

    fn resume_units(&mut self) {
        let mut last_step = None;
        for unit @ Unit { id, .. } in self.db.units.values() {
            self.index.units_on.entry(unit.node.clone()).or_default().insert(id.clone());
            if last_step.replace(&id.step) != Some(&id.step) {
                self.dirty.steps.insert(id.step.clone());
            }
            self.index.guests.extend(unit.guest_address().map(|address| (address, id.clone())));
            if unit.life == Life::Ended {
                self.index.ended.insert(id.clone());
            } else if unit.is_serving() && !self.db.is_present(&unit.node) {
                self.index.retained.insert(id.clone());
            } else if matches!(unit.life, Life::Draining(_) | Life::Retiring(_)) {
                let barrier = Barrier::until(self.now.time + self.drain_of(unit).deadline);
                self.barriers.insert(id.clone(), barrier);
            }
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.now = now;
        match input {
            Input::AgentHello(stream, hello) => self.agent_hello(stream, hello),
            Input::AgentReport(stream, report) => self.agent_report(stream, report),
            Input::RouterHello(stream, hello) => self.router_hello(stream, hello),
            Input::RouterConfirmation(stream, what) => self.router_confirmation(stream, what),
            Input::Closed(stream) => self.detach(stream),
            Input::Request(id, caller, request) => {
                if let Some(answer) = self.request(id, &caller, request).transpose() {
                    self.effects.push(Effect::Reply(id, answer));
                }
            }
            Input::Abandon(id) => self.abandon(id),
        }
    }

    /// `None` if the answer comes later.
    fn request(
        &mut self,
        id: RequestId,
        caller: &Caller,
        request: Request,
    ) -> Result<Option<Answer>, Rejection> {
        Ok(Some(match request {
            Request::Run(intent, options) => self.request_run(caller, intent, options)?,
            Request::Cancel(plan) => self.cancel_run(caller, &plan)?,
            Request::DrainNode { node, force, deadline } => {
                self.drain_node(caller, &node, force, deadline)?
            }
            Request::ResumeNode(node) => self.resume_node(caller, &node)?,
            Request::ForgetNode(node) => self.forget_node(caller, &node)?,
            Request::ForgetRouter(router) => self.forget_router(caller, &router)?,
            Request::Acquire { name, holder, claim, ttl, wait } => {
                let waiter =
                    Waiter { request: id, holder, claim, ttl, actor: caller.actor.clone() };
                return self.acquire(name, waiter, wait);
            }
            Request::Renew(name, token, claim) => self.renew(name, token, claim)?,
            Request::Release(name, token, claim) => self.release(&name, token, claim)?,
        }))
    }

    /// When to flush again, if no input comes first.
    pub fn next_timer(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Fires the timers that are due, decides all that can be decided, and hands over the result.
    pub fn flush(&mut self, now: Now) -> Batch {
        self.now = now;
        if self.timers.next().is_some_and(|due| now.time - due > STALL) {
            self.recalled = now.time;
            self.pulses.values_mut().for_each(|pulse| pulse.heard = now.time);
            self.contacts.values_mut().for_each(|contact| contact.heard = now.time);
        }
        self.settle();
        while let Some(timer) = self.timers.pop(now.time) {
            // Thousands of nodes can fall silent at once, and each would stir all its steps.
            let of_node = matches!(timer, Timer::Node(_));
            self.fire(timer);
            if !(of_node && matches!(self.timers.peek(now.time), Some(Timer::Node(_)))) {
                self.settle();
            }
        }
        // A router's first message is its snapshot, so these go before all else.
        let mut effects = self.flush_endpoints();
        effects.append(&mut self.effects);
        let dirty = std::mem::take(&mut self.dirty);
        effects.extend(dirty.changed_plans.into_iter().map(Effect::PlanChanged));
        effects.extend(dirty.changed_nodes.into_iter().map(Effect::NodeChanged));
        Batch { writes: self.db.flush(), effects }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Node(node) => self.check_pulse(&node),
            Timer::Router(router) => self.check_contact(&router),
            Timer::Lease(name) => self.expire_lease(&name),
            Timer::NodeDrain(node) => self.node_drain_overdue(&node),
            Timer::Singleton(unit) => self.singleton_overdue(&unit),
            Timer::Unit(UnitId { step, .. }) | Timer::Recreate(step, _) | Timer::Restore(step) => {
                self.mark_step(&step)
            }
            Timer::Turn(action) => self.resume_turn(action),
            Timer::Deadline(action) => self.action_overdue(&action),
            Timer::Retry(action, _) => drop(self.dirty.actions.insert(action)),
            Timer::Halt(plan) => drop(self.dirty.runs.insert(plan)),
        }
    }

    /// Steps come before the actions and nodes that read what those wait for. Each marks another only
    /// when it changes something, so this ends.
    fn settle(&mut self) {
        loop {
            if std::mem::take(&mut self.dirty.placement) {
                let steps = self.db.steps.values().filter(|step| self.minds_other_nodes(step));
                let steps: Vec<StepId> = steps.map(|step| step.id.clone()).collect();
                self.dirty.steps.extend(steps);
                self.dirty.all_actions = true;
            }
            if std::mem::take(&mut self.dirty.all_actions) {
                self.dirty.actions.extend(self.schedules.values().flat_map(Schedule::active));
            }
            if let Some(step) = self.dirty.steps.pop_first() {
                self.tend_step(&step);
            } else if let Some(action) = self.dirty.actions.pop_first() {
                self.tend_action(&action);
            } else if let Some(plan) = self.dirty.runs.pop_first() {
                self.tend_run(&plan);
            } else if let Some(node) = self.dirty.nodes.pop_first() {
                self.tend_node(&node);
            } else {
                return;
            }
        }
    }

    fn tend_step(&mut self, id: &StepId) {
        self.index.blocked.remove(id);
        self.review_retained(id);
        let template = self.db.steps.get(id).and_then(|installed| installed.template());
        let (mut waits, floor) = match template.map(|t| t.spec.resource().is_some()) {
            Some(true) => (self.tend_resource(id), 0),
            Some(false) => self.tend_replicas(id),
            None => (Vec::new(), 0),
        };
        // What a drain waits for is the most telling, so it comes first.
        waits.splice(..0, self.tend_barriers(id, floor));
        self.forget_ended(id);
        self.drop_unused_templates(id);
        if waits.is_empty() {
            self.waits.remove(id);
        } else {
            self.waits.insert(id.clone(), waits);
        }
        self.dirty.actions.extend(self.active_action(id));
        self.dirty.changed_plans.insert(id.plan.clone());
    }

    pub(crate) fn mark_step(&mut self, id: &StepId) {
        self.dirty.steps.insert(id.clone());
    }

    pub(crate) fn mark_node(&mut self, name: &NodeName) {
        self.dirty.nodes.insert(name.clone());
    }

    /// Marks all that may depend on a unit.
    pub(crate) fn mark_unit(&mut self, id: &UnitId) {
        self.mark_step(&id.step);
        self.dirty.steps.extend(self.index.blocked.iter().cloned());
        if let Some(unit) = self.db.units.get(id) {
            self.dirty.nodes.insert(unit.node.clone());
        }
        if let Some(schedule) = self.schedules.get(&id.step.plan)
            && schedule.watches_all_units()
        {
            self.dirty.actions.extend(schedule.active());
            self.dirty.runs.insert(id.step.plan.clone());
        }
    }

    /// Ends a stream from this side.
    pub(crate) fn close(&mut self, stream: StreamId) {
        self.effects.push(Effect::Close(stream));
        self.detach(stream);
    }

    fn detach(&mut self, stream: StreamId) {
        match self.streams.remove(&stream) {
            Some(Peer::Agent(node)) => self.agent_detached(&node),
            Some(Peer::Router(router)) => self.router_detached(&router),
            None => {}
        }
    }

    /// An event about a plan is put down to the run under way, if any.
    pub(crate) fn record(&mut self, mut event: Event) {
        self.db.counters.event += 1;
        event.id = self.db.counters.event;
        event.time = self.now.wall;
        if let Some(plan) = &event.plan {
            self.dirty.changed_plans.insert(plan.clone());
            if let Some(run) = self.active_run(plan) {
                event.run = event.run.or(Some(run.id.number));
                event.trace = event.trace.or(run.trace);
            }
        }
        self.effects.push(Effect::Event(Box::new(event.clone())));
        self.db.events.put(event);
        while self.db.events.len() > EVENTS_KEPT
            && let Some(oldest) = self.db.events.first_key().copied()
        {
            self.db.events.delete(&oldest);
        }
    }
}
