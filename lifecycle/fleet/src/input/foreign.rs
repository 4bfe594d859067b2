//! The reasons that other plans give to refuse a run.

use std::collections::BTreeSet;

use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::spec::Plan;
use usher_model::text::list;

use crate::decide::foreign::has_run;
use crate::planted::Bug;
use crate::record::foreign_needs;
use crate::{Rejection, State};

pub(super) fn check(state: &State, plan: &Plan) -> Result<(), Rejection> {
    let (name, mut seen) = (&plan.name, BTreeSet::new());
    for (need, steps) in foreign_needs(&plan.steps) {
        if seen.insert(need.plan.clone())
            && let Some((chain, step)) = state.plans.chain(&need.plan, name).zip(steps.first())
        {
            let links = chain.windows(2).filter_map(|pair| link(state, pair[0], pair[1]));
            return Err(Rejection::Precondition(format!(
                "plans cannot need each other in a cycle: {name}/{step} needs {need}, and {}; nothing \
                 was changed",
                links.collect::<Vec<_>>().join(", and "),
            )));
        }
    }
    let needed = needed(state, name, |step| !plan.steps.contains_key(step));
    refuse(&needed, "which this plan does not have")
}

pub(super) fn check_removal(state: &State, name: &PlanName) -> Result<(), Rejection> {
    refuse(&needed(state, name, |_| true), &format!("so {name} cannot be removed"))
}

fn link(state: &State, from: &PlanName, to: &PlanName) -> Option<String> {
    let (need, steps) = state.plans.get(from)?.needs.iter().find(|(need, _)| need.plan == *to)?;
    Some(format!("{from}/{} needs {need}", steps.first()?))
}

/// Who needs the steps that would go. One that was never done has only been waited for.
fn needed(state: &State, name: &PlanName, goes: impl Fn(&StepName) -> bool) -> Vec<String> {
    let good = state.plans.last_installed(name).filter(|revision| revision.succeeded);
    let latest = state.plans.latest(name).map(|revision| &revision.plan.steps);
    let was_done = |id: &StepId| {
        let job = latest.and_then(|steps| steps.get(&id.step)?.job());
        good.is_some_and(|revision| revision.plan.steps.contains_key(&id.step))
            || state.steps.get(id).is_some_and(|step| step.current.is_some())
            || (job.is_some() && has_run(state, id))
    };
    let mut needed = Vec::new();
    for plan in state.plans.above(name).filter_map(|above| state.plans.get(above)) {
        let lost =
            plan.needs.iter().filter(|(it, _)| it.plan == *name && goes(&it.step) && was_done(it));
        for (need, steps) in lost {
            needed.extend(steps.iter().map(|step| format!("{}/{step} needs {need}", plan.name)));
        }
    }
    needed
}

fn refuse(needed: &[String], why: &str) -> Result<(), Rejection> {
    if needed.is_empty() || Bug::PulledRug.is_planted() {
        return Ok(());
    }
    Err(Rejection::Precondition(format!(
        "{}, {why}; nothing was changed. First remove what needs it, or apply that without the need",
        list(needed),
    )))
}
