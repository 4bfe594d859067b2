//! A unit's life, from its assignment until it is forgotten.

use std::time::Duration;

use usher_model::agent::{Ending, Exit, Order};
use usher_model::backoff::Backoff;
use usher_model::ids::{Edition, NodeName, StepId, UnitId};
use usher_model::level::Level;
use usher_model::spec::{Replicas, Step};
use usher_model::text::list;

use super::nodes::instruct;
use super::{drains, leases, record, routers};
use crate::State;
use crate::decide::ready::upgrade_for;
use crate::decide::{Ask, Task, handover, spread, what_happened};
use crate::record::{
    ActionId, Attempt, Cause, Event, EventKind, Go, Hang, Life, Reloading, ResourceCopy, Role,
    TaskKind, Unit,
};
use crate::state::Deadline;
use crate::work::{assignment, environment, trace_of};

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), cap: Duration::from_secs(5) };
const RECREATE_PAUSE: Duration = Duration::from_secs(10);
const REWATCH_PAUSE: Duration = Duration::from_secs(30);

pub(super) fn create(
    state: &mut State,
    step: StepId,
    node: NodeName,
    role: Role,
    edition: Edition,
    slot: Option<u32>,
) -> UnitId {
    let id = UnitId { step, serial: state.log.new_serial() };
    let unit = Unit { slot, ..Unit::new(id.clone(), node, role, edition, state.clock.wall()) };
    let former = handover::former(state, &unit);
    let displaced = spread::displacement(state, &unit);
    state.units.add(Unit { former, displaced, ..unit });
    assign(state, &id);
    id
}

/// An agent that is too old for it gets it when it says hello after its upgrade. One that is reloading
/// gets it afterwards, when it is known which edition it has.
pub(crate) fn assign(state: &mut State, id: &UnitId) {
    let unit = &state.units[id];
    if let Some(Reloading::Ordered { .. }) = unit.reload {
        return;
    }
    if let Some(assignment) = assignment(state, unit).filter(|_| upgrade_for(state, unit).is_none())
    {
        instruct(state, &unit.node.clone(), Order::Assign(Box::new(assignment)));
    }
}

pub(super) fn reassign(state: &mut State, id: &UnitId, edition: Edition) {
    if state.units[id].edition != edition {
        state.units.reassign(id, edition);
        assign(state, id);
    }
}

fn needs_lease(state: &State, unit: &Unit) -> bool {
    unit.role == Role::Instance && state.spec_of(unit).is_some_and(|spec| spec.is_singleton())
}

pub(super) fn start(state: &mut State, id: &UnitId) {
    if needs_lease(state, &state.units[id]) && !leases::grant_to_singleton(state, id) {
        return;
    }
    state.units.start(id);
    let unit = &state.units[id];
    let is_told =
        |spec: &Step| spec.reload().is_some() || spec.all_needs(&id.step.plan).next().is_some();
    if unit.is_replica() && state.spec_of(unit).is_some_and(is_told) {
        state.units.brief(id, state.log.last_serial());
    }
    repeat_start(state, id);
    let unit = &state.units[id];
    if unit.is_replica() {
        let message = format!("{id} starts on {}", unit.node);
        record(state, Event::new(EventKind::InstanceStarted, message).of_unit(unit));
    }
}

/// Sends the go of a unit that has had it, unless its agent says that it has obeyed.
pub(crate) fn repeat_start(state: &mut State, id: &UnitId) {
    let unit = &state.units[id];
    let token = state.leases.held_by(id).map(|lease| lease.token);
    let due = unit.is_idle()
        && unit.life == Life::Started
        && (token.is_some() || !needs_lease(state, unit));
    if let Some(spec) = state.spec_of(unit).filter(|_| due) {
        let (env, trace) = (environment(state, unit, spec), trace_of(state, &id.step));
        instruct(state, &unit.node.clone(), Order::Start { unit: id.clone(), env, token, trace });
    }
}

/// The go to stop. An instance that has been an endpoint comes here only from the barrier.
pub(crate) fn stop(state: &mut State, id: &UnitId, go: Go) {
    let unit = &state.units[id];
    let (node, harmless) = (unit.node.clone(), unit.life == Life::Pending || unit.is_watch());
    if matches!(unit.life, Life::Stopping(_) | Life::Ended) {
        return;
    } else if harmless && !state.nodes.is_present(&node) {
        return end(state, id);
    }
    let order = Order::Stop { unit: id.clone(), trace: go.trace };
    state.units.stop(id, go);
    state.deadlines.set(&Deadline::Singleton(id.clone()), None);
    instruct(state, &node, order);
}

