//! A run's beginning, its phases and its end, and how much of the past is kept.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{PlanName, StepId};
use usher_model::time::WallTime;
use usher_model::trace::Span;

use super::{actions, halt, plans, record, trials};
use crate::decide::run;
use crate::input::runs::rollback_revision;
use crate::record::{
    ActionState, Event, EventKind, Phase, RevisionId, Run, RunId, RunKind, RunOutcome,
};
use crate::{Caller, Effect, RunOptions, State};

const RUNS_KEPT: usize = 20;

pub(crate) fn begin(
    state: &mut State,
    caller: &Caller,
    name: &PlanName,
    kind: RunKind,
    options: RunOptions,
) -> RunId {
    // Such a run only tidies up after a restart or a clean-up that failed.
    let again = state.plans.latest(name).is_some_and(|latest| {
        kind == RunKind::Upgrade
            && latest.succeeded
            && !latest.plan.steps.values().any(|step| step.is_opaque())
    });
    let (number, latest) = state.plans.begin_run(name, !again && !kind.keeps_edition());
    let installed = state.plans.last_installed(name).filter(|_| kind == RunKind::Remove);
    let revision = installed.map_or(latest, |installed| installed.id.number);
    let id = RunId { plan: name.clone(), number };
    let what = match &kind {
        RunKind::Restart(step) => match options.instance {
            Some(serial) => format!("restart of {name}/{step}/{serial}"),
            None => format!("restart of {step}"),
        },
        RunKind::Reload(step) => format!("reload of {step}"),
        RunKind::Scale(step) => format!("scaling of {step}, as revision {revision}"),
        RunKind::Rollback(to) => format!("rollback to revision {to}, as revision {revision}"),
        RunKind::Remove => "removal".to_owned(),
        RunKind::Install | RunKind::Upgrade => format!("{} of revision {revision}", kind.name()),
    };
    let RunOptions { force, skip, moves, key, instance, .. } = options;
    let trace = caller.trace.map(|trace| trace.child(&format!("run {id}")));
    let source = state.plans.revision(name, revision).and_then(|it| it.source.as_ref());
    let source = source.filter(|_| !kind.keeps_edition());
    let vars = source.map(|it| it.vars.keys().cloned().collect()).unwrap_or_default();
    state.runs.begin(Run {
        id: id.clone(),
        kind,
        revision,
        actor: caller.actor.clone(),
        force,
        skip,
        moves,
        key,
        vars,
        instance,
        paused_by: None,
        phase: Phase::Clear,
        started: state.clock.wall(),
        ended: None,
        first_serial: Some(state.log.last_serial() + 1),
        last_serial: None,
        failure: None,
        rolled_back_by: None,
        trace,
        parent_span: caller.trace.map(|trace| trace.span_id),
    });
    let event = Event::new(EventKind::RunStarted, format!("run {number} of {name} began: {what}"));
    record(state, Event { trace, ..event.of_run(&id).by(&caller.actor) });
    keep_runs(state, name, RUNS_KEPT);
    let templates = state.steps.of_plan(name).flat_map(|step| step.templates.values());
    state.plans.trim(name, templates.map(|template| template.revision).collect());
    plans::note_needs(state, name);
    enter(state, &id, Phase::Clear);
    id
}

/// From a phase that is over to the next.
pub(super) fn advance(state: &mut State, id: &RunId, phase: Phase) {
    // The revision is good from here on, even if the clean-up fails.
    let revises = |run: &Run| run.installs() || matches!(run.kind, RunKind::Scale(_));
    if let Some(run) = state.runs.get(id).filter(|run| run.phase == Phase::Remove && revises(run)) {
        state.plans.mark_installed(&RevisionId { plan: id.plan.clone(), number: run.revision });
    }
    enter(state, id, phase);
}

pub(super) fn enter(state: &mut State, id: &RunId, phase: Phase) {
    state.runs.set_phase(id, phase);
    if !phase.halts() {
        trials::set_paused(state, id, None);
    }
    if phase == Phase::Halt {
        halt::stop_leftovers(state, id);
    }
    let Some(run) = state.runs.get(id) else { return };
    let actions = run::actions(state, run);
    state.runs.set_schedule(run::schedule(state, run, actions.iter()), actions);
}

