//! An action's life: due, active within its deadline, and over.

use std::sync::Arc;
use std::time::Duration;

use usher_model::ids::{StepId, StepName, UnitId};
use usher_model::spec::{Kind, Step, Stop, When};
use usher_model::text::list;

use super::ready::end_of;
use super::replica::fatal;
use super::{Decision, Move, foreign, halt, router, tasks, trial};
use crate::record::{
    Action, ActionId, ActionState, Installed, Phase, PlanState, Progress, Role, Run, RunKind,
    TaskKind, Unit,
};
use crate::state::{Deadline, Tag};
use crate::work::DIAGNOSE_TIMEOUT;
use crate::{State, Wait};

/// Placing a step's units looks at every node. A flush starts no more actions than take this many
/// looks in all, so that a large plan on a large fleet does not keep the leader from its heartbeats.
const NODES_LOOKED_AT: usize = 100_000;
/// The pause before the actions that a flush has put off.
const PAUSE: Duration = Duration::from_millis(100);

const REMOVED: &str = "removed, as its remove_when holds";

/// Where an action's own work stands.
pub(super) enum Work {
    Moving(Vec<Move>),
    Waiting(Vec<Wait>),
    /// With what is worth knowing, if anything.
    Done(&'static str),
    Skipped(String),
    Failed(String),
}

/// What the plan says of the step, where the action installs it; otherwise what is installed.
pub(crate) fn action_spec<'a>(state: &'a State, id: &ActionId) -> Option<&'a Arc<Step>> {
    let run = state.runs.get(&id.run)?;
    let phase = if id.phase == Phase::Diagnose {
        run.failure.as_ref()?.action.as_ref()?.0
    } else {
        id.phase
    };
    if phase == Phase::FailureJobs || (phase == Phase::Install && !run.kind.keeps_edition()) {
        state.plans.revision(&id.run.plan, run.revision)?.plan.steps.get(&id.step)
    } else {
        Some(&state.steps.get(&id.step_id())?.template()?.spec)
    }
}

/// Why a job has nothing to do in this run.
fn excuse(state: &State, id: &ActionId, spec: &Step) -> Option<String> {
    let (job, run) = (spec.job()?, state.runs.get(&id.run)?);
    if id.phase == Phase::FailureJobs {
        let plan = &state.plans.revision(&id.run.plan, run.revision)?.plan;
        let missing = spec.needs.iter().find(|need| {
            let step = state.steps.get(&StepId { plan: plan.name.clone(), step: (*need).clone() });
            plan.steps.get(*need).is_some_and(|it| it.resource().is_some())
                && !step.is_some_and(|step| step.has_any_copy() || step.is_removed())
        });
        let unstarted = state.runs.action(id)?.attempts.is_empty();
        return missing
            .filter(|_| unstarted)
            .map(|need| format!("it needs {need}, which was not created"));
    }
    let when = match run.kind {
        RunKind::Install => When::Install,
        RunKind::Upgrade | RunKind::Restart(_) | RunKind::Reload(_) | RunKind::Scale(_) => {
            When::Upgrade
        }
        RunKind::Rollback(_) => When::Rollback,
        RunKind::Remove => When::Remove,
    };
    if id.phase != Phase::Install {
        None
    } else if run.skip.contains(&id.step) {
        Some("--skip names it".to_owned())
    } else if state.plans.state(&id.run.plan) == Some(PlanState::Installed) {
        Some("this revision is installed already".to_owned())
    } else {
        (!job.when.contains(&when)).then(|| format!("it does not run on {}", run.kind.name()))
    }
}

pub(crate) fn deadline_of(state: &State, id: &ActionId) -> Option<Duration> {
    if id.phase == Phase::Halt {
        return Some(halt::LIMIT);
    }
    let spec = action_spec(state, id).filter(|spec| excuse(state, id, spec).is_none())?;
    Some(if id.phase == Phase::Diagnose {
        DIAGNOSE_TIMEOUT + DIAGNOSE_TIMEOUT / 2
    } else if id.phase == Phase::Remove && spec.resource().is_none() {
        // A deadline that suits its start must not cut its stop short.
        let drain = spec.service().map(|service| service.drain).unwrap_or_default();
        let grace = spec.service().map_or(Stop::DEFAULT_GRACE, |service| service.stop.grace);
        [drain.deadline, drain.settle, grace]
            .into_iter()
            .fold(spec.deadline, Duration::saturating_add)
    } else {
        spec.deadline
    })
}

