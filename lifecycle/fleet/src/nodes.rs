//! Nodes' leases, and the guard against mass silence.

use std::collections::BTreeMap;

use usher_model::agent::Status;
use usher_model::ids::{NodeName, UnitId};
use usher_model::spec::Step;
use usher_model::time::Time;

use crate::record::{Cause, Event, EventKind, Node, Presence, Unit};
use crate::timers::Timer;
use crate::{Answer, Caller, Fleet, Rejection, StreamId, Wait};

pub(crate) struct Pulse {
    pub(crate) heard: Time,
    pub(crate) link: Option<AgentLink>,
    /// Its stream to this leader broke. One that has yet to find this leader is under no suspicion.
    pub(crate) dropped: bool,
    /// What it runs that the store does not know.
    pub(crate) strays: BTreeMap<UnitId, Status>,
}

pub(crate) struct AgentLink {
    pub(crate) stream: StreamId,
    pub(crate) sequence: u64,
}

impl Fleet {
    pub(crate) fn resume_nodes(&mut self) {
        for node in self.db.nodes.values().cloned().collect::<Vec<_>>() {
            if node.is_present() {
                self.start_pulse(&node.name, None);
            }
            if let Some(cordon) = node.cordon.as_ref().filter(|_| node.is_draining()) {
                self.timers
                    .set(Timer::NodeDrain(node.name.clone()), self.now.time + cordon.deadline);
            }
            self.mark_node(&node.name);
        }
    }

    pub(crate) fn start_pulse(&mut self, name: &NodeName, link: Option<AgentLink>) {
        let pulse = Pulse { heard: self.now.time, link, dropped: false, strays: BTreeMap::new() };
        self.pulses.insert(name.clone(), pulse);
        self.silent_nodes.remove(name);
        self.expect_pulse(name);
    }

    fn stop_pulse(&mut self, name: &NodeName) {
        if let Some(stream) = self.agent_stream(name) {
            self.close(stream);
        }
        self.pulses.remove(name);
        self.silent_nodes.remove(name);
        self.timers.cancel(&Timer::Node(name.clone()));
    }

    /// Each heartbeat does this, so that no timer wakes the leader of a healthy fleet.
    pub(crate) fn expect_pulse(&mut self, name: &NodeName) {
        self.timers.set(Timer::Node(name.clone()), self.now.time + self.settings.node_ttl / 2);
    }

    /// Other reports move no timer: it looks at `heard` when it fires.
    pub(crate) fn hear_node(&mut self, name: &NodeName) {
        if let Some(pulse) = self.pulses.get_mut(name) {
            pulse.heard = self.now.time;
        }
        if self.silent_nodes.remove(name) {
            self.expect_pulse(name);
            self.mark_reachability(name);
        }
    }

    pub(crate) fn is_mass_silence(&self) -> bool {
        self.silent_nodes.len() > 1 && self.silent_nodes.len() * 2 > self.pulses.len()
    }

    pub(crate) fn check_pulse(&mut self, name: &NodeName) {
        let Some(heard) = self.pulses.get(name).map(|pulse| pulse.heard) else { return };
        let (now, ttl) = (self.now.time, self.settings.node_ttl);
        let silent = now >= heard + ttl / 2;
        let changed = match silent {
            true => self.silent_nodes.insert(name.clone()),
            false => self.silent_nodes.remove(name),
        };
        if changed {
            self.mark_reachability(name);
        }
        if self.is_mass_silence() {
            self.recalled = now;
        }
        // Each `usher exec` is a new node, so killed ones with nothing to lose would pile up.
        let precious = self.db.nodes.get(name).is_some_and(|node| node.guest.is_none())
            || self.units_on(name).any(Unit::is_serving);
        let again = if !silent {
            heard + ttl / 2
        } else if now < heard + ttl {
            heard + ttl
        } else if precious && self.is_mass_silence() {
            self.spared_until = now + ttl;
            now + ttl / 2
        } else if precious && now < self.spared_until {
            self.spared_until
        } else {
            let message = format!("node {name} is lost: it has been silent for {ttl:?}");
            return self.depart(name, Presence::Lost, Event::new(EventKind::NodeLost, message));
        };
        self.timers.set(Timer::Node(name.clone()), again);
    }

    /// Ends a node's lease.
    pub(crate) fn depart(&mut self, name: &NodeName, presence: Presence, event: Event) {
        self.stop_pulse(name);
        self.record(event.of_node(name));
        self.set_presence(name, presence);
        for id in self.unit_ids_on(name) {
            if presence == Presence::Left {
                self.write_off(&id);
            } else {
                self.abandon_task(&id);
                self.publish(&id);
            }
        }
    }

    pub(crate) fn set_presence(&mut self, name: &NodeName, presence: Presence) {
        self.db.nodes.edit(name, |node| node.presence = presence);
        self.node_changed(name);
    }

    pub(crate) fn node_changed(&mut self, name: &NodeName) {
        self.dirty.placement |= self.db.nodes.get(name).is_none_or(|node| node.guest.is_none());
        self.mark_node(name);
        for id in self.unit_ids_on(name) {
            self.mark_unit(&id);
        }
    }

