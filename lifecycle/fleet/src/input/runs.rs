//! Requests that begin or cancel a run, and all the reasons to refuse one before anything changes.

use std::sync::Arc;

use usher_model::ids::{PlanName, StepId};
use usher_model::spec::Plan;
use usher_model::text::list;

use super::{foreign, routers, service};
use crate::act::{self, runs};
use crate::decide::{pins, upkeep};
use crate::record::{Failure, PlanRevision, PlanState, Progress, RunKind};
use crate::{Answer, Caller, Intent, Rejection, RunOptions, State};

impl State {
    /// Why other plans, or a router's clients, keep this plan from being installed.
    pub fn conflict(&self, plan: &Plan) -> Option<Rejection> {
        foreign::check(self, plan).and_then(|()| routers::check_addresses(self, plan)).err()
    }
}

pub(super) fn begin(
    state: &mut State,
    caller: &Caller,
    intent: Intent,
    options: RunOptions,
) -> Result<Answer, Rejection> {
    let name = match &intent {
        Intent::Apply(Plan { name, .. })
        | Intent::Restart(StepId { plan: name, .. })
        | Intent::Reload(StepId { plan: name, .. })
        | Intent::Scale { service: StepId { plan: name, .. }, .. }
        | Intent::Rollback { plan: name, .. }
        | Intent::Remove(name) => name.clone(),
    };
    if let Some(run) =
        state.runs.of_plan(&name).find(|run| run.key.is_some() && run.key == options.key)
    {
        return Ok(Answer::Run(run.id.clone()));
    } else if let Some(run) = state.runs.under_way(&name) {
        return Err(Rejection::Busy(run.id.clone()));
    }
    let (known, now) = (state.plans.state(&name), state.clock.wall());
    let kind = match intent {
        Intent::Apply(plan) => {
            check(state, &plan, &options)?;
            super::trials::check(state, &plan, &options)?;
            check_vars(state, &plan, &options)?;
            let installed = is_installed(state, &plan, &options);
            if state.plans.latest(&name).is_none_or(|latest| *latest.plan != plan) {
                let earlier = state.plans.last_installed(&name).and_then(|it| it.source.as_ref());
                let source = options.source.as_ref().map(|source| match earlier {
                    Some(earlier) if !options.reset_vars => Arc::new(source.after(earlier)),
                    Some(_) | None => source.clone(),
                });
                state.plans.add_revision(Arc::new(plan), source, now);
            } else {
                renew_source(state, &name, &options);
            }
            if installed {
                return Ok(Answer::Unchanged);
            }
            let upgrade = matches!(known, Some(PlanState::Installed | PlanState::Changing));
            if upgrade { RunKind::Upgrade } else { RunKind::Install }
        }
        Intent::Restart(id) => {
            service::check_restart(state, &id)?;
            options.instance.map(|it| service::check_instance(state, &id, it)).transpose()?;
            RunKind::Restart(id.step)
        }
        Intent::Reload(id) => {
            service::check_reload(state, &id)?;
            RunKind::Reload(id.step)
        }
        Intent::Scale { service: id, replicas, checked } => {
            let Some(plan) = service::scaled(state, &id, replicas, checked)? else {
                return Ok(Answer::Unchanged);
            };
            check(state, &plan, &options)?;
            let source = state.plans.latest(&name).and_then(|latest| latest.source.clone());
            state.plans.add_revision(Arc::new(plan), source, now);
            RunKind::Scale(id.step)
        }
        Intent::Rollback { to, .. } => {
            let target = rollback_revision(state, &name, to, &options)?;
            let scaling = service::undone_scaling(state, &target);
            let kind = scaling.map_or(RunKind::Rollback(target.id.number), RunKind::Scale);
            state.plans.roll_back(target, now);
            kind
        }
        Intent::Remove(_) if matches!(known, Some(PlanState::Removed(_))) => {
            return Ok(Answer::Unchanged);
        }
        Intent::Remove(_) => {
            check_flags(
                &state.plans.last_installed(&name).ok_or_else(|| state.no_plan(&name))?.plan,
                &options,
            )?;
            foreign::check_removal(state, &name)?;
            RunKind::Remove
        }
    };
    Ok(Answer::Run(runs::begin(state, caller, &name, kind, options)))
}

pub(super) fn cancel(
    state: &mut State,
    caller: &Caller,
    plan: &PlanName,
) -> Result<Answer, Rejection> {
    state.plans.get(plan).ok_or_else(|| state.no_plan(plan))?;
    let Some(run) = state.runs.under_way(plan) else { return Ok(Answer::Unchanged) };
    let (id, end) = (run.id.clone(), if run.phase.halts() { act::halt } else { act::abort });
    let failure = Failure {
        cancelled: true,
        action: None,
        message: format!("cancelled by {}", caller.actor),
    };
    end(state, &id, failure, Some(&caller.actor));
    Ok(Answer::Run(id))
}

