//! The start and the end of an action, and what each leaves on record of its step.

use std::sync::Arc;

use usher_model::ids::Edition;
use usher_model::spec::Step;
use usher_model::trace::Span;

use super::halt::{freeze, halt};
use super::{record, trials};
use crate::decide::{deadline_of, pins};
use crate::record::{
    ActionId, ActionState, Event, EventKind, Failure, Phase, Remains, Rolling, RunKind, Template,
};
use crate::state::Deadline;
use crate::{Effect, State};

pub(super) fn activate(state: &mut State, id: &ActionId, announced: bool) {
    state.runs.activate(id, state.clock.wall());
    set_deadline(state, id);
    if announced {
        announce(state, id, EventKind::StepStarted, "started");
    }
}

pub(super) fn admit(state: &mut State, id: &ActionId, spec: &Arc<Step>) {
    state.runs.admit(id);
    if id.phase == Phase::Install && spec.job().is_none() {
        begin_rolling(state, id, spec);
    }
}

pub(super) fn set_deadline(state: &mut State, id: &ActionId) {
    let at = deadline_of(state, id).map(|limit| state.clock.now() + limit);
    state.deadlines.set(&Deadline::Action(id.clone()), at);
}

fn begin_rolling(state: &mut State, action: &ActionId, spec: &Arc<Step>) {
    let id = action.step_id();
    let (Some(run), Some(schedule)) = (state.runs.get(&action.run), state.runs.schedule(&id.plan))
    else {
        return;
    };
    let (keeps_edition, only, revision) = (run.kind.keeps_edition(), run.instance, run.revision);
    let (reload, rereads_env) = (matches!(run.kind, RunKind::Reload(_)), run.installs());
    let rank = schedule.ranks.get(&id.step).copied().unwrap_or_default();
    let step = state.steps.get(&id);
    let trial = step.and_then(|step| trials::of_action(state, run, step, spec));
    let revived = pins::revived(state, &id, spec);
    let step = step.or(revived.as_ref());
    let movable = step.filter(|step| run.moves.contains(&id.step) || !pins::has_data(state, step));
    let unpinned = movable.map(|step| pins::misfits(state, step, spec)).unwrap_or_default();
    let earlier_pins = step.map(|step| step.pins.clone()).unwrap_or_default();
    let mut templates = step.into_iter().flat_map(|step| &step.templates);
    let known =
        templates.find(|(_, it)| it.spec == *spec && it.rank == rank).map(|(edition, _)| *edition);
    let (edition, template) = match step.and_then(|step| step.current).filter(|_| keeps_edition) {
        Some(current) => (current, None),
        None => {
            let edition = known.unwrap_or_else(|| Edition(state.log.new_serial()));
            (edition, Some(Template { spec: spec.clone(), rank, revision, bad: false }))
        }
    };
    let held = state.runs.action(action).is_some_and(|action| !action.uses.is_empty());
    let (since, restart) = (state.log.last_serial(), keeps_edition && !reload);
    let rolling =
        Rolling { edition, since, restart, only, reload, rereads_env, held, earlier_pins, trial };
    state.steps.begin_rolling(&id, revived, rolling, template, &unpinned);
    trials::open(state, &id);
}

fn announce(state: &mut State, id: &ActionId, kind: EventKind, what: &str) {
    let (step, Some(action)) = (id.step_id(), state.runs.action(id)) else { return };
    let subject = match id.phase {
        Phase::Clear | Phase::Cleanup => format!("clean-up of {step}"),
        Phase::Prune => format!("pruning of {step}"),
        Phase::Remove => format!("removal of {step}"),
        Phase::Diagnose => format!("diagnosis of {step}"),
        Phase::Halt => format!("halt of {step}"),
        Phase::Install | Phase::FailureJobs => format!("{} {step}", action.kind),
    };
    let event = Event::new(kind, format!("{subject} {what}")).of_step(&step).of_run(&id.run);
    record(state, Event { trace: action.trace, ..event });
}

pub(super) fn fail(state: &mut State, id: &ActionId, why: String) {
    if !state.runs.is_unfinished(id) {
        return;
    }
    let message = format!("{}: {why}", id.step_id());
    finish(state, id, ActionState::Failed, why);
    let failure = Failure { cancelled: false, action: Some((id.phase, id.step.clone())), message };
    if id.phase.halts() {
        halt(state, &id.run, failure, None);
    } else {
        state.runs.fail(&id.run, failure);
        freeze(state, id, false);
    }
}

pub(super) fn finish(state: &mut State, id: &ActionId, end: ActionState, message: String) {
    let now = state.clock.wall();
    trials::close(state, id, end);
    state.runs.finish(id, end, message.clone(), now);
    state.deadlines.set(&Deadline::Hold(id.clone()), None);
    state.deadlines.set(&Deadline::Action(id.clone()), None);
    match end {
        ActionState::Done => {
            conclude_step(state, id);
            let note = if message.is_empty() { String::new() } else { format!(": {message}") };
            announce(state, id, EventKind::StepDone, &format!("is done{note}"));
        }
        ActionState::Skipped => {
            announce(state, id, EventKind::StepSkipped, &format!("is skipped: {message}"))
        }
        ActionState::Failed => {
            announce(state, id, EventKind::StepFailed, &format!("failed: {message}"))
        }
        ActionState::Waiting | ActionState::Active | ActionState::Cancelled => {}
    }
    let (Some(action), Some(run)) = (state.runs.action(id), state.runs.get(&id.run)) else {
        return;
    };
    let (Some(context), Some(start)) = (action.trace, action.started) else { return };
    state.outbox.send(Effect::Span(Span {
        context,
        parent: run.trace_of_stage(action.stage.as_deref()).map(|parent| parent.span_id),
        name: format!("step {}", id.step),
        start,
        end: now,
        attributes: vec![
            ("usher.step", id.step_id().to_string()),
            ("usher.step.kind", action.kind.to_string()),
            ("usher.step.phase", id.phase.to_string()),
            ("usher.step.state", end.to_string()),
        ],
        error: (end == ActionState::Failed).then_some(message),
    }));
}

fn conclude_step(state: &mut State, action: &ActionId) {
    let id = action.step_id();
    match action.phase {
        Phase::Install => {
            state.steps.adopt(&id, state.runs.action(action).map_or(&[], |it| &it.targets))
        }
        Phase::Clear | Phase::Remove | Phase::Cleanup => {
            let left =
                state.steps.get(&id).filter(|it| it.current.is_some() && !it.pins.is_empty());
            if let Some(pins) = left.map(|step| step.pins.clone()) {
                let (step, removed) = (id.clone(), state.clock.wall());
                state.history.note_remains(Remains { step, pins, removed });
            }
            state.steps.remove(&id);
            let removal =
                state.runs.get(&action.run).is_some_and(|run| run.kind == RunKind::Remove);
            if action.phase == Phase::Remove && removal {
                state.plans.mark_partial(&id.plan);
            }
        }
        Phase::Prune | Phase::Diagnose | Phase::Halt | Phase::FailureJobs => {}
    }
}
