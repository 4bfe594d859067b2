//! The legs of a release's trial, with their events and spans, and a run's pause.

use std::collections::BTreeSet;

use usher_model::ids::{PlanName, StepId};
use usher_model::spec::{Rollout, Step, change_of_files};
use usher_model::text::list;
use usher_model::trace::Span;

use super::{actions, halt, record};
use crate::decide::trial::leg;
use crate::planted::Bug;
use crate::record::{
    ActionId, ActionState, Event, EventKind, Failure, Finding, Installed, Run, RunId, RunKind,
    Trial, TrialStage,
};
use crate::state::{Deadline, Topic};
use crate::{Effect, State};

/// What the step's instances run now, if it has any that could tell a bad release from a good one.
fn predecessor<'a>(state: &State, step: &'a Installed) -> Option<&'a Step> {
    let current = step.templates.get(&step.current?)?;
    let mut units = state.units.own(&step.id, 0);
    units.any(|unit| unit.is_replica() && unit.is_wanted()).then_some(&current.spec)
}

/// Whether an upgrade to `spec` replaces such instances.
pub(crate) fn is_release(state: &State, step: &Installed, spec: &Step) -> bool {
    predecessor(state, step).is_some_and(|old| !old.runs_the_same(spec))
}

pub(super) fn of_action(state: &State, run: &Run, step: &Installed, spec: &Step) -> Option<Trial> {
    let rollout = &spec.service().filter(|_| run.kind == RunKind::Upgrade)?.rollout;
    let (is_tried, first) = if is_release(state, step, spec) {
        (rollout.heeds_errors() || !rollout.canary.is_empty(), 0)
    } else {
        // New files that are reloaded are judged too, but take no canary steps.
        let reloads = change_of_files(&predecessor(state, step)?.files, &spec.files).is_some();
        (
            reloads && rollout.heeds_errors() && !Bug::UnjudgedFiles.is_planted(),
            rollout.canary.len(),
        )
    };
    let (stage, slots) = (TrialStage::Starting, BTreeSet::new());
    is_tried.then_some(Trial { step: first, stage, slots, promoted: false })
}

/// Starts on the step's trial, if it has one, or takes it up from the last leader.
pub(super) fn open(state: &mut State, id: &StepId) {
    if state.steps.get(id).and_then(Installed::trial).is_some() {
        state.trials.begin_leg(id, state.clock.wall());
    }
}

pub(super) fn enter(state: &mut State, id: &StepId, stage: TrialStage) {
    let Some(step) = state.steps.get(id) else { return };
    let news = step.canary().and_then(|(trial, canary, number)| match (trial.stage, stage) {
        (TrialStage::Starting, _) => {
            let share = canary.traffic.map(|it| format!(", with {it} of the requests"));
            let (count, share) = (trial.slots.len(), share.unwrap_or_default());
            Some((EventKind::CanaryStarted, format!("{id} is at {number}: {count} new{share}")))
        }
        (_, TrialStage::Promotion) => Some((
            EventKind::CanaryWaiting,
            format!("{id} waits at {number} for `usher promote {id}`"),
        )),
        _ => None,
    });
    state.steps.edit_trial(id, |trial| trial.stage = stage);
    // Each stage has a hold of its own.
    if let Some(action) = state.runs.active(id).cloned() {
        state.deadlines.set(&Deadline::Hold(action), None);
    }
    if stage == TrialStage::Watching {
        state.trials.watch(id, state.clock.now());
    }
    news.into_iter().for_each(|(kind, text)| record(state, Event::new(kind, text).of_step(id)));
}

pub(crate) fn next_leg(state: &mut State, id: &StepId, full: bool) {
    let Some(step) = state.steps.get(id) else { return };
    let (Some((trial, rollout)), Some(action)) = (step.trial(), state.runs.active(id).cloned())
    else {
        return;
    };
    let last = rollout.canary.len();
    let next = if full { last } else { trial.step + 1 };
    if step.canary().is_some() {
        end_leg(state, &action, None);
        state.trials.begin_leg(id, state.clock.wall());
    }
    state.deadlines.set(&Deadline::Hold(action.clone()), None);
    actions::set_deadline(state, &action);
    state.steps.edit_trial(id, |trial| {
        (trial.step, trial.stage, trial.promoted) = (next, TrialStage::Starting, false);
        if next == last {
            (trial.stage, trial.slots) = (TrialStage::Rolling, BTreeSet::new());
        }
    });
}

