//! Available, Progressing and Degraded.

use super::ConditionKind::{Available, Degraded, Progressing};
use super::{Condition, ConditionKind, Reason, RouterState, RouterView, StepState, StepStatus};
use crate::record::{PlanState, Run, RunKind};

fn condition(kind: ConditionKind, status: bool, reason: Reason, message: String) -> Condition {
    Condition { kind, status, reason, message }
}

/// Each has commas and "and"s of its own, so only a semicolon sets them apart.
fn clauses<T: AsRef<str>>(all: &[T]) -> String {
    const SHOWN: usize = 5;
    let more = (all.len() > SHOWN).then(|| format!("and {} more", all.len() - SHOWN));
    let shown = all.iter().take(SHOWN).map(AsRef::as_ref);
    shown.chain(more.as_deref()).collect::<Vec<_>>().join("; ")
}

fn count(step: &StepStatus<'_>) -> String {
    format!("{} has {} of {} ready", step.id, step.ready, step.desired)
}

fn shortfall(step: &StepStatus<'_>) -> String {
    let count = count(step);
    if step.message.is_empty() { count } else { format!("{count}: {}", step.message) }
}

/// `trouble` is what is wrong with it though it has its instances.
pub(super) fn of_step(step: &StepStatus<'_>, trouble: Option<(Reason, String)>) -> Vec<Condition> {
    // A resource that is half upgraded is not known to be down.
    let unknown = trouble.as_ref().is_some_and(|(reason, _)| *reason == Reason::Unwatched);
    let idle = step.desired == 0 && step.state != StepState::Absent;
    let available = match step.ready > 0 || idle || unknown {
        true => condition(Available, true, Reason::Ready, String::new()),
        false => condition(Available, false, Reason::NoneReady, shortfall(step)),
    };
    let degraded = match trouble {
        // It is the likely cause of any that are down.
        Some((reason @ Reason::StaleAddresses, message)) => {
            condition(Degraded, true, reason, format!("{message}; {}", count(step)))
        }
        _ if step.state == StepState::Degraded && step.ready < step.desired && !unknown => {
            condition(Degraded, true, Reason::InstancesDown, shortfall(step))
        }
        Some((reason, message)) => {
            condition(Degraded, true, reason, format!("{}: {message}", step.id))
        }
        None => condition(Degraded, false, Reason::AsExpected, String::new()),
    };
    vec![available, degraded]
}

/// A step that is removed on purpose has no say in its plan's conditions, unless its delete fails.
/// What it needs of other plans counts as its own steps do: `outages` tells of those that are down.
pub(super) fn of_plan(
    state: Option<PlanState>,
    run: Option<&Run>,
    failed: Option<&Run>,
    steps: &[StepStatus<'_>],
    routers: &[RouterView<'_>],
    outages: &[String],
) -> Vec<Condition> {
    let under_way = run.filter(|run| run.ended.is_none());
    let down = steps.iter().filter(|step| step.conditions.first().is_some_and(|c| !c.status));
    let down: Vec<String> = down.map(shortfall).collect();
    let available = match (state, under_way) {
        (_, Some(Run { kind: RunKind::Remove, .. })) => {
            condition(Available, false, Reason::Removing, "the plan is being removed".to_owned())
        }
        (Some(PlanState::New), _) => condition(
            Available,
            false,
            Reason::NotInstalled,
            "the plan is not installed whole".to_owned(),
        ),
        _ if !down.is_empty() => condition(Available, false, Reason::NoneReady, clauses(&down)),
        _ if !outages.is_empty() => condition(Available, false, Reason::NeedDown, clauses(outages)),
        _ => condition(Available, true, Reason::Ready, String::new()),
    };

    let halting = under_way.is_some_and(|run| run.failure.is_some());
    let moving = steps.iter().filter(|step| {
        matches!(step.state, StepState::Progressing | StepState::Removing)
            || (halting && !step.waits.is_empty())
    });
    let moving = moving.map(|step| match step.waits.first() {
        Some(wait) => format!("{} waits for {wait}", step.id),
        None => format!("{} is {}", step.id, step.state),
    });
    let moving = clauses(&moving.collect::<Vec<_>>());
    let progressing = match under_way {
        Some(run) => {
            let (reason, how) = match halting {
                true => (Reason::RunHalting, "halting"),
                false => (Reason::RunUnderWay, "under way"),
            };
            let what = format!("run {} ({}) is {how}", run.id.number, run.kind.name());
            let message = if moving.is_empty() { what } else { format!("{what}: {moving}") };
            condition(Progressing, true, reason, message)
        }
        None if !moving.is_empty() => condition(Progressing, true, Reason::RemoveWhen, moving),
        None => condition(Progressing, false, Reason::Idle, String::new()),
    };

    let of_steps = |reason| {
        let causes =
            steps.iter().filter_map(|step| step.conditions.get(1)).filter(|it| it.reason == reason);
        (reason, clauses(&causes.map(|it| &it.message).collect::<Vec<_>>()))
    };
    let out = routers.iter().filter(|r| {
        matches!(r.state, RouterState::Silent | RouterState::Faulty) && !r.router.transient
    });
    let out = out.map(|view| match view.fault {
        Some(fault) => format!("router {}: {fault}", view.router.id),
        None => format!("router {} is silent", view.router.id),
    });
    let out: Vec<String> = out.collect();
    let failed = failed.and_then(|run| {
        Some(format!("run {} failed: {}", run.id.number, run.failure.as_ref()?.message))
    });
    // A failed run comes first, as it may be the cause of the rest.
    let causes = [
        (Reason::RunFailed, failed.unwrap_or_default()),
        of_steps(Reason::RunFailed),
        of_steps(Reason::InstancesDown),
        of_steps(Reason::Crashing),
        (Reason::NeedDown, clauses(outages)),
        (Reason::RouterDown, clauses(&out)),
        of_steps(Reason::ServiceMissing),
        of_steps(Reason::StaleAddresses),
        of_steps(Reason::Misplaced),
        of_steps(Reason::Drifted),
        of_steps(Reason::Unwatched),
        of_steps(Reason::DeleteFailed),
    ];
    let (reasons, messages): (Vec<_>, Vec<_>) =
        causes.into_iter().filter(|(_, text)| !text.is_empty()).unzip();
    let reason = reasons.first().copied().unwrap_or(Reason::AsExpected);
    let degraded = condition(Degraded, !reasons.is_empty(), reason, messages.join("; "));
    vec![available, progressing, degraded]
}