pub(super) fn ask(state: &mut State, Ask { unit, topic, command, env, timeout }: Ask) {
    let node = state.units[&unit].node.clone();
    let Some(stream) = state.nodes.stream(&node) else { return };
    let question = state.questions.ask(&unit, topic, stream, state.clock.both());
    instruct(state, &node, Order::Ask { unit, question, command, env, timeout });
}

/// The evidence is stored in the batch that gives the instance up, and so before it is stopped.
pub(super) fn note_hang(state: &mut State, id: &UnitId, why: String, diagnosis: Option<Ending>) {
    let (unit, now) = (state.units[id].clone(), state.clock.both());
    let message = format!("{id} on {} hangs, and will be replaced: {why}", unit.node);
    record(state, Event::new(EventKind::InstanceHung, message).of_unit(&unit));
    state.history.note_hang(Hang {
        unit: id.clone(),
        node: unit.node,
        time: now.wall,
        why,
        diagnosis,
    });
    state.units.discard(id, Cause::Hung);
    unit.slot.inspect(|slot| state.deadlines.note_hang(&id.step, *slot, now.time));
}

pub(super) fn give_up_return(state: &mut State, id: &UnitId) {
    let unit = &state.units[id];
    let Some(home) = unit.returns_to() else { return };
    let waits = list(&state.waits.of(&id.step));
    let message = format!(
        "{id} stays on {}: its move back to {home} was given up while it waited for {waits}",
        unit.node
    );
    record(state, Event::new(EventKind::AttemptFailed, message).of_unit(unit));
    state.units.set_displaced(id, None);
}

/// A task on a lost node may or may not have done its work. It is stopped if the node returns.
pub(super) fn abandon_task(state: &mut State, id: &UnitId) {
    fail_task(state, id, Exit::Unknown);
}

pub(super) fn fail_task(state: &mut State, id: &UnitId, exit: Exit) {
    if state.units[id].is_task() && state.units[id].life != Life::Ended {
        end_attempt(state, id, false, Some(Ending { exit, output: String::new() }));
        stop(state, id, Go::default());
    }
}

/// Ends a unit whose agent will never report its end. A lease that it holds is left to expire.
pub(crate) fn write_off(state: &mut State, id: &UnitId) {
    abandon_task(state, id);
    end(state, id);
}

pub(crate) fn end(state: &mut State, id: &UnitId) {
    let (unit, now) = (state.units[id].clone(), state.clock.both());
    if unit.life == Life::Ended {
        return;
    } else if unit.draining().is_some() {
        drains::record_forced(state, id, "it was gone before its drain had ended", now.wall);
    }
    state.units.end(id);
    state.history.note_end(&unit);
    state.deadlines.set(&Deadline::Singleton(id.clone()), None);
    // One that was killed is found gone only later, perhaps when its own successor takes its address.
    if unit.is_exec() && state.nodes.is_reachable(&unit.node) {
        state.units.note_departure(&id.step, now);
    }
    if unit.role == Role::Router {
        routers::process_ended(state, &unit);
    }
}

pub(super) fn forget(state: &mut State, id: &UnitId) {
    let node = state.units[id].node.clone();
    state.units.forget(id);
    state.roster.rate(id, Vec::new());
    state.questions.forget(id);
    if !state.nodes.strays(&node).any(|stray| stray.unit == *id) {
        instruct(state, &node, Order::Forget { unit: id.clone() });
    }
}

