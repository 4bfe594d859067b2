//! What agents say of their units.

use usher_model::agent::{End, Exit, OUTPUT_LIMIT, Order, State, Status};
use usher_model::ids::{NodeName, UnitId};
use usher_model::spec::Drain;
use usher_model::text::{head, tail};

use crate::Fleet;
use crate::record::{Event, EventKind, Life, Node, Role, Unit};

const NOTE_LIMIT: usize = 1024;
const STRAYS_KEPT: usize = 1000;

/// An agent's word is stored, so its size is not the agent's to choose.
fn bounded(mut status: Status) -> Status {
    status.note = head(&status.note, NOTE_LIMIT).to_owned();
    if let Some(ending) = &mut status.last_exit {
        ending.output = tail(&ending.output, OUTPUT_LIMIT).to_owned();
    }
    status
}

impl Fleet {
    pub(crate) fn observe(&mut self, node: &NodeName, status: Status) {
        let status = bounded(status);
        let id = status.unit.clone();
        if !self.is_on(&id, node) && !self.register_guest(node, &status) {
            return self.observe_stray(node, status);
        }
        if self.db.units[&id].is_stray() {
            self.note_stray(node, status.clone());
        }
        let unit = &self.db.units[&id];
        if unit.status.as_ref() == Some(&status) {
            return;
        }
        let event = news(unit, &status);
        let crash = crash(unit, &status);
        let end = if let State::Ended(end) = &status.state { Some(end.clone()) } else { None };
        self.db.units.edit(&id, |unit| unit.status = Some(status));
        self.mark_unit(&id);
        if let Some(why) = crash {
            self.observe_crash(&id, why);
        }
        if let Some(end) = end {
            return self.observe_end(&id, &end);
        }
        if let Some(event) = event {
            self.record(event);
        }
        self.publish(&id);
    }

    /// Routers see no request in flight to a dead process, and so call its drain done.
    fn observe_crash(&mut self, id: &UnitId, why: String) {
        let unit = &self.db.units[id];
        let drained = unit.endpoint.as_ref().is_some_and(|endpoint| endpoint.draining.is_some());
        match unit.life {
            Life::Draining(_) => self.note_cut(id, why),
            Life::Stopping(_) if drained => self.record_forced(id, &why, self.now.wall),
            Life::Pending | Life::Started | Life::Retiring(_) | Life::Stopping(_) | Life::Ended => {
            }
        }
    }

    fn observe_end(&mut self, id: &UnitId, end: &End) {
        if let Some(forced) = &end.forced {
            self.record_forced(id, head(&forced.why, NOTE_LIMIT), forced.at);
        }
        let unit = &self.db.units[id];
        let ending = unit.status.as_ref().and_then(|status| status.last_exit.clone());
        if let Some(ending) = &ending
            && !unit.is_task()
            && unit.role != Role::Watch
        {
            let mut message = format!("{id} on {} stopped: it {}", unit.node, ending.exit);
            for problem in end.problems.iter().take(10) {
                message = format!("{message}; {}", head(problem, NOTE_LIMIT));
            }
            self.record(Event::new(EventKind::InstanceStopped, message).of_unit(unit));
        }
        self.end_attempt(id, end.succeeded, ending);
        self.release_singleton(id);
        self.end_unit(id);
    }

    /// A `usher exec` makes its own unit, and is known by the first report of it. So is an instance
    /// that was started after a backup: it may be all that is left of its service.
    fn register_guest(&mut self, node: &NodeName, status: &Status) -> bool {
        let (id, (from, to)) = (&status.unit, self.db.counters.gap);
        let drain = match self.db.nodes.get(node).map(|node| node.guest) {
            Some(Some(drain)) if id.serial >= UnitId::FIRST_GUEST => {
                Some(drain).filter(|_| self.units_on(node).all(|unit| unit.life == Life::Ended))
            }
            Some(None) if status.state == State::Ready && !status.ports.is_empty() => {
                (from..to).contains(&id.serial).then(Drain::default)
            }
            _ => None,
        };
        let known = self.db.units.get(id);
        let ended = |state: &State| matches!(state, State::Ended(_));
        let reported =
            known.is_some_and(|unit| unit.node != *node || unit.state().is_some_and(ended));
        let Some(drain) = drain.filter(|_| !reported) else { return false };
        // One that was given up for lost keeps what the routers know of it.
        let unit = known.cloned().unwrap_or_else(|| {
            Unit::new(id.clone(), node.clone(), Role::Guest(drain), status.edition, self.now.wall)
        });
        self.index.ended.remove(id);
        self.insert_unit(Unit { life: Life::Started, status: None, doomed: None, ..unit });
        true
    }

