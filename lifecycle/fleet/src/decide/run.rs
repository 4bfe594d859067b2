//! A run's phases: what each holds, and which comes next.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::order::levels;
use usher_model::spec::{Cleanup, Plan, Step, When};

use super::{Decision, Move, action_spec, halt};
use crate::State;
use crate::record::{
    Action, ActionId, ActionState, Installed, Phase, Run, RunKind, StepKind, TaskKind,
};
use crate::state::Schedule;
use crate::work::task_work;

/// A step, and its place among the others of a phase that has no stages.
type Entry = (StepName, StepKind, u32);

pub(super) fn decide(state: &State, plan: &PlanName) -> Option<Decision> {
    let Schedule { run, phase, .. } = state.runs.schedule(plan)?;
    if !state.runs.is_phase_over(plan) {
        return Some(state.runs.can_open_level(plan).then(|| Move::OpenLevel(plan.clone())).into());
    }
    let next = match phase {
        Phase::Clear => Phase::Install,
        Phase::Install => Phase::Prune,
        Phase::Prune => Phase::Remove,
        Phase::Diagnose => Phase::Halt,
        Phase::Halt => Phase::FailureJobs,
        Phase::Remove | Phase::FailureJobs => Phase::Cleanup,
        Phase::Cleanup => return Some([Move::EndRun(run.clone())].into()),
    };
    Some([Move::Enter(run.clone(), next)].into())
}

fn plan_of<'a>(state: &'a State, run: &Run) -> Option<&'a Plan> {
    Some(&state.plans.revision(&run.id.plan, run.revision)?.plan)
}

fn is_staged(run: &Run) -> bool {
    run.phase == Phase::Install && run.installs()
}

/// The actions of the phase that the run has just entered.
pub(crate) fn actions(state: &State, run: &Run) -> Vec<Action> {
    let Some(plan) = plan_of(state, run) else { return Vec::new() };
    if is_staged(run) {
        let switches = switches(state, plan);
        let staged = |(name, step): (&StepName, &std::sync::Arc<Step>)| {
            let stage = plan.stages.get(step.stage).map(|stage| stage.name.clone());
            let needs = step.needs.iter().chain(switches.get(name).copied()).cloned().collect();
            let uses = step.uses.clone();
            Action {
                level: step.stage,
                needs,
                uses,
                ..blank(run, name, (&step.kind).into(), stage)
            }
        };
        return plan.steps.iter().map(staged).collect();
    }
    let entries = entries(state, run, plan);
    let places: BTreeSet<u32> = entries.iter().map(|(_, _, place)| *place).collect();
    let levels: BTreeMap<u32, usize> = places.into_iter().zip(0..).collect();
    let action = |(name, kind, place): Entry| Action {
        level: levels[&place],
        ..blank(run, &name, kind, None)
    };
    entries.into_iter().map(action).collect()
}

/// The routers that this plan points at another of its services, each with that service. They go on
/// routing the old one until the new one is ready, unless that could be waiting for them.
fn switches<'a>(state: &State, plan: &'a Plan) -> BTreeMap<&'a StepName, &'a StepName> {
    let switch = |step: &Installed| {
        let (name, new) = plan.steps.get_key_value(&step.id.step)?;
        let (old, new) = (&step.template()?.spec.router()?.service, &new.router()?.service);
        (old != new && new.plan == plan.name).then_some((name, &new.step))
    };
    let mut switches: BTreeMap<_, _> = state.steps.of_plan(&plan.name).filter_map(switch).collect();
    let followers = plan.followers(|name| switches.contains_key(name));
    switches
        .retain(|_, service| plan.steps.contains_key(*service) && !followers.contains(*service));
    switches
}

