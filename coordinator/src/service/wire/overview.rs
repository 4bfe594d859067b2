//! The summaries that only an overview has.

use std::collections::BTreeMap;

use usher_fleet::State;
use usher_fleet::record::StepKind;
use usher_fleet::view::{About, Concern, DrainView, PlanStatus, StepStatus};
use usher_proto::field::{or_empty, timestamp, wire_duration};
use usher_proto::v1;

use super::status::condition;
use super::{count, run_summary};

const ROUTERS_OF_A_DRAIN: usize = 20;

pub fn concern(concern: &Concern) -> v1::Concern {
    let (plan, step, router, node) = match &concern.about {
        About::Plan(plan) => (Some(plan), None, None, None),
        About::Step(id) => (Some(&id.plan), Some(&id.step), None, None),
        About::Router(router, id) => (Some(&id.plan), Some(&id.step), Some(router), None),
        About::Node(node) => (None, None, None, Some(node)),
    };
    v1::Concern {
        urgency: concern.urgency.to_string(),
        plan: or_empty(plan),
        step: or_empty(step),
        router: or_empty(router),
        node: or_empty(node),
        waiting_for: concern.waiting_for.clone(),
        because: concern.because.clone(),
        since: concern.since.and_then(|since| timestamp(since.time)),
        or_earlier: concern.since.is_some_and(|since| since.or_earlier),
        remedies: Vec::from_iter(
            concern
                .remedies
                .iter()
                .map(|it| v1::Remedy { purpose: it.purpose.into(), command: it.command.clone() }),
        ),
        run: concern.run.unwrap_or(0),
    }
}

pub fn plan(status: &PlanStatus<'_>) -> v1::PlanSummary {
    let services = status.steps.iter().filter(|step| step.kind == StepKind::Service);
    v1::PlanSummary {
        name: status.name.to_string(),
        revision: status.revision,
        conditions: status.conditions.iter().map(condition).collect(),
        run: status.run.map(run_summary),
        ready: count(services.clone().map(|step| step.ready.min(step.desired)).sum()),
        desired: count(services.map(|step| step.desired).sum()),
    }
}

/// Oldest revision first.
pub fn counts(fleet: &State, step: &StepStatus<'_>) -> Vec<v1::InstanceCount> {
    let mut counts = BTreeMap::<_, u32>::new();
    for view in step.units.iter().filter(|view| !view.unit.is_task()) {
        *counts.entry((fleet.revision_of(view.unit), view.version, view.state)).or_default() += 1;
    }
    let counts = counts.into_iter().map(|((revision, version, state), count)| v1::InstanceCount {
        step: step.id.step.to_string(),
        version: or_empty(version),
        revision: revision.unwrap_or(0),
        state: state.to_string(),
        count,
    });
    counts.collect()
}

pub fn drain(view: DrainView<'_>) -> v1::PendingDrain {
    let words = view.routers.chunk_by(|a, b| a.1 == b.1);
    let words = words.map(|alike| (alike[0].1.to_string(), count(alike.len()))).collect();
    let routers =
        view.routers.into_iter().take(ROUTERS_OF_A_DRAIN).map(|(router, word, trouble)| {
            let (router, word) = (router.id.to_string(), word.to_string());
            v1::RouterWord { router, word, trouble: trouble.unwrap_or_default() }
        });
    v1::PendingDrain {
        instance: view.unit.id.to_string(),
        node: view.unit.node.to_string(),
        cause: view.draining.cause.to_string(),
        started: timestamp(view.draining.started),
        remaining: wire_duration(view.remaining),
        routers: routers.collect(),
        words,
    }
}
