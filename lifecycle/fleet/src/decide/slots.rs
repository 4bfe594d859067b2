//! A step's numbered slots: which there are, and who fills those that are vacant.
//!
//! A slot is bound to a node if its service is pinned, or has `replicas: all`.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{NodeName, UnitId};
use usher_model::spec::{Replicas, Step};

use super::place::{choose_nodes, no_node};
use super::replica::{Fate, fate, merit};
use super::{Decision, Move, pins, strays};
use crate::State;
use crate::record::{Installed, Node, Role};
use crate::state::{Rank, Tag};
use crate::wait::MOST_WAITS;

pub(super) fn layout(state: &State, step: &Installed) -> Option<Decision> {
    let (id, spec) = (step.id.clone(), &step.template()?.spec);
    let next = match spec.replicas {
        _ if step.is_going() || spec.resource().is_some() => Move::SetSlots(id, BTreeMap::new()),
        _ if spec.is_pinned() => strays::repin(state, step, spec)
            .or_else(|| pins::complete(state, step, spec))
            .unwrap_or_else(|| Move::SetSlots(id, pins::slots(&step.pins, spec))),
        Replicas::Count(count) => Move::SetSlots(id, (0..count).map(|slot| (slot, None)).collect()),
        Replicas::All => Move::KeepBoundSlots(id),
    };
    Some([next].into())
}

/// With `replicas: all`, a node has one slot while it takes work, or keeps what it runs.
pub(super) fn on_node(state: &State, step: &Installed, spec: &Step, name: &NodeName) -> Vec<Move> {
    let replicas =
        || state.units.beside(&step.id, name).filter(|it| it.is_replica() && it.is_wanted());
    let wanted = !step.is_going()
        && match state.nodes.get(name).filter(|node| Node::takes_work(node)) {
            Some(node) => spec.matches(&node.labels),
            None => replicas().any(|unit| fate(state, step, unit) == Fate::Candidate),
        };
    let slots: Vec<u32> = state.roster.slots_on(&step.id, name).collect();
    if !wanted || !slots.is_empty() {
        let closed = slots.into_iter().skip(usize::from(wanted));
        return closed.map(|slot| Move::BindSlot(step.id.clone(), slot, None)).collect();
    }
    let closed = |slot: &u32| state.roster.slot(&step.id, *slot).is_none();
    let own = replicas().filter_map(|unit| unit.slot).find(closed);
    let slot = own.or_else(|| {
        let end = state.roster.slots(&step.id).next_back().map_or(0, |(last, _)| last + 1);
        let gapless = end as usize == state.roster.slot_count(&step.id);
        let unused =
            |slot: &u32| closed(slot) && state.units.in_slot(&step.id, *slot).next().is_none();
        (if gapless { end } else { 0 }..u32::MAX).find(unused)
    });
    slot.map(|slot| Move::BindSlot(step.id.clone(), slot, Some(name.clone()))).into_iter().collect()
}

pub(super) fn fill(state: &State, step: &Installed) -> Option<Decision> {
    let (id, roster) = (&step.id, &state.roster);
    let mut decision = Decision::from(seat(state, step));
    let Some((edition, template)) = step.target() else { return Some(decision) };
    let spec = &template.spec;
    if !decision.moves.is_empty()
        || step.awaits_verdict()
        || step.is_going()
        || spec.resource().is_some()
    {
        return Some(decision);
    }
    let role = if spec.router().is_some() { Role::Router } else { Role::Instance };
    let create = |slot, node| Move::Create {
        step: id.clone(),
        node,
        role: role.clone(),
        edition,
        slot: Some(slot),
    };
    let mut unbound = Vec::new();
    for slot in roster.vacancies(id) {
        match roster.slot(id, slot).flatten() {
            None => unbound.push(slot),
            Some(node) if let Some(wait) = state.nodes.closure(node) => {
                decision.wait(
                    id,
                    Rank::Vacant,
                    (decision.waits.len() < MOST_WAITS).then_some(wait),
                );
            }
            Some(node) => decision.moves.push(create(slot, node.clone())),
        }
    }
    let mut nodes = Vec::new();
    if !unbound.is_empty() && !spec.is_pinned() {
        let taken: Vec<_> =
            roster.with(id, Tag::Keeper).map(|it| state.units[&it].node.clone()).collect();
        nodes = choose_nodes(state, id, spec, &taken, unbound.len());
    }
    if nodes.len() < unbound.len() || (spec.replicas == Replicas::All && roster.slot_count(id) == 0)
    {
        decision.wait(id, Rank::Vacant, [no_node(state, spec)]);
    }
    decision.moves.extend(unbound.into_iter().zip(nodes).map(|(slot, node)| create(slot, node)));
    Some(decision)
}

/// A replica with no slot takes a vacant one, or that of a keeper which works less well than it does.
fn seat(state: &State, step: &Installed) -> Vec<Move> {
    let (id, roster) = (&step.id, &state.roster);
    if !roster.any(id, Tag::Unseated) || !(roster.has_vacancy(id) || roster.any(id, Tag::Idle)) {
        return Vec::new();
    }
    let (mut moves, mut unbound, mut seated) = (Vec::new(), Vec::new(), BTreeSet::new());
    for slot in roster.vacancies(id) {
        let Some(node) = roster.slot(id, slot).flatten() else {
            unbound.push((slot, None));
            continue;
        };
        let free = |unit: &&UnitId| roster.has(unit, Tag::Unseated) && !seated.contains(unit);
        if let Some(unit) = state.units.beside(id, node).map(|unit| &unit.id).find(free) {
            seated.insert(unit);
            moves.push(Move::Seat(unit.clone(), slot));
        }
    }
    let idle = roster.with(id, Tag::Idle).map(|it| &state.units[&it]);
    let idle = idle.filter_map(|unit| Some((unit.slot?, Some(unit))));
    unbound.extend(idle.filter(|(slot, _)| roster.slot(id, *slot) == Some(None)));
    if unbound.is_empty()
        || state.steps.get(id).and_then(Installed::template).is_some_and(|it| it.spec.is_pinned())
    {
        return moves;
    }
    let mut unseated: Vec<_> = roster.with(id, Tag::Unseated).map(|it| &state.units[&it]).collect();
    unseated.retain(|unit| !seated.contains(&unit.id));
    unseated.sort_by_cached_key(|unit| merit(state, unit));
    for ((slot, keeper), unit) in unbound.into_iter().zip(unseated) {
        if keeper.is_none_or(|keeper| merit(state, unit) < merit(state, keeper)) {
            moves.push(Move::Seat(unit.id.clone(), slot));
        }
    }
    moves
}
