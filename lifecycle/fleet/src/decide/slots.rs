//! A step's numbered slots: which there are, and who fills those that are vacant.
//!
//! A slot is bound to a node if its service is pinned, or has `replicas: all`.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{Edition, NodeName};
use usher_model::spec::{Replicas, Step};

use super::place::{choose_nodes, no_node};
use super::replica::{Fate, fate, merit};
use super::{Decision, Move, pins, spread, strays};
use crate::State;
use crate::record::{Cause, Installed, Node, Role, Unit};
use crate::state::{Rank, Tag};
use crate::wait::MOST_WAITS;

pub(super) fn is_scaled_to_zero(spec: &Step) -> bool {
    spec.replicas == Replicas::Count(0)
}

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
    let mut decision = Decision::from(seat(state, step));
    let Some((edition, template)) = step.target() else { return Some(decision) };
    if step.awaits_verdict() || step.is_going() || template.spec.resource().is_some() {
        return Some(decision);
    }
    // During a canary, the slots that it spares are filled with the old release.
    let old = step.canary().and(step.current).and_then(|it| step.templates.get_key_value(&it));
    let old = old.map(|(edition, template)| (*edition, template, true));
    for (edition, template, spared) in [(edition, template, false)].into_iter().chain(old) {
        if decision.moves.is_empty() {
            let slots =
                state.roster.vacancies(&step.id).filter(|it| step.spares(Some(*it)) == spared);
            create(state, step, (edition, &template.spec), slots, &mut decision);
        }
    }
    if template.spec.replicas == Replicas::All && state.roster.slot_count(&step.id) == 0 {
        decision.wait(&step.id, Rank::Vacant, [no_node(state, &template.spec)]);
    }
    Some(decision)
}

fn create(
    state: &State,
    step: &Installed,
    (edition, spec): (Edition, &Step),
    slots: impl Iterator<Item = u32>,
    decision: &mut Decision,
) {
    let (id, roster) = (&step.id, &state.roster);
    let role = if spec.router().is_some() { Role::Router } else { Role::Instance };
    let create = |slot, node| Move::Create {
        step: id.clone(),
        node,
        role: role.clone(),
        edition,
        slot: Some(slot),
    };
    let had_pin = |slot| step.rolling().is_some_and(|it| it.earlier_pins.contains_key(&slot));
    let mut unbound = Vec::new();
    for slot in slots {
        let resumed =
            || state.units.in_slot(id, slot).find_map(|old| spread::destination(state, step, old));
        match roster.slot(id, slot).flatten().or_else(resumed) {
            None => unbound.push(slot),
            Some(node) if let Some(wait) = state.nodes.closure(node) => {
                decision.wait(
                    id,
                    Rank::Vacant,
                    (decision.waits.len() < MOST_WAITS).then_some(wait),
                );
            }
            // Only the new release selects this node.
            Some(node)
                if step.spares(Some(slot)) && !had_pin(slot) && !state.nodes.fits(node, spec) => {}
            Some(node) => decision.moves.push(create(slot, node.clone())),
        }
    }
    let mut nodes = Vec::new();
    if !unbound.is_empty() && !spec.is_pinned() {
        let taken: Vec<_> =
            roster.with(id, Tag::Keeper).map(|it| state.units[&it].node.clone()).collect();
        nodes = choose_nodes(state, id, spec, &taken, unbound.len());
    }
    decision.wait(id, Rank::Vacant, (nodes.len() < unbound.len()).then(|| no_node(state, spec)));
    // Where it can, a replacement takes its own predecessor's node, and so is in no other's way.
    let mut free: BTreeMap<NodeName, usize> = BTreeMap::new();
    nodes.into_iter().for_each(|node| *free.entry(node).or_default() += 1);
    let mut placed = BTreeMap::new();
    // Displaced ones choose last, so that they stay the ones that crowd a node.
    unbound
        .sort_by_cached_key(|slot| state.units.in_slot(id, *slot).any(|it| it.displaced.is_some()));
    for slot in &unbound {
        let own = state.units.in_slot(id, *slot).find(|old| free.get(&old.node) > Some(&0));
        if let Some(Unit { node, .. }) = own {
            free.entry(node.clone()).and_modify(|count| *count -= 1);
            placed.insert(*slot, node.clone());
        }
    }
    let mut rest = free.into_iter().flat_map(|(node, count)| std::iter::repeat_n(node, count));
    let nodes = unbound
        .into_iter()
        .filter_map(|it| Some((it, placed.remove(&it).or_else(|| rest.next())?)));
    decision.moves.extend(nodes.map(|(slot, node)| create(slot, node)));
}

/// An instance has been told its slot as its ordinal, and so never takes another. Only routers, and the
/// instances of format 1, take a vacant one.
fn seat(state: &State, step: &Installed) -> Vec<Move> {
    let (id, roster) = (&step.id, &state.roster);
    if !roster.any(id, Tag::Unseated) || !(roster.has_vacancy(id) || roster.any(id, Tag::Idle)) {
        return Vec::new();
    }
    let unseated = || roster.with(id, Tag::Unseated).map(|it| &state.units[&it]);
    let is_free = |unit: &&Unit| unit.slot.is_none() || unit.role == Role::Router;
    let mut free: Vec<&Unit> = unseated().filter(is_free).collect();
    free.sort_by_cached_key(|unit| merit(state, unit));
    let (mut free, mut moves, mut seated) = (free.into_iter(), Vec::new(), BTreeSet::new());
    let pinned = step.template().is_some_and(|it| it.spec.is_pinned());
    for slot in roster.vacancies(id) {
        let unit = match roster.slot(id, slot).flatten() {
            Some(node) => (state.units.beside(id, node).filter(is_free))
                .find(|unit| roster.has(&unit.id, Tag::Unseated) && !seated.contains(&unit.id)),
            None => free.find(|unit| !pinned && !seated.contains(&unit.id)),
        };
        seated.extend(unit.map(|unit| &unit.id));
        moves.extend(unit.map(|unit| Move::Seat(unit.id.clone(), slot)));
    }
    // A scale-down would wait for ever for an old keeper that does not work, so that is replaced.
    let Some(rolling) = step.rolling().filter(|_| moves.is_empty() && !pinned) else {
        return moves;
    };
    let idle = roster.with(id, Tag::Idle);
    let idle =
        idle.filter(|unit| unit.serial <= rolling.since && !roster.has(unit, Tag::Reloading));
    let surplus = unseated().filter(|unit| roster.has(&unit.id, Tag::Working));
    idle.zip(surplus).map(|(unit, _)| Move::Discard(unit, Cause::ScaleDown)).collect()
}
