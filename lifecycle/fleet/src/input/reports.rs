//! What agents say of their units.

use usher_model::agent::{End, Ending, Exit, OUTPUT_LIMIT, Order, State as Reported, Status};
use usher_model::ids::{NodeName, UnitId};
use usher_model::spec::Drain;
use usher_model::text::{head, tail};

use crate::State;
use crate::act::nodes::instruct;
use crate::act::{drains, leases, record, units};
use crate::decide::ready::is_relied_on;
use crate::record::{CRASH_LOOP, Event, EventKind, Life, Node, Role, Unit};

const NOTE_LIMIT: usize = 1024;

/// An agent's word is stored, so its size is not the agent's to choose.
fn bounded(mut status: Status) -> Status {
    status.note = head(&status.note, NOTE_LIMIT).to_owned();
    status.hung = status.hung.map(|why| head(&why, NOTE_LIMIT).to_owned());
    if let Some(ending) = &mut status.last_exit {
        ending.output = tail(&ending.output, OUTPUT_LIMIT).to_owned();
    }
    if let Some(reloaded) = &mut status.reloaded {
        reloaded.failure = reloaded.failure.take().map(|why| head(&why, NOTE_LIMIT).to_owned());
    }
    status
}

pub(super) fn answer(
    state: &mut State,
    node: &NodeName,
    id: &UnitId,
    question: u64,
    ending: Ending,
) {
    if state.units.is_on(id, node) {
        let output = tail(&ending.output, OUTPUT_LIMIT).to_owned();
        state.questions.answer(id, question, Ending { output, ..ending }, state.clock.now());
    }
}

pub(super) fn observe(state: &mut State, node: &NodeName, status: Status) {
    let status = bounded(status);
    let id = status.unit.clone();
    if !state.units.is_on(&id, node) && !register_guest(state, node, &status) {
        return observe_stray(state, node, status);
    } else if state.units[&id].is_stray() {
        state.nodes.note_stray(node, status.clone());
    }
    let unit = &state.units[&id];
    let (event, crash) = (news(unit, &status), crash(unit, &status));
    let drained = unit.endpoint.as_ref().is_some_and(|endpoint| endpoint.draining.is_some());
    let go_given = matches!(unit.life, Life::Stopping(_));
    let end = if let Reported::Ended(end) = &status.state { Some(end.clone()) } else { None };
    if is_relapse(state, unit, &status) {
        state.deadlines.note_relapse(&id, state.clock.now());
        state.trials.note_crash(&id.step);
    }
    if let more @ 1.. = restarts(unit, &status) {
        state.history.note_restarts(&id, more, state.clock.now());
    }
    state.units.observe(&id, Some(status));
    // Routers see no request in flight to a dead process, and so call its drain done.
    match crash {
        Some(why) if go_given && drained => {
            drains::record_forced(state, &id, &why, state.clock.wall())
        }
        Some(why) => state.units.note_cut(&id, why),
        None => {}
    }
    event.into_iter().for_each(|event| record(state, event));
    end.inspect(|end| observe_end(state, &id, end));
}

fn observe_end(state: &mut State, id: &UnitId, end: &End) {
    if let Some(forced) = &end.forced {
        drains::record_forced(state, id, head(&forced.why, NOTE_LIMIT), forced.at);
    }
    let unit = &state.units[id];
    let ending = unit.status.as_ref().and_then(|status| status.last_exit.clone());
    if let Some(ending) = ending.as_ref().filter(|_| !unit.is_task() && !unit.is_watch()) {
        let mut message = format!("{id} on {} stopped: it {}", unit.node, ending.exit);
        for problem in end.problems.iter().take(10) {
            message = format!("{message}; {}", head(problem, NOTE_LIMIT));
        }
        let event = Event::new(EventKind::InstanceStopped, message.clone()).of_unit(unit);
        let action = state.runs.active(&id.step).filter(|_| !end.problems.is_empty()).cloned();
        action.inspect(|action| state.runs.add_stop_problem(action, state.clock.wall(), message));
        record(state, event);
    }
    units::end_attempt(state, id, end.succeeded, ending);
    leases::release_singleton(state, id);
    units::end(state, id);
}