/// Where a phase has no stages, a level opens once the whole of the one before is over.
pub(crate) fn schedule<'a>(
    state: &State,
    run: &Run,
    actions: impl Iterator<Item = &'a Action>,
) -> Schedule {
    let plan = plan_of(state, run).filter(|_| run.phase == Phase::Install);
    let mut gates = Vec::new();
    if let Some(plan) = plan.filter(|_| is_staged(run)) {
        gates.extend(plan.stages.iter().map(|stage| Some(stage.name.clone())).zip(plan.gates()));
    } else {
        for action in actions.filter(|action| action.id.phase == run.phase) {
            gates.resize(gates.len().max(action.level + 1), (None, Vec::new()));
            gates[action.level].1.push(action.id.step.clone());
        }
    }
    Schedule {
        run: run.id.clone(),
        phase: run.phase,
        gates,
        ranks: plan.map(Plan::ranks).unwrap_or_default(),
    }
}

fn entries(state: &State, run: &Run, plan: &Plan) -> Vec<Entry> {
    let installed =
        |step: &StepName| state.steps.get(&StepId { plan: plan.name.clone(), step: step.clone() });
    let alone = |step: &StepName, spec: Option<&Step>| -> Vec<Entry> {
        spec.map(|spec| (step.clone(), (&spec.kind).into(), 0)).into_iter().collect()
    };
    let asks = |spec: &Step, when| spec.resource().is_some_and(|it| it.cleanup.contains(&when));
    match (run.phase, &run.kind) {
        (Phase::Install, RunKind::Scale(step)) => alone(step, plan.steps.get(step).map(|it| &**it)),
        (
            Phase::Clear | Phase::Remove,
            RunKind::Restart(_) | RunKind::Reload(_) | RunKind::Scale(_),
        )
        | (Phase::FailureJobs | Phase::Cleanup, RunKind::Reload(_) | RunKind::Scale(_))
        | (Phase::Clear, RunKind::Remove) => Vec::new(),
        (Phase::Halt, _) => {
            halt::steps(state, &run.id).into_iter().map(|(step, kind)| (step, kind, 0)).collect()
        }
        (Phase::Clear, _) => backwards(state, &plan.name, |step| {
            let spec = plan.steps.get(&step.id.step);
            !step.copies.is_empty() && spec.is_some_and(|spec| asks(spec, Cleanup::BeforeCreate))
        }),
        (Phase::Install, RunKind::Restart(step) | RunKind::Reload(step)) => {
            alone(step, installed(step).and_then(Installed::template).map(|it| &*it.spec))
        }
        (Phase::Install, _) => {
            // The jobs of a removal may need resources that an earlier run cleaned up.
            let mut wanted = jobs_for(run, plan, When::Remove);
            let mut queue: Vec<StepName> = wanted.iter().cloned().collect();
            while let Some(name) = queue.pop() {
                for before in plan.steps.get(&name).into_iter().flat_map(|it| it.dependencies()) {
                    let resource = plan.steps.get(before).is_some_and(|it| it.resource().is_some());
                    let exists = installed(before).is_some_and(Installed::has_any_copy);
                    if resource && !exists && wanted.insert(before.clone()) {
                        queue.push(before.clone());
                    }
                }
            }
            forwards(plan, &wanted)
        }
        (Phase::Prune, _) => backwards(state, &plan.name, |step| {
            let stays = plan.steps.get(&step.id.step).is_some_and(|it| it.manifests().is_some());
            run.installs() && stays && !step.is_removed() && step.unpruned().next().is_some()
        }),
        (Phase::Remove, kind) => backwards(state, &plan.name, |step| {
            *kind == RunKind::Remove
                || plan.steps.get(&step.id.step).is_none_or(|it| it.job().is_some())
        }),
        (Phase::Diagnose, _) => {
            let failed = run.failure.as_ref().and_then(|failure| failure.action.clone());
            let Some((phase, step)) = failed else { return Vec::new() };
            let spec =
                action_spec(state, &ActionId { run: run.id.clone(), phase, step: step.clone() });
            alone(
                &step,
                spec.map(|spec| &**spec)
                    .filter(|spec| task_work(TaskKind::Diagnose, spec).is_some()),
            )
        }
        (Phase::FailureJobs, _) => {
            let mut jobs = jobs_for(run, plan, When::Failure);
            for action in state.runs.actions(&run.id).filter(|action| !action.attempts.is_empty()) {
                jobs.remove(&action.id.step);
            }
            forwards(plan, &jobs)
        }
        (Phase::Cleanup, _) => {
            let when = if run.failure.is_some() { Cleanup::OnFailure } else { Cleanup::OnSuccess };
            backwards(state, &plan.name, |step| {
                let templates =
                    step.copies.values().filter_map(|it| step.templates.get(&it.edition));
                let mut specs = templates.map(|template| &template.spec);
                // A copy that an earlier revision left elsewhere must not take this one's with it.
                match specs.clone().find(|spec| Some(*spec) == plan.steps.get(&step.id.step)) {
                    Some(own) => asks(own, when),
                    None => specs.any(|spec| asks(spec, when)),
                }
            })
        }
    }
}

