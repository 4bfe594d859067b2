//! Runs and events.

use usher_fleet::record::{Attempt, DrainReport, Event, Failure, PlanRevision, Run, RunKind};
use usher_fleet::view::{ActionView, RunView};
use usher_model::trace::Trace;
use usher_proto::field::{or_empty, timestamp, wire_duration};
use usher_proto::v1;

use super::{Output, count, ending, hint, names, release, waits};

pub fn run(view: &RunView<'_>, output: Output) -> v1::Run {
    let actions = view.actions.iter().map(|view| action(view, output)).collect();
    v1::Run { actions, ..run_summary(view.run) }
}

/// Without its actions.
pub fn run_summary(run: &Run) -> v1::Run {
    let step = match &run.kind {
        RunKind::Restart(step) | RunKind::Reload(step) | RunKind::Scale(step) => step.to_string(),
        RunKind::Install | RunKind::Upgrade | RunKind::Rollback(_) | RunKind::Remove => {
            String::new()
        }
    };
    v1::Run {
        plan: run.id.plan.to_string(),
        number: run.id.number,
        kind: run.kind.name().into(),
        state: run.outcome().map_or("running", |outcome| outcome.name()).into(),
        revision: run.revision,
        instance: or_empty(run.instance.map(|serial| format!("{}/{step}/{serial}", run.id.plan))),
        step,
        to_revision: if let RunKind::Rollback(revision) = run.kind { revision } else { 0 },
        actor: run.actor.clone(),
        force: run.force,
        skip: names(&run.skip),
        phase: run.phase.name().into(),
        started: timestamp(run.started),
        ended: run.ended.and_then(timestamp),
        failure: run.failure.as_ref().map(failure),
        rolled_back_by: run.rolled_back_by.unwrap_or(0),
        trace_id: trace_id(run.trace),
        actions: Vec::new(),
        paused_by: or_empty(run.paused_by.as_ref()),
        versions: Default::default(),
        vars: run.vars.clone(),
    }
}

/// Without its actions, and with what a viewer may know of its revision.
pub fn listed_run(run: &Run, revision: Option<&PlanRevision>) -> v1::Run {
    let revision = revision.filter(|_| !run.kind.keeps_edition());
    let steps = revision.iter().flat_map(|revision| &revision.plan.steps);
    let versions =
        steps.filter_map(|(name, step)| Some((name.to_string(), step.service()?.version.clone()?)));
    v1::Run { versions: versions.collect(), ..run_summary(run) }
}

fn failure(Failure { action, message, .. }: &Failure) -> v1::Failure {
    v1::Failure {
        message: message.clone(),
        phase: or_empty(action.as_ref().map(|(phase, _)| phase.name())),
        step: or_empty(action.as_ref().map(|(_, step)| step)),
    }
}

fn action(view: &ActionView<'_>, output: Output) -> v1::Action {
    let action = view.action;
    let waited = action
        .waited
        .iter()
        .map(|wait| v1::PastWait { started: timestamp(wait.from), message: wait.what.clone() });
    let outcomes = action.outcome_counts().into_iter();
    v1::Action {
        phase: action.id.phase.name().into(),
        step: action.id.step.to_string(),
        kind: action.kind.to_string(),
        state: action.state.name().into(),
        message: action.message.clone(),
        stage: or_empty(action.stage.as_ref()),
        level: count(action.level),
        needs: names(&action.needs),
        uses: names(&action.uses),
        started: action.started.and_then(timestamp),
        ended: action.ended.and_then(timestamp),
        waits: waits(&view.waits),
        waited: waited.collect(),
        attempts: action.attempts.iter().map(|it| attempt(it, output)).collect(),
        hint: hint::of(action).into(),
        drains: view.drains.iter().copied().map(drain).collect(),
        drain_outcomes: outcomes.map(|(outcome, count)| (outcome.name().into(), count)).collect(),
        legs: action.legs.iter().map(|it| release::leg(it, output)).collect(),
        trial: view.trial.as_ref().map(|it| release::trial(it, output)),
        withdrawn: action.withdrawn,
        stop_problems: Vec::from_iter(action.stop_problems.iter().map(|(time, message)| {
            v1::StopProblem { time: timestamp(*time), message: message.clone() }
        })),
    }
}

fn attempt(attempt: &Attempt, output: Output) -> v1::Attempt {
    v1::Attempt {
        instance: attempt.unit.to_string(),
        node: attempt.node.to_string(),
        started: timestamp(attempt.started),
        ended: attempt.ended.and_then(timestamp),
        succeeded: attempt.succeeded,
        ending: attempt.ending.as_ref().map(|it| ending(it, output)),
        of_reload: attempt.of_reload,
    }
}

fn drain(report: &DrainReport) -> v1::DrainReport {
    let routers = report.routers.iter().map(|times| v1::RouterTimes {
        router: times.router.to_string(),
        kind: times.kind.clone(),
        applied: times.applied.and_then(wire_duration),
        drained: times.drained.and_then(wire_duration),
    });
    v1::DrainReport {
        instance: report.unit.to_string(),
        cause: report.cause.name().into(),
        outcome: report.outcome.name().into(),
        reason: report.reason.clone(),
        started: timestamp(report.started),
        took: wire_duration(report.took),
        routers: routers.collect(),
    }
}

pub fn event(event: &Event) -> v1::Event {
    v1::Event {
        id: event.id,
        time: timestamp(event.time),
        kind: event.kind.name().into(),
        message: event.message.clone(),
        plan: or_empty(event.plan.as_ref()),
        step: or_empty(event.step.as_ref()),
        run: event.run.unwrap_or(0),
        instance: or_empty(event.unit.as_ref()),
        node: or_empty(event.node.as_ref()),
        router: or_empty(event.router.as_ref()),
        actor: or_empty(event.actor.as_ref()),
        outcome: event.drain.as_ref().map(|drain| drain.outcome.name().into()),
        drain: event.drain.as_ref().map(drain),
        trace_id: trace_id(event.trace),
    }
}

fn trace_id(trace: Option<Trace>) -> String {
    or_empty(trace.map(|trace| format!("{:032x}", trace.trace_id)))
}
