//! Runs that are to touch one service and nothing else, and the reasons to refuse one.

use usher_model::ids::{StepId, StepName};
use usher_model::spec::{Plan, Replicas, Step, change_of_files};
use usher_model::text::list;

use crate::record::{PlanRevision, PlanState, Progress, RunKind, Unit};
use crate::view::only_exec;
use crate::{Rejection, State};

pub(super) fn check_restart(state: &State, id: &StepId) -> Result<(), Rejection> {
    let planned = state.plans.latest(&id.plan).and_then(|it| it.plan.steps.get(&id.step));
    let installed = state.steps.get(id).and_then(|installed| installed.target());
    match installed.map(|(_, template)| &template.spec).or(planned) {
        None if state.units.of_step(id).any(Unit::is_exec) => Err(only_exec(id)),
        None => Err(state.no_step(id)),
        Some(spec) if spec.service().is_none() && spec.router().is_none() => {
            Err(Rejection::Invalid(format!(
                "{id} is a {}; only services and routers restart",
                spec.kind.name()
            )))
        }
        Some(_) if installed.is_none() => Err(Rejection::Precondition(format!(
            "{id} was never installed whole; apply its plan again"
        ))),
        Some(_) => Ok(()),
    }
}

pub(super) fn check_instance(state: &State, id: &StepId, serial: u64) -> Result<(), Rejection> {
    let wanted = state.units.own(id, 0).filter(|unit| unit.is_replica() && unit.is_wanted());
    let (chosen, others): (Vec<&Unit>, Vec<&Unit>) = wanted.partition(|it| it.id.serial == serial);
    let names = |units: &[&Unit]| list(&units.iter().map(|unit| &unit.id).collect::<Vec<_>>());
    if chosen.is_empty() {
        let has = if others.is_empty() { "none".to_owned() } else { names(&others) };
        return Err(Rejection::NotFound(format!("{id} has no instance {serial}; it has {has}")));
    }
    let alike = |own: &Step, target: &Step| {
        own.runs_the_same(target) && change_of_files(&own.files, &target.files).is_none()
    };
    refuse_strangers(state, id, others, alike)
}

pub(super) fn check_reload(state: &State, id: &StepId) -> Result<(), Rejection> {
    let template = state.steps.get(id).and_then(|step| step.target()).map(|(_, it)| &it.spec);
    let planned = state.plans.latest(&id.plan).and_then(|it| it.plan.steps.get(&id.step));
    match template.or(planned).filter(|spec| spec.reload().is_none()) {
        Some(spec) if spec.service().is_some() => {
            return Err(Rejection::Invalid(format!(
                "{id} has no `reload`; add one to its plan, or give `usher restart {id}`"
            )));
        }
        Some(spec) => {
            let kind = spec.kind.name();
            return Err(Rejection::Invalid(format!("{id} is a {kind}; only services reload")));
        }
        None => check_restart(state, id)?,
    }
    let wanted = state.units.own(id, 0).filter(|unit| unit.is_replica() && unit.is_wanted());
    refuse_strangers(state, id, wanted.collect(), Step::runs_the_same)
}

/// A run on a halted step brings all its instances back to its target, which nobody has asked for.
fn refuse_strangers(
    state: &State,
    id: &StepId,
    units: Vec<&Unit>,
    alike: fn(&Step, &Step) -> bool,
) -> Result<(), Rejection> {
    let target = state.steps.get(id).and_then(|step| step.target());
    let differs = |unit: &&Unit| {
        state.spec_of(unit).zip(target).is_some_and(|(own, (_, it))| !alike(own, &it.spec))
    };
    let strangers: Vec<_> = units.into_iter().filter(differs).map(|unit| &unit.id).collect();
    if strangers.is_empty() {
        return Ok(());
    }
    Err(Rejection::Precondition(format!(
        "a run halted half way through {id}, so this would also replace {}; nothing was changed. \
         Apply the plan or roll it back first",
        list(&strangers)
    )))
}

/// The plan to install. `None` if the service has that count.
pub(super) fn scaled(
    state: &State,
    id: &StepId,
    replicas: u32,
    checked: Option<u64>,
) -> Result<Option<Plan>, Rejection> {
    let name = &id.plan;
    let latest = state.plans.latest(name).ok_or_else(|| state.no_plan(name))?;
    let refuse = |why: String| Err(Rejection::Precondition(why));
    let whole = state.plans.state(name) == Some(PlanState::Installed);
    // Otherwise the latest revision is not what runs, and may be a bad release.
    match state.runs.of_plan(name).rfind(|run| !run.kind.keeps_edition()).map(|run| &run.kind) {
        _ if whole => {}
        Some(RunKind::Scale(step)) if *step == id.step => {}
        Some(RunKind::Scale(step)) => {
            return refuse(format!(
                "the scaling of {name}/{step} did not succeed; nothing was changed. Scale that \
                 again first, or back"
            ));
        }
        Some(_) | None => {
            return refuse(format!(
                "{name} is not installed whole, as a run did not succeed; nothing was changed. Give \
                 `usher rollback {name}` first, or apply a plan with the count that you want"
            ));
        }
    }
    let spec = latest.plan.steps.get(&id.step).ok_or_else(|| state.no_step(id))?;
    let halted = state.steps.get(id).is_some_and(|step| step.progress == Progress::Halted);
    if spec.service().is_none() {
        Err(Rejection::Invalid(format!("{id} is a {}; only services scale", spec.kind.name())))
    } else if spec.replicas == Replicas::All {
        refuse(format!("{id} has `replicas: all`; to give it a count, change its plan"))
    } else if checked.is_some()
        && checked != state.plans.last_installed(name).map(|it| it.id.number)
    {
        refuse(format!("{name} has just changed, so nothing was scaled; try again"))
    } else if whole && !halted && spec.replicas == Replicas::Count(replicas) {
        Ok(None)
    } else {
        Ok(Some(latest.plan.scaled(&id.step, replicas)))
    }
}

/// The service whose scaling is all that a rollback to `target` undoes. Its `rollback` jobs would undo
/// a release that stays.
pub(super) fn undone_scaling(state: &State, target: &PlanRevision) -> Option<StepName> {
    let name = &target.id.plan;
    let latest = &state.plans.latest(name)?.plan;
    let since = state.runs.of_plan(name).filter(|run| run.revision > target.id.number);
    let mut scaled = Vec::new();
    for run in since.filter(|run| !run.kind.keeps_edition()) {
        let RunKind::Scale(step) = &run.kind else { return None };
        scaled.push(step);
    }
    let is_all = |step: &&StepName| {
        let old = target.plan.steps.get(*step).map(|it| it.replicas);
        matches!(old, Some(Replicas::Count(count)) if latest.scaled(step, count) == *target.plan)
    };
    // A step whose scaling failed must be in the run, or it would stay halted.
    let whole = state.plans.state(name) == Some(PlanState::Installed);
    scaled.into_iter().rev().take(if whole { usize::MAX } else { 1 }).find(is_all).cloned()
}
