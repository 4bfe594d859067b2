//! What a step needs of other plans: whether a run may begin on it, and whether that is still up.

use usher_model::ids::StepId;
use usher_model::spec::{Replicas, Step};

use super::action::Work;
use super::slots::is_scaled_to_zero;
use super::{Decision, Move};
use crate::planted::Bug;
use crate::record::{
    ActionId, ActionState, Installed, Phase, PlanState, Progress, Run, RunId, RunKind,
};
use crate::state::{Deadline, Tag};
use crate::wait::{Lack, MOST_WAITS};
use crate::{State, Wait};

/// What keeps an action from its step, if anything. The step is not touched meanwhile, since an old
/// instance may have to make way for a new one that could then not start.
pub(super) fn gate(state: &State, id: &ActionId, run: &Run, spec: &Step) -> Option<Work> {
    let has_as_many = || {
        let step = state.steps.get(&id.step_id());
        let old =
            step.and_then(|step| step.templates.get(&step.current?)).map(|it| it.spec.replicas);
        matches!((old, spec.replicas), (Some(Replicas::Count(old)), Replicas::Count(new)) if old >= new)
    };
    let scales_down = matches!(run.kind, RunKind::Scale(_)) && has_as_many();
    let starts = matches!(id.phase, Phase::Install | Phase::FailureJobs)
        && !scales_down
        && !is_scaled_to_zero(spec)
        && !Bug::DeafToPlans.is_planted();
    let needs = spec.foreign_needs.iter().filter(|_| starts);
    let waits = needs.filter_map(|need| Some(Wait::Foreign(need.clone(), lack(state, need)?)));
    let waits: Vec<Wait> = waits.take(MOST_WAITS).collect();
    if id.phase == Phase::FailureJobs {
        // It may be why the run failed, so it is not waited for a second time.
        return waits.first().map(|wait| Work::Skipped(format!("it would wait for {wait}")));
    }
    (!waits.is_empty()).then_some(Work::Waiting(waits))
}

/// An action that awaits other plans has yet to begin its work, which a pause puts off with its deadline.
pub(super) fn mind_pause(state: &State, id: &ActionId, spec: &Step) -> Option<Work> {
    let (pause, deadline) = (state.runs.pause(&id.run.plan), Deadline::Action(id.clone()));
    if state.deadlines.is_running(&deadline) == pause.is_some() {
        let at = pause.is_none().then(|| state.clock.now() + spec.deadline);
        return Some(Work::Moving(vec![Move::SetDeadline(deadline, at)]));
    }
    pause.map(|pause| Work::Waiting(vec![pause]))
}

/// Why a run cannot rely on this step of another plan.
fn lack(state: &State, need: &StepId) -> Option<Lack> {
    let Some(latest) = state.plans.latest(&need.plan) else { return Some(Lack::NoPlan) };
    let run = state.runs.under_way(&need.plan);
    if run.is_some_and(|run| run.kind == RunKind::Remove) {
        return Some(Lack::Removal);
    }
    let Some(spec) = latest.plan.steps.get(&need.step) else { return Some(Lack::NoStep) };
    let step = state.steps.get(need).filter(|step| step.progress != Progress::Leaving);
    let done = match step {
        _ if spec.job().is_some() => has_run(state, need),
        Some(step) if spec.resource().is_some() => {
            step.current.is_some() && (step.has_any_copy() || step.is_removed())
        }
        Some(step) => step.current.is_some(),
        None => false,
    };
    match step {
        _ if !done => Some(run.map_or(Lack::Unfinished, |run| Lack::Run(run.id.number))),
        Some(step) if is_down(state, step) => Some(Lack::Down),
        Some(_) | None => None,
    }
}

/// Whether the last run that could have run this job has done so, or skipped it.
pub(crate) fn has_run(state: &State, job: &StepId) -> bool {
    let Some(plan) = state.plans.get(&job.plan) else { return false };
    let id = |number| RunId { plan: job.plan.clone(), number };
    let mut runs = (1..=plan.run).rev().map_while(|number| state.runs.get(&id(number)));
    plan.state == PlanState::Installed
        || runs.find(|run| !run.kind.keeps_edition()).is_some_and(|run| {
            let (phase, step) = (Phase::Install, job.step.clone());
            let action = state.runs.action(&ActionId { run: run.id.clone(), phase, step });
            // Only what is installed whole can be scaled.
            matches!(run.kind, RunKind::Scale(_))
                || action.is_some_and(|it| {
                    run.installs() && matches!(it.state, ActionState::Done | ActionState::Skipped)
                })
        })
}

/// Whether it is a service or a router that should have a working replica, and has none.
pub(super) fn is_down(state: &State, step: &Installed) -> bool {
    step.target()
        .is_some_and(|(_, it)| it.spec.resource().is_none() && !is_scaled_to_zero(&it.spec))
        && !step.is_removed()
        && !state.roster.any(&step.id, Tag::Working)
}

/// What is down of all that an installed service or router needs of other plans.
pub(crate) fn outages<'a>(state: &State, step: &'a Installed) -> Vec<&'a StepId> {
    let spec = step.current.and_then(|it| step.templates.get(&it)).map(|it| &it.spec);
    let spec = spec
        .filter(|spec| spec.resource().is_none() && !is_scaled_to_zero(spec) && !step.is_going());
    let needs = spec.into_iter().flat_map(|spec| &spec.foreign_needs);
    needs.filter(|need| state.steps.get(need).is_some_and(|it| is_down(state, it))).collect()
}

/// It moves nothing. Being decided again is what tells the watchers of the step's plan.
pub(super) fn watch(state: &State, id: &StepId) -> Option<Decision> {
    outages(state, state.steps.get(id)?);
    Some(Decision::default())
}
