//! Concerns about runs and steps.

use super::Urgency::{Person, Progress, Trouble};
use super::{About, Concern, Since, Times, is_trouble};
use crate::record::{Action, EventKind, Life, Node, Run};
use crate::view::{ConditionKind, PlanStatus, Reason, StepState, StepStatus};
use crate::{CanaryWait, State, Wait};

pub(super) fn of_run(state: &State, times: &Times<'_>, plan: &PlanStatus<'_>) -> Option<Concern> {
    let (name, latest, about) = (&plan.name, plan.run?, About::Plan(plan.name.clone()));
    if latest.ended.is_none() {
        let why = format!("{} paused it", latest.paused_by.as_ref()?);
        let (what, since) =
            ("a person to resume the run", times.latest(EventKind::RunPaused, &about));
        let paused = Concern::new(Person, about, what, why).since(since).in_run(Some(latest));
        let paused = paused.remedy("To go on", format!("usher resume {name}"));
        return Some(paused.remedy("To give up", format!("usher cancel {name}")));
    }
    plan.conditions.iter().find(|it| it.status && it.reason == Reason::RunFailed)?;
    let mut runs = state.runs.of_plan(name).rev();
    let (run, failure) =
        runs.find_map(|run| Some((run, run.failure.as_ref().filter(|it| !it.cancelled)?)))?;
    let (number, what) = (run.id.number, "an apply or a rollback that succeeds");
    let failed =
        Concern::new(Person, about, what, format!("run {number} failed: {}", failure.message));
    let command = format!("usher describe {name} --run {number}");
    Some(failed.since(run.ended).in_run(Some(run)).remedy("For the evidence", command))
}

pub(super) fn of_step(state: &State, times: &Times<'_>, step: &StepStatus<'_>) -> Vec<Concern> {
    let work = work_on(state, step);
    // Outside a run, the waits of a step that keeps crashing come and go with each restart.
    let crashes = of_crashes(times, step);
    let waits = of_waits(state, times, step, work)
        .filter(|it| crashes.is_none() || work.is_some() || it.urgency == Person);
    let outage =
        state.steps.get(&step.id).and_then(|installed| state.outage(installed)).map(|why| {
            Concern::new(
                Trouble,
                About::Step(step.id.clone()),
                "what it needs of another plan",
                why,
            )
        });
    let condition = of_condition(step, crashes.is_some() || !step.waits.is_empty());
    [outage, crashes, waits, condition].into_iter().flatten().collect()
}

/// The run that has yet to finish with this step.
fn work_on<'a>(state: &'a State, step: &StepStatus<'_>) -> Option<(&'a Run, &'a Action)> {
    let action = state.runs.schedule(&step.id.plan)?.action(&step.id.step);
    let action = state.runs.action(&action).filter(|it| it.started.is_some() && it.ended.is_none());
    state.runs.under_way(&step.id.plan).zip(action)
}

fn of_crashes(times: &Times<'_>, step: &StepStatus<'_>) -> Option<Concern> {
    let exits = times.crash_loop(&step.id);
    let (first, last) = exits.first().zip(exits.last())?;
    let why = format!("they have exited {} times (last, {})", exits.len(), last.message);
    let concern =
        Concern::new(Trouble, About::Step(step.id.clone()), "its instances to stay up", why);
    let command = format!("usher logs {} --instance {}", step.id, last.unit.as_ref()?.serial);
    Some(concern.since(Some(first.time)).remedy("For what it wrote", command))
}

