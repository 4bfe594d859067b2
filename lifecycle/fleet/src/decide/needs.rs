//! Order outside a run: what a replica waits for before it starts, and before it leaves its node.

use std::collections::BTreeSet;

use usher_model::ids::{NodeName, StepId, StepName, UnitId};
use usher_model::spec::{Kind, Plan, Replicas, Step};

use super::foreign;
use crate::planted::Bug;
use crate::record::{Role, Template, Unit};
use crate::state::Tag;
use crate::wait::Lack;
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
    let down = |name: &&StepName| is_down(state, &step(name), node);
    let unmet: Vec<StepName> = template.spec.needs.iter().filter(down).cloned().collect();
    let mut foreign = template.spec.foreign_needs.iter();
    if !unmet.is_empty() {
        return Some(Wait::Needs(unmet));
    } else if let Some(need) = foreign.find(|need| is_down(state, need, node)) {
        return Some(Wait::Foreign(need.clone(), Lack::Down));
    } else if state.steps.get(id)?.rolling().is_some() {
        return None;
    }
    // One that a later revision has changed may now come after the step that asks.
    let is_starting = |step: &StepId| {
        let own = template.revision..=template.revision;
        let revisions = if step.plan == id.plan { own } else { 0..=u64::MAX };
        starts_on(state, step, node).is_some_and(|it| revisions.contains(&it.revision))
            || (!state.roster.any(step, Tag::Working)
                && state.roster.within(step, Tag::Starting, revisions).next().is_some())
    };
    let own = &state.plans.revision(&id.plan, template.revision)?.plan;
    let mut before: Vec<StepId> =
        gates(own, &template.spec).chain(template.spec.all_needs(&id.plan)).collect();
    let (mut seen, mut starting) = (BTreeSet::from([id.clone()]), Vec::new());
    while let Some(step) = before.pop() {
        let is_own = step.plan == id.plan;
        let plan =
            if is_own { Some(own) } else { state.plans.latest(&step.plan).map(|it| &it.plan) };
        if !seen.insert(step.clone()) {
            continue;
        } else if is_starting(&step) {
            starting.push(step);
        } else if let Some((plan, spec)) = plan.and_then(|it| Some((it, it.steps.get(&step.step)?)))
        {
            before.extend(spec.all_needs(&step.plan));
            before.extend(
                (!is_own && spec.job().is_some()).then(|| gates(plan, spec)).into_iter().flatten(),
            );
        }
    }
    let (own, foreign): (Vec<_>, Vec<_>) = starting.into_iter().partition(|it| it.plan == id.plan);
    if own.is_empty() {
        return foreign.into_iter().next().map(|step| Wait::Foreign(step, Lack::Turn));
    }
    Some(Wait::Stage { stage: None, steps: own.into_iter().map(|it| it.step).collect() })
}

/// The steps that open the stages up to this step's.
fn gates<'a>(plan: &'a Plan, step: &Step) -> impl Iterator<Item = StepId> + use<'a> {
    let names = plan.gates().into_iter().take(step.stage).flatten();
    names.map(|step| StepId { plan: plan.name.clone(), step })
}

fn is_down(state: &State, id: &StepId, node: &NodeName) -> bool {
    let Some(step) = state.steps.get(id) else { return false };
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
            foreign::is_down(state, step) || starts_on(state, id, node).is_some()
        }
    }
}

/// The template of the node's own replica of a step with `replicas: all`, while that is starting.
/// One that has failed holds nothing back, as those on other nodes may do its work.
fn starts_on<'a>(state: &'a State, id: &StepId, node: &NodeName) -> Option<&'a Template> {
    let (_, Template { spec, .. }) = state.steps.get(id)?.target()?;
    if spec.replicas != Replicas::All || spec.is_singleton() || Bug::AnyNodeWillDo.is_planted() {
        return None;
    }
    let here = |tag| state.units.beside(id, node).find(|unit| state.roster.has(&unit.id, tag));
    state.template_of(here(Tag::Starting).filter(|_| here(Tag::Working).is_none())?)
}

/// A node is drained as it would be shut down: dependents first, and a plan before those that it needs.
/// Its routers go after the instances,
/// except for what a router itself needs, such as its balancer, and what comes before that.
pub(super) fn users_on_node(state: &State, unit: &Unit) -> Option<Wait> {
    let others = state.units.ids_on(&unit.node).filter(|id| id.step != unit.id.step);
    let others: Vec<&Unit> = others.map(|id| &state.units[id]).filter(|it| it.may_run()).collect();
    let rank = |unit: &Unit| state.template_of(unit).map_or(0, |template| template.rank);
    let needs_plan =
        |a: &Unit, b: &Unit| state.plans.chain(&a.id.step.plan, &b.id.step.plan).is_some();
    let after = |a: &Unit, b: &Unit| match a.id.step.plan == b.id.step.plan {
        true => rank(a) < rank(b),
        false => needs_plan(b, a),
    };
    let carries = |instance: &Unit, router: &Unit| {
        let step = &instance.id.step;
        state.spec_of(router).is_some_and(|spec| {
            spec.router().is_some_and(|it| router.role == Role::Router && !it.routes(step))
                && match step.plan == router.id.step.plan {
                    true => spec.dependencies().any(|name| *name == step.step),
                    false => spec.foreign_needs.contains(step),
                }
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
        (_, Role::Task(..)) => needs_plan(other, unit),
        (_, Role::Guest(_) | Role::Watch | Role::Drift) => false,
    };
    let users: Vec<UnitId> = others.iter().copied().filter(first).map(|it| it.id.clone()).collect();
    (!users.is_empty()).then_some(Wait::Users(users))
}