/// A `usher exec` makes its own unit, and is known by the first report of it. So is an instance that
/// was started after a backup: it may be all that is left of its service.
fn register_guest(state: &mut State, node: &NodeName, status: &Status) -> bool {
    let id = &status.unit;
    let drain = state.nodes.get(node).and_then(|known| match known.guest {
        Some(drain) => {
            let alone = state.units.on(node).all(|unit| unit.life == Life::Ended);
            (id.serial >= UnitId::FIRST_GUEST && alone).then_some(drain)
        }
        None => {
            let routable = status.state == Reported::Ready && !status.ports.is_empty();
            (routable && state.log.is_in_gap(id.serial)).then(Drain::default)
        }
    });
    let known = state.units.get(id);
    let reported =
        known.is_some_and(|it| it.node != *node || matches!(it.state(), Some(Reported::Ended(_))));
    let Some(drain) = drain.filter(|_| !reported) else { return false };
    // One that was given up for lost keeps what the routers know of it.
    let new = || {
        Unit::new(id.clone(), node.clone(), Role::Guest(drain), status.edition, state.clock.wall())
    };
    let unit = known.cloned().unwrap_or_else(new);
    state.units.add(Unit { life: Life::Started, status: None, discarded: None, ..unit });
    true
}

/// A process that the store does not know is left running, unless the operator drains its node.
fn observe_stray(state: &mut State, node: &NodeName, status: Status) {
    let (unit, ended) = (status.unit.clone(), matches!(status.state, Reported::Ended(_)));
    let draining = state.nodes.get(node).is_some_and(Node::is_draining);
    let idle =
        matches!(status.state, Reported::Preparing | Reported::Prepared | Reported::Watching(_));
    if !ended && (idle || draining) {
        instruct(state, node, Order::Stop { unit, trace: None });
    } else if ended && state.units.get(&unit).is_none() {
        instruct(state, node, Order::Forget { unit });
    }
    state.nodes.note_stray(node, status);
}

/// Whether this is the first news of a crash, of an instance that a rollout has begun to rely on.
fn is_relapse(state: &State, unit: &Unit, status: &Status) -> bool {
    let down =
        |status: &Status| (status.state == Reported::Restarting).then_some(status.incarnation);
    let blameless = |ending: &Ending| matches!(ending.exit, Exit::Code(0) | Exit::LeaseLost);
    down(status).is_some_and(|it| unit.status.as_deref().and_then(down) != Some(it))
        && !status.last_exit.as_ref().is_some_and(blameless)
        && is_relied_on(state, unit)
}

/// How often a replica's process has been started again since its last status.
fn restarts(unit: &Unit, status: &Status) -> u64 {
    let before = unit.status.as_ref().filter(|_| unit.is_replica());
    before.map_or(0, |before| status.incarnation.0.saturating_sub(before.incarnation.0.max(1)))
}

/// What to say of its drain, if this status shows that the process which the routers had has ended.
fn crash(unit: &Unit, status: &Status) -> Option<String> {
    let (routed, before) = (unit.endpoint.as_ref()?.incarnation, unit.status.as_ref()?);
    let runs = |status: &Status| {
        status.incarnation == routed
            && match status.state {
                Reported::Running | Reported::Ready | Reported::Stopping | Reported::Ended(_) => {
                    true
                }
                Reported::Preparing | Reported::Prepared | Reported::Watching(_) => false,
                Reported::Restarting | Reported::Exited => false,
            }
    };
    let exit = status.last_exit.as_ref().map_or(&Exit::Unknown, |ending| &ending.exit);
    (runs(before) && !runs(status)).then(|| format!("before its drain had ended, it {exit}"))
}

/// What an instance's next status is worth telling.
fn news(unit: &Unit, status: &Status) -> Option<Event> {
    if unit.is_task() || unit.is_watch() {
        return None;
    }
    let was =
        unit.status.as_ref().map(|before| (&before.state, before.incarnation, before.failures));
    if was == Some((&status.state, status.incarnation, status.failures)) {
        return None;
    }
    // A crash loop is told of ever more seldom.
    if status.failures > CRASH_LOOP
        && !status.failures.is_power_of_two()
        && status.state != Reported::Ready
    {
        return None;
    }
    let was_ready = matches!(was, Some((Reported::Ready, of, _)) if of == status.incarnation);
    let exit = status.last_exit.as_ref().map(|ending| &ending.exit);
    let (kind, what) = match (&status.state, exit) {
        (Reported::Ready, _) if !was_ready && unit.role != Role::Router => {
            (EventKind::InstanceReady, "is ready".to_owned())
        }
        (Reported::Running, _) if was_ready => {
            (EventKind::InstanceUnready, format!("is no longer ready: {}", status.note))
        }
        (Reported::Restarting, Some(exit)) => {
            (EventKind::InstanceExited, format!("{exit}, and will be restarted"))
        }
        (Reported::Exited, Some(exit)) => (EventKind::InstanceExited, exit.to_string()),
        (Reported::Preparing, Some(exit)) if status.failures > was.map_or(0, |was| was.2) => {
            (EventKind::AttemptFailed, format!("is not prepared: its prepare command {exit}"))
        }
        _ => return None,
    };
    Some(Event::new(kind, format!("{} on {} {what}", unit.id, unit.node)).of_unit(unit))
}