    /// An instance that serves, in a step that waits for nothing, is the same whether its agent can
    /// be heard or not. So a whole fleet can fall silent, or come back, at little cost.
    pub(crate) fn mark_reachability(&mut self, name: &NodeName) {
        self.mark_node(name);
        let at_rest = |unit: &Unit| unit.is_serving() && !self.waits.contains_key(&unit.id.step);
        let stirred = self.units_on(name).filter(|unit| !at_rest(unit));
        for id in stirred.map(|unit| unit.id.clone()).collect::<Vec<_>>() {
            self.mark_unit(&id);
        }
    }

    /// A large fleet can take longer than a TTL to find a new leader, or to return to one that had
    /// stalled. No node expires while others are still arriving, up to a limit.
    pub(crate) fn note_arrival(&mut self, name: &NodeName) {
        const MOST_TTLS: u32 = 6;
        let awaited = |pulse: &Pulse| pulse.link.is_none() && !pulse.dropped;
        if self.silent_nodes.contains(name) || self.pulses.get(name).is_some_and(awaited) {
            let ttl = self.settings.node_ttl;
            let until = (self.now.time + ttl / 5).min(self.recalled + ttl * MOST_TTLS);
            self.spared_until = self.spared_until.max(until);
        }
    }

    pub(crate) fn unit_ids_on(&self, name: &NodeName) -> Vec<UnitId> {
        self.index.units_on.get(name).into_iter().flatten().cloned().collect()
    }

    pub(crate) fn units_on(&self, name: &NodeName) -> impl Iterator<Item = &Unit> {
        self.index.units_on.get(name).into_iter().flatten().filter_map(|id| self.db.units.get(id))
    }

    /// The stream of the node's agent, if it is connected.
    pub fn agent_stream(&self, name: &NodeName) -> Option<StreamId> {
        Some(self.pulses.get(name)?.link.as_ref()?.stream)
    }

    pub(crate) fn is_reachable(&self, name: &NodeName) -> bool {
        self.agent_stream(name).is_some() && !self.silent_nodes.contains(name)
    }

    /// Whether it may be about to be lost.
    pub(crate) fn is_suspect(&self, name: &NodeName) -> bool {
        self.silent_nodes.contains(name) || self.pulses.get(name).is_none_or(|pulse| pulse.dropped)
    }

    /// The wait for a node that cannot act now; `None` if it can.
    pub(crate) fn absence(&self, name: &NodeName) -> Option<Wait> {
        let state = match self.db.nodes.get(name) {
            None => "forgotten",
            Some(node) if !node.is_present() => node.state(),
            Some(_) if self.silent_nodes.contains(name) => "silent",
            Some(_) => return None,
        };
        Some(Wait::Node(name.clone(), state))
    }

    /// The wait for a node that takes no new work; `None` if it does.
    pub(crate) fn closure(&self, name: &NodeName) -> Option<Wait> {
        match self.db.nodes.get(name) {
            Some(node) if node.takes_work() => None,
            node => Some(Wait::Node(name.clone(), node.map_or("forgotten", Node::state))),
        }
    }

    /// The wait for a node whose agent would drop one of this step's keys; `None` if it knows them all.
    pub(crate) fn upgrade(&self, name: &NodeName, spec: &Step) -> Option<Wait> {
        Some(Wait::Upgrade(name.clone(), self.db.nodes.get(name)?.level.lacks(spec)?))
    }

    pub(crate) fn upgrade_for(&self, unit: &Unit) -> Option<Wait> {
        self.upgrade(&unit.node, self.spec_of(unit).filter(|_| unit.is_replica())?)
    }

    pub(crate) fn known_node(&self, name: &NodeName) -> Result<&Node, Rejection> {
        self.db.nodes.get(name).ok_or_else(|| {
            Rejection::NotFound(format!("there is no node {name}; `usher node list` shows them"))
        })
    }

    /// Takes the operator's word that the node is gone for good, with all that was on it.
    pub(crate) fn forget_node(
        &mut self,
        caller: &Caller,
        name: &NodeName,
    ) -> Result<Answer, Rejection> {
        self.known_node(name)?;
        if self.is_reachable(name) {
            return Err(Rejection::Precondition(format!(
                "the agent of node {name} is running; drain the node and stop its agent first"
            )));
        }
        self.stop_pulse(name);
        self.timers.cancel(&Timer::NodeDrain(name.clone()));
        let event = Event::new(EventKind::NodeForgotten, format!("node {name} was forgotten"));
        self.record(event.of_node(name).by(&caller.actor));
        self.node_changed(name);
        for router in self.routers_placed_on(name) {
            self.forget_router(caller, &router)?;
        }
        for id in self.unit_ids_on(name) {
            self.doom(&id, Cause::Replaced);
            self.write_off(&id);
        }
        self.db.nodes.delete(name);
        let holds = |step: &&crate::record::Installed| {
            step.pins.contains(name) || step.copies.contains_key(name)
        };
        for id in self.db.steps.values().filter(holds).map(|s| s.id.clone()).collect::<Vec<_>>() {
            self.db.steps.edit(&id, |step| {
                step.pins.retain(|pin| pin != name);
                step.copies.remove(name);
            });
        }
        Ok(Answer::Done)
    }
}