/// The revision to go back to.
pub(crate) fn rollback_revision(
    state: &State,
    name: &PlanName,
    to: Option<u64>,
    options: &RunOptions,
) -> Result<PlanRevision, Rejection> {
    state.plans.latest(name).ok_or_else(|| state.no_plan(name))?;
    let target = match to {
        Some(_) => state.installed(name, to)?,
        None => state.plans.rollback_target(name).ok_or_else(|| {
            Rejection::Precondition(format!("{name} has no earlier revision that succeeded"))
        })?,
    };
    check(state, &target.plan, options)?;
    Ok(target.clone())
}

fn check_vars(state: &State, plan: &Plan, options: &RunOptions) -> Result<(), Rejection> {
    let source = options.source.as_ref().filter(|_| !options.reset_vars);
    let names = source.map(|source| state.reverted_vars(plan, source)).unwrap_or_default();
    if names.is_empty() {
        return Ok(());
    }
    Err(Rejection::Precondition(format!(
        "{} was installed with --var for {}, which this would put back to the plan's default; nothing \
         was changed. Give --reuse-vars to keep what was given, or --reset-vars for the defaults",
        plan.name,
        list(&names),
    )))
}

/// An apply of the same plan brings its comments up to date, but forgets no variable unasked.
fn renew_source(state: &mut State, name: &PlanName, options: &RunOptions) {
    let Some(new) = &options.source else { return };
    let old = state.plans.latest(name).and_then(|latest| latest.source.as_ref());
    let forgets = old.is_some_and(|old| old.vars.keys().any(|it| !new.vars.contains_key(it)));
    if options.reset_vars || !forgets {
        let kept = old.filter(|_| !options.reset_vars).map(|old| Arc::new(new.after(old)));
        state.plans.set_source(name, kept.unwrap_or_else(|| new.clone()));
    }
}

fn is_installed(state: &State, plan: &Plan, options: &RunOptions) -> bool {
    let name = &plan.name;
    let moves = |step: &crate::record::Installed| {
        let spec = plan.steps.get(&step.id.step).filter(|_| options.moves.contains(&step.id.step));
        spec.is_some_and(|spec| !pins::misfits(state, step, spec).is_empty())
    };
    let has_strays = |step: &crate::record::Installed| {
        step.template().is_some_and(|it| it.spec.service().is_some())
            && state.nodes.strays_of(&step.id).next().is_some()
    };
    state.plans.state(name) == Some(PlanState::Installed)
        && state.plans.latest(name).is_some_and(|latest| *latest.plan == *plan)
        && state.runs.of_plan(name).next_back().is_some_and(|run| run.failure.is_none())
        && !state.steps.of_plan(name).any(|step| step.progress == Progress::Halted || moves(step))
        && state.steps.of_plan(name).all(|step| upkeep::any_drift(state, step).is_none())
        && !state.steps.of_plan(name).any(has_strays)
        && state.steps.of_plan(name).all(|step| state.with_edited_env(&step.id).is_empty())
        && !plan.steps.values().any(|step| step.is_opaque())
}

fn check(state: &State, plan: &Plan, options: &RunOptions) -> Result<(), Rejection> {
    check_flags(plan, options)?;
    state.conflict(plan).map_or(Ok(()), Err)?;
    for step in state.steps.of_plan(&plan.name) {
        let (id, old) = (&step.id, step.template().map(|it| it.spec.kind.name()));
        let exists = !step.copies.is_empty() || state.units.own(id, 0).next().is_some();
        // The old step would have to go before the new one comes, and dropped steps go last.
        if let Some((old, new)) = old.zip(plan.steps.get(&id.step).map(|it| it.kind.name()))
            && exists
            && old != new
        {
            return Err(Rejection::Precondition(format!(
                "{id} is installed as a {old} and cannot become a {new}; give the {new} another name"
            )));
        }
    }
    match state.moves(plan).into_iter().find(|(step, _)| !options.moves.contains(step)) {
        Some((step, nodes)) => Err(Rejection::Precondition(format!(
            "{}/{step} is pinned to {}, where this plan cannot run it{}; nothing was changed. With \
             `--move {step}` it starts on another node, and its data stays behind",
            plan.name,
            list(&nodes),
            match state.nodes.eligible(&plan.steps[&step]).next() {
                Some(_) => "",
                None => ", and no node in use has the labels under its `nodes`",
            },
        ))),
        None => Ok(()),
    }
}

fn check_flags(plan: &Plan, options: &RunOptions) -> Result<(), Rejection> {
    let refuse = |flag, name, what| {
        Err(Rejection::Invalid(format!("{flag} {name}: {} has no such {what}", plan.name)))
    };
    if let Some(name) =
        options.skip.iter().find(|it| plan.steps.get(*it).is_none_or(|it| it.job().is_none()))
    {
        return refuse("--skip", name, "job");
    }
    let unknown =
        options.moves.iter().find(|it| plan.steps.get(*it).is_none_or(|it| it.service().is_none()));
    unknown.map_or(Ok(()), |name| refuse("--move", name, "service"))
}