fn of_waits(
    state: &State,
    times: &Times<'_>,
    step: &StepStatus<'_>,
    work: Option<(&Run, &Action)>,
) -> Option<Concern> {
    let (id, about, run) = (&step.id, About::Step(step.id.clone()), work.map(|(run, _)| run));
    // What a step waits for in its own plan has a concern of its own.
    let mut waits = step
        .waits
        .iter()
        .filter(|wait| !matches!(wait, Wait::Stage { .. } | Wait::Needs(_) | Wait::Paused { .. }));
    let wait = waits.clone().find(|wait| is_trouble(wait)).or_else(|| waits.next())?;
    if let Wait::Canary(_, number, CanaryWait::Promotion) = wait {
        let (what, since) = (
            format!("a person to promote {number}"),
            times.latest(EventKind::CanaryWaiting, &about),
        );
        let concern = Concern::new(Person, about, what, "that step has `promote: manual`");
        let concern = concern.since(since).in_run(run).remedy("To go further", wait.command()?);
        return Some(
            concern.remedy("To withdraw the release", format!("usher cancel {}", id.plan)),
        );
    }
    let (degraded, failure) =
        (step.state == StepState::Degraded, run.and_then(|it| it.failure.as_ref()));
    let why = match (run, failure) {
        (Some(run), Some(failure)) => {
            format!("run {} is halting: {}", run.id.number, failure.message)
        }
        (Some(run), None) => format!("run {} ({}) is under way", run.id.number, run.kind.name()),
        (None, _) if step.ready < step.desired => {
            format!("it has {} of {} ready", step.ready, step.desired)
        }
        (None, _) => "something of it is being moved, replaced or stopped".to_owned(),
    };
    let urgency =
        if degraded || failure.is_some() || is_trouble(wait) { Trouble } else { Progress };
    let since = start_of(state, times, step, wait).or_else(|| {
        let (_, action) = work?;
        action.waited.last().map(|it| it.from).or(action.started).map(Since::from)
    });
    let concern = Concern::new(urgency, about, wait, why).since(since).in_run(run);
    Some(match closed_node(state, wait) {
        Some(node) => concern
            .remedy("To let a drained node take it", format!("usher node resume {}", node.name)),
        None => concern,
    })
}

fn start_of(state: &State, times: &Times<'_>, step: &StepStatus<'_>, wait: &Wait) -> Option<Since> {
    if let Wait::Router { unit, .. } = wait
        && let Some(Life::Draining(draining)) = state.units.get(unit).map(|it| &it.life)
    {
        return Some(draining.started.into());
    }
    state.waits.since(&step.id, wait).map(|time| times.noted(time))
}

/// A node that would end this wait, if it were not drained.
fn closed_node<'a>(state: &'a State, wait: &Wait) -> Option<&'a Node> {
    let is_closed = |node: &&Node| node.cordon.is_some() && node.is_present();
    if let Wait::Node(name, _) = wait {
        return state.nodes.get(name).filter(is_closed);
    }
    let Wait::NoNode { selector, .. } = wait else { return None };
    let fits =
        |node: &&Node| selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
    state.nodes.all().filter(is_closed).find(fits)
}

/// What is wrong with a step, unless it only lacks instances and that has been `explained`.
fn of_condition(step: &StepStatus<'_>, explained: bool) -> Option<Concern> {
    let degraded =
        step.conditions.iter().find(|it| it.kind == ConditionKind::Degraded && it.status)?;
    let what = match degraded.reason {
        Reason::InstancesDown if explained => return None,
        Reason::InstancesDown => "its instances to take requests",
        Reason::Crashing if explained => return None,
        Reason::Crashing => "its instances to stay up",
        Reason::ServiceMissing => "its service",
        Reason::StaleAddresses => "its instances to get the new addresses",
        Reason::RunFailed => "the old release to return",
        Reason::Misplaced | Reason::Drifted | Reason::Unwatched | Reason::DeleteFailed => {
            "a repair"
        }
        // These have concerns of their own.
        Reason::NeedDown | Reason::RouterDown => return None,
        Reason::Ready
        | Reason::NoneReady
        | Reason::NotInstalled
        | Reason::Removing
        | Reason::RunUnderWay
        | Reason::RunHalting
        | Reason::RemoveWhen
        | Reason::Idle
        | Reason::AsExpected => return None,
    };
    let concern = Concern::new(Trouble, About::Step(step.id.clone()), what, &degraded.message);
    Some(concern.remedy("For the evidence", format!("usher describe {}", step.id)))
}
