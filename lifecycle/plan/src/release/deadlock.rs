//! Tells a deadlock among objects in words, against the lines of the manifests and of the plan.

use std::collections::BTreeSet;

use usher_manifests::{Cycle, Party, Reason, Wait};
use usher_model::ids::StepName;
use usher_model::spec::Plan;

use crate::diagnostic::Problem;
use crate::read::places::Places;
use crate::report::{Finding, Span, quote};
use crate::verify::remedy;

/// How many waits of one cycle are shown.
const WAITS: usize = 14;

/// `all` are the plan's cycles: one change to a gate should resolve all that lead through it.
pub(super) fn explain(cycle: &Cycle, all: &[Cycle], plan: &Plan, places: &Places) -> Finding {
    let cause = match gate(cycle) {
        Some((stage, _)) => {
            format!("that is behind the gate of stage {}", quote(&plan.stages[stage].name))
        }
        None if cycle.waits.len() == 1 => "so it never can".to_owned(),
        None => "that waits for it in turn".to_owned(),
    };
    let sentence = format!(
        "{} {}, and {cause}",
        name(&cycle.waits[0].waiter, plan),
        predicate(cycle, 0, plan)
    );
    // What a step adopts is in the cluster already, and so need not be waited for.
    let adopts = |wait: &Wait| {
        let step = step_of(&wait.waiter).and_then(|name| plan.steps.get(name));
        step.and_then(|step| step.manifests()).is_some_and(|it| it.adopt)
    };
    let mut finding = match cycle.certain && !cycle.waits.iter().any(adopts) {
        true => Finding::error(Problem::Deadlock, format!("deadlock: {sentence}")),
        false => Finding::warning(Problem::Deadlock, format!("possible deadlock: {sentence}")),
    };
    let hidden = cycle.waits.len().saturating_sub(WAITS);
    for (at, Wait { waiter, .. }) in cycle.waits.iter().enumerate() {
        if (WAITS - 1..WAITS - 1 + hidden).contains(&at) {
            continue;
        }
        let mut words = predicate(cycle, at, plan);
        if hidden > 0 && at + 1 == cycle.waits.len() {
            words += &format!(" ({hidden} links before this one are left out)");
        }
        finding = match waiter {
            Party::Object { reference, place, .. } => {
                finding.in_file(place, reference.to_string(), words)
            }
            Party::Step(_) | Party::Stage(_) => {
                let span = span(cycle, at, places).unwrap_or_default();
                finding.label(span, format!("{} {words}", name(waiter, plan)))
            }
        };
    }
    finding.help(fix(cycle, all, plan))
}

fn name(party: &Party, plan: &Plan) -> String {
    match party {
        Party::Object { reference, .. } => reference.to_string(),
        Party::Step(step) => format!("`{step}`"),
        Party::Stage(stage) => {
            format!("stage {}", quote(plan.stages.get(*stage).map_or("", |it| &it.name)))
        }
    }
}

fn step_of(party: &Party) -> Option<&StepName> {
    match party {
        Party::Object { step, .. } => step.as_ref(),
        Party::Step(step) => Some(step),
        Party::Stage(_) => None,
    }
}

