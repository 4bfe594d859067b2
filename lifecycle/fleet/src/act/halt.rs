//! A run that fails or is cancelled: what serves keeps serving, and the rest stops.

use usher_model::ids::UnitId;

use super::{actions, drains, record, runs, units};
use crate::State;
use crate::planted::Bug;
use crate::record::{
    ActionId, ActionState, Cause, Event, EventKind, Failure, Go, Life, Phase, RunId, Unit,
};
use crate::state::RELAPSES;
use crate::work::trace_of;

/// How many of a failed service's instances are kept as evidence.
const WITNESSES: usize = 3;

pub(crate) fn halt(state: &mut State, id: &RunId, failure: Failure, actor: Option<&str>) {
    interrupt(state, id, failure, actor);
    let prunes = Bug::EarlyPrune.is_planted() && actor.is_some();
    runs::enter(state, id, if prunes { Phase::Prune } else { Phase::Diagnose });
}

/// Ends a run at once, with no diagnosis, failure jobs or clean-up.
pub(crate) fn abort(state: &mut State, id: &RunId, failure: Failure, actor: Option<&str>) {
    interrupt(state, id, failure, actor);
    stop_leftovers(state, id);
    runs::end(state, id);
}

fn interrupt(state: &mut State, id: &RunId, failure: Failure, actor: Option<&str>) {
    let message = format!("run {} of {} halts: {}", id.number, id.plan, failure.message);
    let event = Event::new(EventKind::RunHalted, message).of_run(id);
    record(state, Event { actor: actor.map(str::to_owned), ..event });
    let failed = failure.action.clone();
    state.runs.fail(id, failure);
    let schedule = state.runs.schedule(&id.plan).into_iter();
    let left =
        schedule.flat_map(|schedule| state.runs.left(&id.plan).map(|step| schedule.action(step)));
    for action in left.collect::<Vec<_>>() {
        let active = state.runs.active(&action.step_id()).is_some();
        actions::finish(state, &action, ActionState::Cancelled, String::new());
        if active {
            freeze(state, &action, false);
        }
    }
    if let Some((phase, step)) = failed {
        freeze(state, &ActionId { run: id.clone(), phase, step }, true);
    }
}

fn stop_task(state: &mut State, id: &UnitId) {
    units::stop(state, id, Go::undrained(trace_of(state, &id.step)));
}

/// Ends what an action had under way. With `evidence`, what did not get ready or done is left as it
/// is until it has been diagnosed.
pub(super) fn freeze(state: &mut State, action: &ActionId, evidence: bool) {
    if state.runs.action(action).is_some_and(|action| !action.touches_its_step()) {
        return;
    }
    let id = action.step_id();
    let rolling = state.steps.get(&id).and_then(|step| step.rolling()).cloned();
    let withdrawn = state.runs.action(action).is_some_and(|action| action.withdrawn);
    let mut own: Vec<Unit> = state.units.own(&id, 0).cloned().collect();
    if action.phase != Phase::Diagnose {
        let serving = own.iter().filter(|unit| unit.served && unit.is_wanted());
        let serving = serving.filter_map(|unit| Some((unit.slot?, &unit.node)));
        state.steps.halt(&id, &serving.collect(), withdrawn);
    }
    own.sort_by_key(|unit| unit.last_exit().is_none());
    let mut witnesses = 0;
    let crashing = own.iter().any(|unit| state.deadlines.relapses(&unit.id) == RELAPSES);
    for unit in own {
        let failed = !unit.served || (crashing && state.deadlines.relapses(&unit.id) > 0);
        let new = rolling.as_ref().is_some_and(|rolling| rolling.has_made(&unit));
        if unit
            .draining()
            .is_some_and(|it| it.action.as_ref() == Some(action) && it.cause != Cause::Signal)
        {
            drains::cancel(state, &unit.id, "its run halted".to_owned());
        } else if unit.is_task()
            && unit.life == Life::Started
            && unit.owner.as_ref() == Some(action)
            && !evidence
        {
            stop_task(state, &unit.id);
        } else if unit.is_replica() && unit.is_wanted() && new && (failed || withdrawn) {
            let last_exit = unit.status.as_ref().and_then(|status| status.last_exit.clone());
            let telling = last_exit.is_some() || (unit.may_run() && (!unit.is_ready() || !failed));
            let witness = evidence && telling && witnesses < WITNESSES;
            if witness {
                witnesses += 1;
                units::add_attempt(state, action, &unit.id, 0);
                if last_exit.is_some() {
                    units::end_attempt(state, &unit.id, false, last_exit);
                }
            }
            // What serves a withdrawn release goes within the budget, as in any rollout.
            if failed && (!witness || !unit.may_run()) {
                state.units.discard(&unit.id, Cause::Unready);
            }
        }
        // A new probe that never passed is taken back. A reload is left to end by itself.
        let known = |edition: &_| {
            state.steps.get(&id).is_some_and(|step| step.templates.contains_key(edition))
        };
        let reported = unit.status.as_ref().map(|status| status.edition);
        if let Some(edition) = reported.filter(|it| {
            unit.is_replica() && unit.is_wanted() && unit.reload.is_none() && known(it)
        }) {
            units::reassign(state, &unit.id, edition);
        }
    }
}

/// Stops what was left running for the diagnosis.
pub(super) fn stop_leftovers(state: &mut State, run: &RunId) {
    let left =
        |unit: &&Unit| unit.is_wanted() && unit.owner.as_ref().is_some_and(|it| it.run == *run);
    for unit in state.units.of_plan(&run.plan).filter(left).cloned().collect::<Vec<_>>() {
        if unit.is_task() {
            stop_task(state, &unit.id);
        } else if !unit.served || state.deadlines.relapses(&unit.id) > 0 {
            state.units.discard(&unit.id, Cause::Unready);
        }
    }
}
