//! Agents' streams: who is let in, and how the two sides agree again after a break.

use std::collections::BTreeSet;

use usher_model::agent::{Hello, Instruction, Order, Refusal, Report, State, Status};
use usher_model::ids::{NodeName, UnitId};

use crate::fleet::Peer;
use crate::nodes::AgentLink;
use crate::record::{Event, EventKind, Life, Node, Presence, Role};
use crate::{Effect, Fleet, StreamId};

impl Fleet {
    /// Does nothing if the agent is not connected: its next hello makes up for that.
    pub(crate) fn instruct(&mut self, node: &NodeName, order: Order) {
        if let Some(link) = self.pulses.get_mut(node).and_then(|pulse| pulse.link.as_mut()) {
            link.sequence += 1;
            let instruction = Instruction { epoch: self.epoch, sequence: link.sequence, order };
            self.effects.push(Effect::ToAgent(link.stream, instruction));
        }
    }

    fn refusal(&self, hello: &Hello) -> Option<Refusal> {
        if hello.cluster.as_ref().is_some_and(|cluster| *cluster != self.cluster) {
            return Some(Refusal::OtherCluster(self.cluster.clone()));
        }
        let known = self.db.nodes.get(&hello.node)?;
        let reachable = self.is_reachable(&hello.node);
        if known.guest.is_none() && hello.guest.is_some() {
            Some(Refusal::Invalid(format!("{} is the name of an agent's node", hello.node)))
        } else if known.journal != hello.journal && known.is_present() {
            Some(if reachable { Refusal::NameTaken } else { Refusal::NameHeld })
        } else {
            // A copied disk has the same journal.
            (reachable && known.address != hello.address).then_some(Refusal::NameHeld)
        }
    }

    pub(crate) fn agent_hello(&mut self, stream: StreamId, hello: Hello) {
        if let Some(refusal) = self.refusal(&hello) {
            let order = Order::Refused(refusal);
            let instruction = Instruction { epoch: self.epoch, sequence: 1, order };
            self.effects.push(Effect::ToAgent(stream, instruction));
            return self.close(stream);
        }
        let name = hello.node.clone();
        self.note_arrival(&name);
        if let Some(old) = self.agent_stream(&name) {
            self.close(old);
        }
        self.admit(&hello);
        // The inventory is taken with no stream, so that nothing is sent twice or before its `Assign`.
        self.start_pulse(&name, None);
        let listed: BTreeSet<UnitId> = hello.units.iter().map(|s| s.unit.clone()).collect();
        let (known, strays): (Vec<_>, Vec<_>) =
            hello.units.into_iter().partition(|Status { unit, .. }| {
                self.is_on(unit, &name) && !self.db.units[unit].is_stray()
            });
        for status in known {
            self.observe(&name, status);
        }
        for id in self.unit_ids_on(&name) {
            self.take_stock(&id, listed.contains(&id));
        }

        self.streams.insert(stream, Peer::Agent(name.clone()));
        self.start_pulse(&name, Some(AgentLink { stream, sequence: 0 }));
        let (cluster, ttl) = (self.cluster.clone(), self.settings.node_ttl);
        self.instruct(&name, Order::Welcome { cluster, ttl });
        for id in self.unit_ids_on(&name) {
            self.repeat_orders(&id);
        }
        for status in strays {
            self.observe(&name, status);
        }
        self.mark_reachability(&name);
        self.dirty.all_actions = true;
    }

    fn admit(&mut self, hello: &Hello) {
        let name = &hello.node;
        let known = self.db.nodes.get(name).cloned();
        let node = Node {
            name: name.clone(),
            journal: hello.journal,
            address: hello.address,
            labels: hello.labels.clone(),
            guest: hello.guest,
            level: hello.level,
            presence: if hello.leaving { Presence::Leaving } else { Presence::Up },
            cordon: known.as_ref().and_then(|known| known.cordon.clone()),
        };
        if known.as_ref() == Some(&node) {
            return;
        }
        if known.as_ref().is_some_and(|known| known.journal != hello.journal) {
            self.unit_ids_on(name).iter().for_each(|id| self.write_off(id));
        }
        self.db.nodes.put(node);
        self.node_changed(name);
        let message = match known {
            None => format!("node {name} joined, at {}", hello.address),
            Some(known) if !known.is_present() => format!("node {name} is back"),
            Some(_) => return,
        };
        self.record(Event::new(EventKind::NodeJoined, message).of_node(name));
    }