    /// A process that the store does not know is left running, unless the operator drains its node.
    fn observe_stray(&mut self, node: &NodeName, status: Status) {
        let unit = status.unit.clone();
        let draining = self.db.nodes.get(node).is_some_and(Node::is_draining);
        let idle = matches!(status.state, State::Preparing | State::Prepared | State::Watching(_));
        if !matches!(status.state, State::Ended(_)) && (idle || draining) {
            self.instruct(node, Order::Stop { unit, trace: None });
        } else if matches!(status.state, State::Ended(_)) && !self.db.units.contains_key(&unit) {
            self.instruct(node, Order::Forget { unit });
        }
        self.note_stray(node, status);
    }

    fn note_stray(&mut self, node: &NodeName, status: Status) {
        let Some(pulse) = self.pulses.get_mut(node) else { return };
        if matches!(status.state, State::Ended(_)) {
            pulse.strays.remove(&status.unit);
        } else if pulse.strays.len() < STRAYS_KEPT || pulse.strays.contains_key(&status.unit) {
            pulse.strays.insert(status.unit.clone(), status);
        }
        self.mark_node(node);
    }
}

/// What to say of its drain, if this status shows that the process which the routers had has ended.
fn crash(unit: &Unit, status: &Status) -> Option<String> {
    let (routed, before) = (unit.endpoint.as_ref()?.incarnation, unit.status.as_ref()?);
    let runs = |status: &Status| {
        status.incarnation == routed
            && match status.state {
                State::Running | State::Ready | State::Stopping | State::Ended(_) => true,
                State::Preparing | State::Prepared | State::Watching(_) => false,
                State::Restarting | State::Exited => false,
            }
    };
    let exit = status.last_exit.as_ref().map_or(&Exit::Unknown, |ending| &ending.exit);
    (runs(before) && !runs(status)).then(|| format!("before its drain had ended, it {exit}"))
}

/// What an instance's next status is worth telling.
fn news(unit: &Unit, status: &Status) -> Option<Event> {
    if unit.is_task() || unit.role == Role::Watch {
        return None;
    }
    let was =
        unit.status.as_ref().map(|before| (&before.state, before.incarnation, before.failures));
    if was == Some((&status.state, status.incarnation, status.failures)) {
        return None;
    }
    let was_ready = matches!(was, Some((State::Ready, of, _)) if of == status.incarnation);
    let exit = status.last_exit.as_ref().map(|ending| &ending.exit);
    let (kind, what) = match (&status.state, exit) {
        (State::Ready, _) if !was_ready && unit.role != Role::Router => {
            (EventKind::InstanceReady, "is ready".to_owned())
        }
        (State::Running, _) if was_ready => {
            (EventKind::InstanceUnready, format!("is no longer ready: {}", status.note))
        }
        (State::Restarting, Some(exit)) => {
            (EventKind::InstanceExited, format!("{exit}, and will be restarted"))
        }
        (State::Exited, Some(exit)) => (EventKind::InstanceExited, exit.to_string()),
        (State::Preparing, Some(exit)) if status.failures > was.map_or(0, |was| was.2) => {
            (EventKind::AttemptFailed, format!("is not prepared: its prepare command {exit}"))
        }
        _ => return None,
    };
    Some(Event::new(kind, format!("{} on {} {what}", unit.id, unit.node)).of_unit(unit))
}
