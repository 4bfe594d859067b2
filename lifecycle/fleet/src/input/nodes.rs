//! What an operator asks of nodes: `usher node drain`, `resume` and `forget`, and a look at `env_file`s.

use std::time::Duration;

use usher_model::agent::Order;
use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_model::spec;
use usher_model::text::list;

use super::routers;
use crate::act::nodes::{depart, end_drain, ids_on, instruct};
use crate::act::{record, units};
use crate::planted::Bug;
use crate::record::{Cause, Cordon, CordonState, Event, EventKind, Node, Presence, Role, Unit};
use crate::state::Tag;
use crate::{Answer, Caller, Rejection, State};

pub(super) fn refuse_drain(
    state: &State,
    name: &NodeName,
    allow_outage: bool,
) -> Result<(), Rejection> {
    let node = state.known_node(name)?;
    if node.guest.is_some() {
        return Err(Rejection::Invalid(format!(
            "{name} is a `usher exec`, which usher cannot start again; send it SIGTERM to drain it"
        )));
    }
    let running = state.units.on(name).filter(|unit| unit.is_wanted() && unit.may_run());
    let unknown = state.nodes.strays(name).filter_map(|it| stray_outage(state, name, &it.unit));
    let outages: Vec<String> =
        running.filter_map(|unit| outage(state, unit)).chain(unknown).collect();
    let allow_outage = allow_outage || Bug::UnaskedOutage.is_planted();
    if allow_outage || outages.is_empty() || node.is_draining() || !node.is_present() {
        return Ok(());
    }
    Err(Rejection::Precondition(format!(
        "node {name} has {}, so draining it would be an outage; nothing was changed. Accept that \
         with --allow-outage, or first have another that can take its clients on a node that stays",
        list(&outages)
    )))
}

/// No budget counts what was started after a backup, so it is spared unless it is plainly surplus.
fn stray_outage(state: &State, node: &NodeName, id: &UnitId) -> Option<String> {
    let spec = state.steps.get(&id.step).and_then(|step| step.template()).map(|it| &it.spec);
    let mut others = state.roster.with(&id.step, Tag::Counted);
    let surplus = spec.is_some_and(|spec| !spec.is_pinned())
        && others.any(|other| state.units[&other].node != *node);
    (state.log.is_in_gap(id.serial) && !surplus)
        .then(|| format!("{id} (which no budget counts until its plan is applied)"))
}

/// What a service would be left without, if this unit's node were drained.
fn outage(state: &State, unit: &Unit) -> Option<String> {
    let stays = |node: &NodeName| {
        *node != unit.node && !state.nodes.get(node).is_some_and(Node::is_draining)
    };
    let (spec, step) = (state.spec_of(unit)?, &unit.id.step);
    if unit.role == Role::Instance && spec.is_pinned() {
        // A singleton's standby takes over, though it does not work yet.
        let others = if spec.is_singleton() { Tag::Keeper } else { Tag::Working };
        let alone = !state.roster.with(step, others).any(|other| stays(&state.units[&other].node));
        return alone.then(|| format!("the only instance of {step} (which is pinned there)"));
    }
    let own =
        spec.router().filter(|router| unit.role == Role::Router && !router.balancer.is_shared())?;
    // Clients of a proxy cannot turn to HAProxy, nor the other way round.
    let kind = state.routers.get(&unit.router_id()).map(|it| &it.kind);
    // Nor can they turn to another port. That of a router outside a plan is not known.
    let port = |router: &spec::Router| router.address().map(|at| at.port());
    let is_alike = |other: &StepId| {
        let template = state.steps.get(other).and_then(|step| step.template());
        template.and_then(|it| it.spec.router()).is_some_and(|other| port(other) == port(own))
    };
    let is_relieved = |service: &&StepId| {
        let mut others = state.routers.of(service).filter(|(it, _)| {
            it.port == own.port && !it.transient && kind.is_none_or(|kind| *kind == it.kind)
        });
        others.any(|(it, contact)| {
            contact.is_live()
                && it.id.placement().is_none_or(|(step, node)| stays(&node) && is_alike(&step))
        })
    };
    let bereft: Vec<&StepId> = own.services().filter(|service| !is_relieved(service)).collect();
    (!bereft.is_empty())
        .then(|| format!("{step} (the last router of {} of its kind and port)", list(&bereft)))
}

pub(super) fn drain(
    state: &mut State,
    caller: &Caller,
    name: &NodeName,
    force: bool,
    deadline: Duration,
) -> Answer {
    let cordon = match state.nodes.get(name).and_then(|node| node.cordon.clone()) {
        // A restored store may have it as drained, though it has taken work since.
        Some(Cordon { state: CordonState::Drained, .. })
            if state.nodes.strays(name).next().is_none() =>
        {
            return Answer::Done;
        }
        Some(cordon @ Cordon { state: CordonState::Draining, .. }) => {
            Cordon { force, deadline, ..cordon }
        }
        Some(Cordon { state: CordonState::Failed(_) | CordonState::Drained, .. }) | None => {
            let trace = caller.trace.map(|trace| trace.child("node drain"));
            let event = Event::new(EventKind::NodeDraining, format!("node {name} is draining"));
            record(state, Event { trace, ..event.of_node(name).by(&caller.actor) });
            let (started, parent_span) =
                (state.clock.wall(), caller.trace.map(|trace| trace.span_id));
            Cordon { state: CordonState::Draining, force, deadline, started, trace, parent_span }
        }
    };
    state.nodes.set_cordon(name, Some(cordon), state.clock.now());
    let unrouted = state
        .nodes
        .strays(name)
        .map(|it| it.unit.clone())
        .filter(|it| !state.units.is_on(it, name));
    for unit in unrouted.collect::<Vec<_>>() {
        instruct(state, name, Order::Stop { unit, trace: None });
    }
    Answer::Done
}

pub(super) fn resume(
    state: &mut State,
    caller: &Caller,
    name: &NodeName,
) -> Result<Answer, Rejection> {
    if state.known_node(name)?.cordon.is_some() {
        end_drain(state, name, Some("the node was resumed".to_owned()));
        state.nodes.set_cordon(name, None, state.clock.now());
        let event = Event::new(EventKind::NodeResumed, format!("node {name} takes work again"));
        record(state, event.of_node(name).by(&caller.actor));
    }
    Ok(Answer::Done)
}

/// Takes the operator's word that the node is gone for good, with all that was on it.
pub(super) fn forget(
    state: &mut State,
    caller: &Caller,
    name: &NodeName,
) -> Result<Answer, Rejection> {
    state.known_node(name)?;
    if state.nodes.is_reachable(name) {
        return Err(Rejection::Precondition(format!(
            "the agent of node {name} is running; drain the node and stop its agent first"
        )));
    }
    let event = Event::new(EventKind::NodeForgotten, format!("node {name} was forgotten"));
    depart(state, name, Presence::Lost, event.by(&caller.actor));
    for router in state.routers.placed_on(name).cloned().collect::<Vec<_>>() {
        routers::forget(state, caller, &router)?;
    }
    for id in ids_on(state, name) {
        state.units.discard(&id, Cause::Replaced);
        units::write_off(state, &id);
    }
    state.nodes.forget(name);
    state.steps.forget_node(name);
    state.history.forget_node(name);
    Ok(Answer::Done)
}

pub(super) fn examine(state: &mut State, plan: &PlanName, round: u64) -> Answer {
    for node in state.env_file_nodes(plan) {
        state.nodes.examine(&node, Some(round));
        instruct(state, &node, Order::Examine { round });
    }
    Answer::Done
}