    /// Squares a unit's record with an inventory. No go is in flight now, so a unit that the agent has
    /// not started really has no process.
    fn take_stock(&mut self, id: &UnitId, listed: bool) {
        let unit = &self.db.units[id];
        let idle = |state: &State| matches!(state, State::Preparing | State::Prepared);
        let was_idle = unit.state().is_none_or(idle);
        if unit.life == Life::Ended {
            return;
        } else if !listed && !was_idle {
            return self.write_off(id);
        }
        if !listed {
            self.db.units.edit(id, |unit| unit.status = None);
        }
        let unit = &self.db.units[id];
        let awaits_go = unit.is_replica() || unit.role == Role::Watch;
        if was_idle && unit.life == Life::Started && awaits_go {
            // It waits its turn again, as after a reboot.
            self.db.units.edit(id, |unit| (unit.life, unit.proven) = (Life::Pending, false));
            self.release_singleton(id);
        } else if !was_idle && unit.life == Life::Pending {
            // The store was restored from before its go.
            self.db.units.edit(id, |unit| unit.life = Life::Started);
        }
        self.publish(id);
    }

    fn repeat_orders(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        let (node, unit_id) = (unit.node.clone(), id.clone());
        let outdated = unit.status.as_ref().is_none_or(|status| status.edition != unit.edition);
        match unit.life {
            Life::Ended => {}
            Life::Stopping(go) => {
                self.instruct(&node, Order::Stop { unit: unit_id, trace: go.trace })
            }
            Life::Draining(_) => self.instruct(&node, Order::Drain { unit: unit_id }),
            Life::Pending | Life::Started | Life::Retiring(_) => {
                if outdated {
                    self.assign(id);
                }
                self.repeat_start(id);
            }
        }
    }

    pub(crate) fn agent_report(&mut self, stream: StreamId, report: Report) {
        let Some(Peer::Agent(name)) = self.streams.get(&stream).cloned() else { return };
        self.hear_node(&name);
        match report {
            Report::Heartbeat { beat } => {
                self.expect_pulse(&name);
                let leases = self.renew_singletons(&name);
                self.instruct(&name, Order::Renewed { beat, leases });
            }
            Report::Status(status) => self.observe(&name, status),
            Report::Leaving => self.node_leaves(&name),
            Report::PreStop { unit, within, min_available, trace } if self.is_on(&unit, &name) => {
                self.pre_stop(&unit, within, min_available, trace);
            }
            // No router was told of it, so there is nobody to wait for.
            Report::PreStop { unit, trace, .. } => {
                self.instruct(&name, Order::Stop { unit, trace })
            }
            Report::Left => {
                self.instruct(&name, Order::Farewell);
                let event = Event::new(EventKind::NodeLeft, format!("node {name} has left"));
                self.depart(&name, Presence::Left, event);
            }
        }
    }

    fn node_leaves(&mut self, name: &NodeName) {
        if self.db.nodes.get(name).is_some_and(|node| node.presence == Presence::Up) {
            let message = format!("node {name} was told to stop, and is leaving");
            self.record(Event::new(EventKind::NodeLeaving, message).of_node(name));
            self.set_presence(name, Presence::Leaving);
        }
    }

    pub(crate) fn agent_detached(&mut self, name: &NodeName) {
        if let Some(pulse) = self.pulses.get_mut(name) {
            (pulse.link, pulse.dropped) = (None, true);
        }
        self.mark_node(name);
    }

    /// Whether the store has this unit on this node, and not as ended.
    pub(crate) fn is_on(&self, id: &UnitId, node: &NodeName) -> bool {
        self.db.units.get(id).is_some_and(|unit| unit.node == *node && unit.life != Life::Ended)
    }
}