/// The chosen steps, each before all that it waits for. After a failed upgrade the steps are of
/// different revisions, whose ranks need not agree; their own `needs` and `uses` then decide.
fn backwards(state: &State, plan: &PlanName, chosen: impl Fn(&Installed) -> bool) -> Vec<Entry> {
    let steps: Vec<_> =
        state.steps.of_plan(plan).filter_map(|step| Some((step, step.template()?))).collect();
    let index: BTreeMap<&StepName, usize> =
        steps.iter().map(|(step, _)| &step.id.step).zip(0..).collect();
    let mut edges = Vec::new();
    for ((step, _), at) in steps.iter().zip(0..) {
        let before = step.templates.values().flat_map(|template| template.spec.dependencies());
        edges.extend(before.filter_map(|name| Some((*index.get(name)?, at))));
    }
    let mut ranks = levels(steps.iter().map(|(_, template)| template.rank).collect(), &edges);
    // Two revisions may need each other in a circle. A resource must still outlast its users.
    let is_resource = |at: usize| steps[at].1.spec.resource().is_some();
    if edges.iter().any(|&(from, to)| ranks[from] >= ranks[to]) {
        edges.retain(|&(from, to)| is_resource(from) && !is_resource(to));
        ranks = levels(ranks, &edges);
    }
    let chosen = steps.iter().zip(ranks).filter(|((step, _), _)| chosen(step));
    chosen
        .map(|((step, it), rank)| (step.id.step.clone(), (&it.spec.kind).into(), u32::MAX - rank))
        .collect()
}

fn jobs_for(run: &Run, plan: &Plan, when: When) -> BTreeSet<StepName> {
    let jobs =
        plan.steps.iter().filter(|(_, it)| it.job().is_some_and(|job| job.when.contains(&when)));
    jobs.map(|(name, _)| name.clone()).filter(|name| !run.skip.contains(name)).collect()
}

fn forwards(plan: &Plan, chosen: &BTreeSet<StepName>) -> Vec<Entry> {
    let ranks = plan.ranks().into_iter().filter(|(name, _)| chosen.contains(name));
    ranks.map(|(name, rank)| (name.clone(), (&plan.steps[&name].kind).into(), rank)).collect()
}

fn blank(run: &Run, step: &StepName, kind: StepKind, stage: Option<String>) -> Action {
    let id = ActionId { run: run.id.clone(), phase: run.phase, step: step.clone() };
    Action {
        trace: run.trace_of_stage(stage.as_deref()).map(|parent| parent.child(&id.to_string())),
        id,
        kind,
        level: 0,
        stage,
        needs: BTreeSet::new(),
        uses: BTreeSet::new(),
        state: ActionState::Waiting,
        message: String::new(),
        awaits_plans: false,
        started: None,
        ended: None,
        targets: Vec::new(),
        attempts: Vec::new(),
        waited: Vec::new(),
        drains: Vec::new(),
        outcomes: BTreeMap::new(),
        legs: Vec::new(),
        withdrawn: false,
        stop_problems: Vec::new(),
    }
}
