//! Order outside a run: what a replica waits for before it starts, and before it leaves its node.

use std::collections::BTreeSet;

use usher_model::ids::{NodeName, StepId, StepName, UnitId};
use usher_model::spec::{Kind, Replicas};

use crate::record::{Installed, Role, Template, Unit};
use crate::state::Tag;
use crate::{State, Wait};

pub(super) fn of_unit(state: &State, unit: &Unit) -> Option<Wait> {
    unmet(state, &unit.id.step, state.template_of(unit)?, &unit.node)
}

/// What a step names in `needs` must be up. What comes before it in other ways, through a job or a
/// gate, holds it back only while that is itself starting: a broken service in an earlier stage
/// must not keep every later one from healing.
pub(super) fn unmet(
    state: &State,
    id: &StepId,
    template: &Template,
    node: &NodeName,
) -> Option<Wait> {
    let step = |name: &StepName| StepId { plan: id.plan.clone(), step: name.clone() };
    let down =
        |name: &&StepName| state.steps.get(&step(name)).is_some_and(|it| is_down(state, it, node));
    let unmet: Vec<StepName> = template.spec.needs.iter().filter(down).cloned().collect();
    if !unmet.is_empty() {
        return Some(Wait::Needs(unmet));
    } else if state.steps.get(id)?.rolling().is_some() {
        return None;
    }
    // One that a later revision has changed may now come after the step that asks.
    let is_starting = |step: &StepId| {
        let starting = || {
            state.roster.within(step, Tag::Starting, template.revision..=template.revision).next()
        };
        !state.roster.any(step, Tag::Working) && starting().is_some()
    };
    let plan = &state.plans.revision(&id.plan, template.revision)?.plan;
    let gates = plan.gates().into_iter().take(template.spec.stage).flatten();
    let mut before: Vec<StepName> = gates.chain(template.spec.needs.iter().cloned()).collect();
    let (mut seen, mut starting) = (BTreeSet::from([id.step.clone()]), Vec::new());
    while let Some(name) = before.pop() {
        if !seen.insert(name.clone()) {
            continue;
        } else if is_starting(&step(&name)) {
            starting.push(name);
        } else if let Some(step) = plan.steps.get(&name) {
            before.extend(step.needs.iter().cloned());
        }
    }
    (!starting.is_empty()).then_some(Wait::Stage { stage: None, steps: starting })
}

fn is_down(state: &State, step: &Installed, node: &NodeName) -> bool {
    let Some((_, Template { spec, .. })) = step.target() else { return false };
    match spec.kind {
        Kind::Resource(_) => {
            let made = step.copies.get(node).is_some_and(|copy| copy.whole);
            spec.replicas == Replicas::All
                && state.nodes.fits(node, spec)
                && !made
                && !step.is_removed()
        }
        Kind::Service(_) | Kind::Router(_) | Kind::Job(_) => {
            !step.is_removed()
                && spec.replicas != Replicas::Count(0)
                && !state.roster.any(&step.id, Tag::Working)
        }
    }
}

/// A node is drained as it would be shut down: dependents first. Its routers go after the instances,
/// except for what a router itself needs, such as its balancer, and what comes before that.
pub(super) fn users_on_node(state: &State, unit: &Unit) -> Option<Wait> {
    let others = state.units.ids_on(&unit.node).filter(|id| id.step != unit.id.step);
    let others: Vec<&Unit> = others.map(|id| &state.units[id]).filter(|it| it.may_run()).collect();
    let rank = |unit: &Unit| state.template_of(unit).map_or(0, |template| template.rank);
    let after = |a: &Unit, b: &Unit| a.id.step.plan == b.id.step.plan && rank(a) < rank(b);
    let carries = |instance: &Unit, router: &Unit| {
        let step = &instance.id.step;
        state.spec_of(router).is_some_and(|spec| {
            spec.router().is_some_and(|it| router.role == Role::Router && it.service != *step)
                && step.plan == router.id.step.plan
                && spec.dependencies().any(|name| *name == step.step)
        })
    };
    let routers = others.iter().copied().chain([unit]).filter(|it| it.role == Role::Router);
    let routers: Vec<&Unit> = routers.collect();
    let is_carrier =
        |it: &&Unit| it.role == Role::Instance && routers.iter().any(|router| carries(it, router));
    let carriers: Vec<&Unit> = others.iter().copied().filter(is_carrier).collect();
    let first = |other: &&Unit| match (&unit.role, &other.role) {
        (Role::Router, role) => {
            *role == Role::Instance
                && !carriers.iter().any(|it| it.id == other.id || after(other, it))
        }
        (_, Role::Router) => carries(unit, other),
        (_, Role::Instance) => after(unit, other),
        (_, Role::Task(..)) => other.id.step.plan == unit.id.step.plan,
        (_, Role::Guest(_) | Role::Watch | Role::Drift) => false,
    };
    let users: Vec<UnitId> = others.iter().copied().filter(first).map(|it| it.id.clone()).collect();
    (!users.is_empty()).then_some(Wait::Users(users))
}