/// With no finding, the counts decide.
fn end_leg(state: &mut State, action: &ActionId, finding: Option<Finding>) {
    let id = action.step_id();
    let Some(mut leg) = state.steps.get(&id).and_then(|step| leg(state, step)) else { return };
    leg.finding = finding.unwrap_or(leg.finding);
    state.questions.clear(&id, Topic::Check);
    if state.steps.get(&id).is_some_and(|step| step.has_nothing_to_tell(&leg)) {
        return;
    }
    let name = leg.canary.map_or("rollout".to_owned(), |number| number.to_string());
    let mut message = format!("{name} of {id}: {}", leg.finding);
    let (new, old) = (leg.new, leg.old);
    message += &match (new.requests, old.requests) {
        (0, 0) => String::new(),
        (0, _) => format!("; new instances answered no request, old ones failed {old}"),
        (_, 0) => format!("; new instances failed {new} requests"),
        _ => format!("; new instances failed {new} requests, old ones {old}"),
    };
    if !leg.unjudged.is_empty() {
        message = format!("{message}; router {} cannot see answers", list(&leg.unjudged));
    }
    let trace = state.runs.action(action).and_then(|action| action.trace);
    state.runs.add_leg(action, leg.clone());
    record(
        state,
        Event { trace, ..Event::new(EventKind::ReleaseJudged, message.clone()).of_step(&id) },
    );
    let Some(parent) = trace else { return };
    state.outbox.send(Effect::Span(Span {
        context: parent.child(&name),
        parent: Some(parent.span_id),
        name,
        start: leg.started,
        end: leg.ended,
        attributes: vec![
            ("usher.step", id.to_string()),
            ("usher.release.finding", leg.finding.to_string()),
            ("usher.release.new.requests", leg.new.requests.to_string()),
            ("usher.release.new.errors", leg.new.errors.to_string()),
            ("usher.release.old.requests", leg.old.requests.to_string()),
            ("usher.release.old.errors", leg.old.errors.to_string()),
        ],
        error: (leg.finding == Finding::Bad).then_some(message),
    }));
}

/// Ends an action's trial, if it has one. A release that had yet to roll freely is withdrawn.
pub(super) fn close(state: &mut State, action: &ActionId, end: ActionState) {
    let trial = state.steps.get(&action.step_id()).and_then(Installed::trial);
    match trial.map(|(trial, _)| trial.stage) {
        _ if end == ActionState::Done => close_as(state, action, None, false),
        stage => {
            close_as(state, action, Some(Finding::CutShort), stage != Some(TrialStage::Rolling))
        }
    }
}

fn close_as(state: &mut State, action: &ActionId, finding: Option<Finding>, withdraw: bool) {
    let id = action.step_id();
    if !state.trials.is_open(&id) {
        return;
    }
    end_leg(state, action, finding);
    state.trials.close(&id);
    if withdraw {
        state.runs.note_withdrawal(action);
        let message = format!("the new release of {id} is withdrawn, and the old one returns");
        record(state, Event::new(EventKind::ReleaseWithdrawn, message).of_step(&id));
    }
}

pub(super) fn condemn(state: &mut State, action: &ActionId, why: String) {
    if state.trials.is_open(&action.step_id()) {
        state.steps.condemn(&action.step_id());
    }
    close_as(state, action, Some(Finding::Bad), true);
    actions::fail(state, action, why);
}

/// With `None`, the run goes on. A pause may last for the shortest `rollout.hold` of its plan.
pub(crate) fn set_paused(state: &mut State, run: &RunId, by: Option<String>) {
    let steps = state.plans.latest(&run.plan).into_iter().flat_map(|it| it.plan.steps.values());
    let holds = steps.filter_map(|step| Some(step.service()?.rollout.hold));
    let until = by.as_ref().map(|_| state.clock.now() + holds.min().unwrap_or(Rollout::hold()));
    state.deadlines.set(&Deadline::Pause(run.plan.clone()), until);
    state.runs.set_paused(run, by);
}

/// A pause has lasted too long.
pub(super) fn give_up(state: &mut State, plan: &PlanName) {
    let Some(schedule) = state.runs.schedule(plan) else { return };
    let run = schedule.run.clone();
    let left: Vec<ActionId> = state.runs.left(plan).map(|step| schedule.action(step)).collect();
    left.iter().for_each(|action| close_as(state, action, Some(Finding::CutShort), true));
    let message = "it was paused for longer than rollout.hold".to_owned();
    halt(state, &run, Failure { cancelled: false, action: None, message }, None);
}