pub(super) fn decide(state: &State, id: &ActionId) -> Option<Decision> {
    let (runs, plan) = (&state.runs, &id.run.plan);
    let (action, run) = (runs.action(id).filter(|_| runs.is_unfinished(id))?, runs.get(&id.run)?);
    let waiting = action.state == ActionState::Waiting;
    let is_left = |need: &StepName| !runs.pending(plan, [need]).is_empty();
    if waiting && (!runs.is_open(plan, action.level) || action.needs.iter().any(is_left)) {
        return Some(Decision::default());
    }
    if waiting && runs.pause(plan).is_some() {
        return Some(Decision::default());
    }
    let put_off = (waiting || action.awaits_plans)
        && runs.started_in_this_flush() * state.nodes.present() > NODES_LOOKED_AT;
    if put_off && !state.clock.has_passed(state.clock.now() + PAUSE) {
        return Some(Decision::default());
    }
    if id.phase == Phase::Halt {
        return Some(match waiting {
            true => [Move::Activate { action: id.clone(), announce: true }].into(),
            false => report(id, halt::work(state, id), Vec::new()),
        });
    }
    let Some(spec) = action_spec(state, id) else {
        return Some(report(id, Work::Skipped("it is not installed".to_owned()), Vec::new()));
    };
    let excuse = excuse(state, id, spec);
    let admit = || Move::Admit(id.clone(), spec.clone());
    let gate = || foreign::gate(state, id, run, spec).filter(|_| excuse.is_none());
    if waiting {
        let activate = Move::Activate { action: id.clone(), announce: excuse.is_none() };
        return Some([activate].into_iter().chain(gate().is_none().then(admit)).into());
    }
    let uses = runs.pending(plan, &action.uses);
    let work = match (&spec.kind, id.phase == Phase::Install) {
        _ if let Some(excuse) = &excuse => Work::Skipped(excuse.clone()),
        _ if action.awaits_plans => (foreign::mind_pause(state, id, spec).or_else(gate))
            .unwrap_or_else(|| Work::Moving(vec![admit()])),
        _ if id.phase == Phase::Diagnose => tasks::run(state, action, TaskKind::Diagnose, spec),
        (Kind::Job(_), _) => tasks::run(state, action, TaskKind::Job, spec),
        _ if id.phase == Phase::Prune => tasks::run(state, action, TaskKind::Prune, spec),
        (Kind::Resource(_), true) => create(state, action, spec),
        (Kind::Resource(_), false) => delete(state, action, spec),
        (Kind::Service(_) | Kind::Router(_), true) => roll(state, id, spec, !uses.is_empty()),
        (Kind::Service(_) | Kind::Router(_), false) => take_down(state, id, run),
    };
    Some(report(id, work, uses))
}

/// It is not over while any of the steps that it `uses` is not.
fn report(id: &ActionId, work: Work, uses: Vec<StepName>) -> Decision {
    let finish = |end, message| Move::Finish(id.clone(), end, message);
    let uses = (!uses.is_empty()).then_some(Wait::Uses(uses));
    let next = match (work, uses) {
        (Work::Moving(moves), _) => return moves.into(),
        (Work::Failed(why), _) => Move::Fail(id.clone(), why),
        (Work::Waiting(waits), uses) => {
            Move::Wait(id.clone(), waits.into_iter().chain(uses).collect())
        }
        (Work::Done(_) | Work::Skipped(_), Some(uses)) => Move::Wait(id.clone(), vec![uses]),
        (Work::Skipped(why), None) => finish(ActionState::Skipped, why),
        (Work::Done(note), None) => finish(ActionState::Done, note.to_owned()),
    };
    [next].into()
}

/// The step does the work. Its action only watches.
fn roll(state: &State, action: &ActionId, spec: &Step, held: bool) -> Work {
    let id = action.step_id();
    let Some((step, rolling)) = state.steps.get(&id).and_then(|step| Some((step, step.rolling()?)))
    else {
        return Work::Failed("it is no longer installed".to_owned());
    };
    let failing = state.roster.with(&id, Tag::Failing).map(|unit| &state.units[&unit]);
    let mut failing = failing.filter(|unit| rolling.has_made(unit));
    let is_new = |unit: &Unit| unit.is_replica() && unit.is_wanted();
    if rolling.held != held {
        Work::Moving(vec![Move::Hold(id.clone(), held)])
    } else if let Some((unit, why)) = failing.find_map(|it| Some((it, fatal(state, it, spec)?))) {
        let condemn = |why| Work::Moving(vec![Move::Condemn(action.clone(), why)]);
        if unit.served { condemn(why) } else { Work::Failed(why) }
    } else if let Some(next) = mind_deadlines(state, action, step, spec) {
        Work::Moving(vec![next])
    } else if !state.waits.is_empty(&id) {
        Work::Waiting(state.waits.of(&id))
    } else if step.is_removed() {
        Work::Done(REMOVED)
    } else if step.current == Some(rolling.edition)
        && !rolling.reload
        && !state.units.own(&id, rolling.since).any(is_new)
    {
        Work::Done("unchanged")
    } else {
        Work::Done("")
    }
}

/// A pause or a hold sets the step's deadline aside. It starts afresh afterwards.
fn mind_deadlines(state: &State, id: &ActionId, step: &Installed, spec: &Step) -> Option<Move> {
    let hold = trial::hold(step);
    let own = (hold.is_none() && state.runs.pause(&id.run.plan).is_none()).then_some(spec.deadline);
    let limits = [(Deadline::Hold(id.clone()), hold), (Deadline::Action(id.clone()), own)];
    let (deadline, limit) =
        limits.into_iter().find(|(it, limit)| state.deadlines.is_running(it) != limit.is_some())?;
    Some(Move::SetDeadline(deadline, limit.map(|limit| state.clock.now() + limit)))
}