/// Takes up a run where the last leader left it.
pub(super) fn resume(state: &mut State, run: &Run) {
    // Format 1 stored no actions for a halt.
    if run.phase == Phase::Halt && state.runs.actions(&run.id).all(|it| it.id.phase != run.phase) {
        return enter(state, &run.id, run.phase);
    }
    state.runs.set_schedule(run::schedule(state, run, state.runs.actions(&run.id)), Vec::new());
    let active = state.runs.actions(&run.id).filter(|action| action.state == ActionState::Active);
    for id in active.map(|action| action.id.clone()).collect::<Vec<_>>() {
        actions::set_deadline(state, &id);
        trials::open(state, &id.step_id());
    }
    trials::set_paused(state, &run.id, run.paused_by.clone());
}

/// Ends a run that has been through its phases, and begins the rollback that its plan may ask for.
pub(super) fn conclude(state: &mut State, id: &RunId) {
    end(state, id);
    let Some(run) = state.runs.get(id).cloned() else { return };
    let revision = state.plans.revision(&id.plan, run.revision);
    let asked = revision.is_some_and(|it| it.plan.rollback_on_failure && !it.succeeded);
    if !asked || run.kind != RunKind::Upgrade || run.outcome() != Some(RunOutcome::Failed) {
        return;
    }
    let options = RunOptions { force: run.force, moves: run.moves, ..RunOptions::default() };
    match rollback_revision(state, &id.plan, None, &options) {
        Ok(target) => {
            let number = target.id.number;
            state.plans.roll_back(target, state.clock.wall());
            let caller = Caller { actor: "on_failure: rollback".to_owned(), trace: run.trace };
            let rollback = begin(state, &caller, &id.plan, RunKind::Rollback(number), options);
            state.runs.note_rollback(id, rollback.number);
        }
        Err(why) => {
            let message = format!("run {} of {} is not rolled back: {why}", id.number, id.plan);
            record(state, Event::new(EventKind::RunHalted, message).of_run(id));
        }
    }
}

pub(super) fn end(state: &mut State, id: &RunId) {
    trials::set_paused(state, id, None);
    state.runs.end(id, state.clock.wall(), state.log.last_serial());
    let Some(run) = state.runs.get(id).cloned() else { return };
    let (kind, what) = match &run.failure {
        None => (EventKind::RunSucceeded, "succeeded".to_owned()),
        Some(failure) if failure.cancelled => {
            (EventKind::RunCancelled, format!("was {}", failure.message))
        }
        Some(failure) => (EventKind::RunFailed, format!("failed: {}", failure.message)),
    };
    let event = Event::new(kind, format!("run {} of {} {what}", id.number, id.plan));
    record(state, Event { trace: run.trace, ..event.of_run(id).by(&run.actor) });
    export(state, &run);
    if run.kind == RunKind::Remove && run.failure.is_none() {
        for forgotten in state.plans.mark_removed(&id.plan, state.log.last_event()) {
            keep_runs(state, &forgotten, 0);
        }
    }
}

fn keep_runs(state: &mut State, name: &PlanName, count: usize) {
    let State { runs, steps, history, .. } = state;
    runs.trim(name, count);
    let actions = runs.of_plan(name).flat_map(|run| runs.actions(&run.id));
    let known: BTreeSet<_> = actions.map(|action| &action.id.step).collect();
    let keep = |step: &StepId| known.contains(&step.step) || steps.get(step).is_some();
    history.forget(name, keep);
}

fn export(state: &mut State, run: &Run) {
    let Some(context) = run.trace else { return };
    let mut stages: BTreeMap<&str, (WallTime, WallTime)> = BTreeMap::new();
    for action in state.runs.actions(&run.id) {
        if let (Some(stage), Some(start), Some(end)) = (&action.stage, action.started, action.ended)
        {
            let span = stages.entry(stage).or_insert((start, end));
            *span = (span.0.min(start), span.1.max(end));
        }
    }
    for (stage, (start, end)) in stages {
        state.outbox.send(Effect::Span(Span {
            context: run.trace_of_stage(Some(stage)).unwrap_or(context),
            parent: Some(context.span_id),
            name: format!("stage {stage}"),
            start,
            end,
            attributes: vec![("usher.stage", stage.to_owned())],
            error: None,
        }));
    }
    state.outbox.send(Effect::Span(Span {
        context,
        parent: run.parent_span,
        name: format!("run {} {}", run.kind.name(), run.id.plan),
        start: run.started,
        end: state.clock.wall(),
        attributes: vec![
            ("usher.plan", run.id.plan.to_string()),
            ("usher.run", run.id.number.to_string()),
            ("usher.run.kind", run.kind.name().to_owned()),
            ("usher.run.outcome", run.outcome().map_or("", RunOutcome::name).to_owned()),
            ("usher.revision", run.revision.to_string()),
            ("usher.actor", run.actor.clone()),
        ],
        error: run.failure.as_ref().map(|failure| failure.message.clone()),
    }));
}