/// The rest of a sentence whose subject is the waiter.
fn predicate(cycle: &Cycle, at: usize, plan: &Plan) -> String {
    let it = name(cycle.awaited(at), plan);
    match &cycle.waits[at].reason {
        Reason::InStep => format!("is applied by {it}"),
        Reason::Contains => format!("is not done until {it} is ready"),
        Reason::Needs => format!("needs {it}"),
        Reason::Uses => format!("uses {it}"),
        Reason::Stage => format!("is in {it}"),
        Reason::Sequence => format!("opens after {it}"),
        Reason::Gate => format!("opens only once {it} is done"),
        Reason::Wave => format!("comes after {it}, which is an earlier hook or in an earlier wave"),
        Reason::Namespace => format!("cannot be created before {it}"),
        Reason::Kind => format!("cannot be created before {it} serves its kind"),
        Reason::Account | Reason::Input => format!("cannot start without {it}"),
        Reason::Rights => format!("gets its rights from {it}"),
        Reason::Refers => format!("refers to {it}"),
        Reason::Certificate { secret } => {
            format!("cannot start without Secret {secret}, which comes from {it}")
        }
        Reason::Hint { secret, role } => {
            format!(
                "probably needs Secret {secret}, which its {role} names and which comes from {it}"
            )
        }
        Reason::MayNeed => format!("may need {it}"),
        Reason::Backend => format!("is served by {it}"),
        Reason::Guard { configuration, pods: false } => {
            format!("is refused by {configuration} until {it} answers")
        }
        Reason::Guard { configuration, pods: true } => {
            format!("has its pods refused by {configuration} until {it} answers")
        }
        Reason::Checked => format!("is checked by {it}"),
        Reason::Last => format!("must not be in force before {it}"),
    }
}

/// Where the plan says that a step or a stage waits.
fn span(cycle: &Cycle, at: usize, places: &Places) -> Option<Span> {
    let (Wait { waiter, reason }, awaited) = (&cycle.waits[at], step_of(cycle.awaited(at)));
    match waiter {
        Party::Object { .. } => None,
        Party::Stage(stage) => {
            let before = places.stages.get(stage.checked_sub(1)?)?;
            Some(*awaited.and_then(|step| before.wait_for.get(step)).unwrap_or(&before.name))
        }
        Party::Step(step) => {
            let own = places.steps.get(step)?;
            let listed = awaited.and_then(|step| own.needs.get(step).or(own.uses.get(step)));
            Some(if *reason == Reason::Stage { own.stage } else { *listed.unwrap_or(&own.name) })
        }
    }
}

/// The first wait of a sort: its index.
fn find(cycle: &Cycle, reason: &Reason) -> Option<usize> {
    cycle.waits.iter().position(|wait| wait.reason == *reason)
}

/// The stage whose gate the cycle leads through, and the step that the gate waits for.
fn gate(cycle: &Cycle) -> Option<(usize, &StepName)> {
    let at = find(cycle, &Reason::Gate)?;
    let Party::Stage(opened) = cycle.waits[at].waiter else { return None };
    Some((opened.checked_sub(1)?, step_of(cycle.awaited(at))?))
}

fn fix(cycle: &Cycle, all: &[Cycle], plan: &Plan) -> String {
    let pair = |at: usize| (name(&cycle.waits[at].waiter, plan), name(cycle.awaited(at), plan));
    if let Some((stage, _)) = gate(cycle) {
        let stuck: BTreeSet<&StepName> =
            all.iter().filter_map(gate).filter(|it| it.0 == stage).map(|it| it.1).collect();
        let stuck = plan.followers(|step| stuck.contains(step));
        let free = plan.gates().swap_remove(stage).into_iter().filter(|step| !stuck.contains(step));
        let later = find(cycle, &Reason::Stage).and_then(|at| step_of(&cycle.waits[at].waiter));
        return remedy(&plan.stages[stage].name, &free.collect(), later.cloned().as_slice());
    }
    if let Some((step, other)) = find(cycle, &Reason::Needs).map(pair) {
        return format!(
            "take {other} out of the `needs` of {step}: usher infers the order of their objects"
        );
    }
    let (waiter, awaited) = pair(0);
    if matches!(cycle.waits[0].reason, Reason::Guard { .. }) {
        return format!(
            "exempt {waiter} with the webhook's `namespaceSelector` or `objectSelector`\n\
             or put the webhook's configuration in a later wave or step than {awaited}"
        );
    }
    match cycle.waits[0].waiter {
        Party::Object { is_hook: true, .. } => {
            format!("make {awaited} a hook of the same event, with a lower weight")
        }
        Party::Object { .. } | Party::Step(_) | Party::Stage(_) => {
            format!(
                "give {awaited} a wave that is no later than that of {waiter}, and no hook event after it"
            )
        }
    }
}