/// Once it has begun it goes on, and a `remove_when` that holds by then is followed afterwards.
fn create(state: &State, action: &Action, spec: &Arc<Step>) -> Work {
    let id = action.id.step_id();
    match state.steps.get(&id).filter(|_| action.attempts.is_empty()) {
        Some(step) if step.awaits_verdict() || (step.is_removed() && !step.copies.is_empty()) => {
            Work::Waiting(state.waits.of(&id))
        }
        Some(step) if step.is_removed() => Work::Done(REMOVED),
        Some(_) | None => tasks::run(state, action, TaskKind::Create, spec),
    }
}

fn begin_leaving(state: &State, id: &StepId) -> Option<Work> {
    let step = state.steps.get(id).filter(|step| step.progress != Progress::Leaving)?;
    Some(Work::Moving(vec![Move::BeginLeaving(step.id.clone())]))
}

fn take_down(state: &State, action: &ActionId, run: &Run) -> Work {
    let id = action.step_id();
    if let Some(work) = begin_leaving(state, &id) {
        return work;
    } else if !state.waits.is_empty(&id) {
        return Work::Waiting(state.waits.of(&id));
    }
    match router::drop_idle(state, state.routers.placed_by(&id), run.force) {
        Ok((moves, _)) if moves.is_empty() => Work::Done(""),
        Ok((moves, _)) => Work::Moving(moves),
        Err(why) => Work::Failed(why),
    }
}

/// A removal waits for the resource's users. A clean-up does not: it leaves the resource to a later run.
fn delete(state: &State, action: &Action, spec: &Arc<Step>) -> Work {
    let id = action.id.step_id();
    let Some(step) = state.steps.get(&id) else { return Work::Done("") };
    if action.attempts.is_empty() {
        let users = users(state, &id);
        if action.id.phase != Phase::Remove {
            let (dependents, mut nodes) = (dependents(state, &id), step.copies.keys());
            let why = if !dependents.is_empty() {
                Some(format!("{} may still use it", list(&dependents)))
            } else if !users.is_empty() {
                Some(format!("{} may still use it", list(&users)))
            } else {
                nodes
                    .find(|node| !state.nodes.is_present(node))
                    .map(|node| format!("its node, {node}, is away"))
            };
            match why {
                Some(_) if step.progress == Progress::Leaving => {
                    return Work::Moving(vec![Move::Stay(id)]);
                }
                Some(why) => return Work::Skipped(format!("it is kept, as {why}")),
                None => {}
            }
        } else if !users.is_empty() {
            let away = users.iter().find_map(|user| state.nodes.absence(&state.units[user].node));
            return Work::Waiting(away.into_iter().chain([Wait::Users(users)]).collect());
        }
    }
    // Its watches end first, or they would outlast its record.
    let watching = || {
        let mut units = state.units.own(&id, 0);
        let watch = units.find(|unit| unit.is_watch() && state.nodes.is_present(&unit.node))?;
        Some(Work::Waiting(vec![end_of(state, watch)]))
    };
    (begin_leaving(state, &id).or_else(watching))
        .unwrap_or_else(|| tasks::run(state, action, TaskKind::Delete, spec))
}

/// The units that may be using a resource. One whose step is no longer known may use anything.
pub(super) fn users(state: &State, resource: &StepId) -> Vec<UnitId> {
    let uses = |spec: &Step| spec.dependencies().any(|name| *name == resource.step);
    let units = state
        .units
        .of_plan(&resource.plan)
        .filter(|unit| unit.may_run() && !unit.is_guest() && unit.role != Role::Drift);
    let foreign = state.plans.dependents(resource).flat_map(|step| state.units.own(step, 0));
    let foreign = foreign.filter(|unit| unit.may_run() && unit.role != Role::Drift);
    let own = units.filter(|unit| state.spec_of(unit).is_none_or(uses));
    own.chain(foreign).map(|unit| unit.id.clone()).collect()
}

/// The installed steps that need or use a resource, and so may use it at any time. A job of another
/// plan counts too, as no run of that plan would create the resource again.
fn dependents(state: &State, resource: &StepId) -> Vec<String> {
    let depends = |step: &&Installed| {
        let exists = match step.template().is_some_and(|it| it.spec.resource().is_some()) {
            true => !step.copies.is_empty(),
            false => step.current.is_some(),
        };
        let mut specs = step.templates.values().map(|template| &template.spec);
        exists && specs.any(|spec| spec.dependencies().any(|name| *name == resource.step))
    };
    let own = state.steps.of_plan(&resource.plan).filter(depends).map(|it| it.id.step.to_string());
    own.chain(state.plans.dependents(resource).map(ToString::to_string)).collect()
}