pub(super) fn spawn(state: &mut State, Task { step, node, kind, spec, edition, attempt }: Task) {
    if matches!(kind, TaskKind::Create | TaskKind::Delete) {
        // On record before the command starts, as one that fails may have done half its work.
        let creates = kind == TaskKind::Create;
        // An agent of the first release prunes as it applies.
        let prunes_later = state.nodes.get(&node).is_some_and(|node| node.level >= Level(1));
        let unpruned = creates && prunes_later && spec.manifests().is_some();
        let earlier = state.steps.get(&step).and_then(|step| {
            let moved = step.copies.values().next().filter(|_| spec.replicas == Replicas::Count(1));
            step.copies.get(&node).or(moved)
        });
        let new = !creates || earlier.is_none_or(|copy| copy.new);
        state.steps.set_copy(
            &step,
            &node,
            Some(ResourceCopy { edition, whole: false, new, unpruned }),
        );
    }
    let id = create(state, step, node, Role::Task(kind, spec), edition, None);
    start(state, &id);
    attempt.inspect(|(action, target)| add_attempt(state, action, &id, *target));
}

pub(super) fn add_attempt(state: &mut State, action: &ActionId, id: &UnitId, target: usize) {
    state.units.give_to(id, action);
    let unit = &state.units[id];
    state.runs.add_attempt(action, Attempt::new(unit, target, unit.created));
}

pub(crate) fn end_attempt(state: &mut State, id: &UnitId, succeeded: bool, ending: Option<Ending>) {
    let (unit, now) = (state.units[id].clone(), state.clock.now());
    let (step, node) = (&id.step, &unit.node);
    if let Role::Task(kind, _) = unit.role {
        let copy = state.steps.get(step).and_then(|step| step.copies.get(node)).copied();
        match (kind, succeeded) {
            (TaskKind::Create, true) => state.steps.set_copy(
                step,
                node,
                copy.map(|it| ResourceCopy { whole: true, new: false, ..it }),
            ),
            (TaskKind::Prune, true) => state.steps.set_copy(
                step,
                node,
                copy.map(|it| ResourceCopy { unpruned: false, ..it }),
            ),
            (TaskKind::Delete, true) => state.steps.set_copy(step, node, None),
            (TaskKind::Create | TaskKind::Delete, false) if unit.owner.is_none() => {
                state.deadlines.set(
                    &Deadline::Recreate(step.clone(), node.clone()),
                    Some(now + RECREATE_PAUSE),
                );
            }
            (TaskKind::Create | TaskKind::Prune | TaskKind::Delete, false)
            | (TaskKind::Job | TaskKind::Diagnose, _) => {}
        }
        if succeeded && matches!(kind, TaskKind::Create | TaskKind::Delete) {
            state.steps.set_lapse(step, node, None);
        } else if kind == TaskKind::Delete && unit.owner.is_none() && unit.is_wanted() {
            state.steps.set_lapse(step, node, Some(what_happened(kind, node, ending.as_ref())));
        }
        if !succeeded && unit.is_wanted() {
            let message = format!("{id}: {}", what_happened(kind, node, ending.as_ref()));
            record(state, Event::new(EventKind::AttemptFailed, message).of_unit(&unit));
        }
    } else if let Some(Ending { exit, .. }) = &ending
        && unit.role == Role::Drift
        && unit.is_wanted()
        && state.nodes.is_up(node)
        // One that ended while its agent was away may have been stopped with it, so it is started at once.
        && state.nodes.is_reachable(node)
        && *exit != Exit::Unknown
    {
        lose_watch(state, &unit, exit);
    }
    if let Some(owner) = &unit.owner
        && let Some((target, tries)) =
            state.runs.end_attempt(owner, id, (succeeded, ending), state.clock.wall())
    {
        let pause = RETRY.after(u32::try_from(tries).unwrap_or(u32::MAX));
        state.deadlines.set(&Deadline::Retry(owner.clone(), target), Some(now + pause));
    }
}

/// A watch for drift has ended by itself. Another starts after a pause, and must last before it is believed.
fn lose_watch(state: &mut State, unit: &Unit, exit: &Exit) {
    let (step, node, now) = (&unit.id.step, &unit.node, state.clock.now());
    let (restart, believed) = (now + REWATCH_PAUSE, now + 2 * REWATCH_PAUSE);
    state.deadlines.set(&Deadline::Rewatch(step.clone(), node.clone()), Some(restart));
    state.deadlines.set(&Deadline::Unwatched(step.clone(), node.clone()), Some(believed));
    let lapse = format!("its watch for drift {exit} on {node}");
    let message = format!("{}: {lapse}, and will be started again", unit.id);
    state.steps.set_lapse(step, node, Some(lapse));
    record(state, Event::new(EventKind::AttemptFailed, message).of_unit(unit));
}
