//! Spreading a service again after `usher node resume`.
//!
//! Only an instance that the node's drain displaced can go back, and each is considered once. So
//! nothing else moves, and the moving ends.

use std::collections::BTreeMap;

use usher_model::ids::{NodeName, StepId};
use usher_model::spec::{Replicas, Step};

use super::ready::{self, Strictness, works};
use super::{Decision, Move};
use crate::planted::Bug;
use crate::record::{Cause, Displaced, Installed, Node, Progress, Role, Unit};
use crate::state::{Deadline, Tag};
use crate::{State, Wait};

/// To move a singleton or a pinned instance is an outage. The others have one to a node at most.
fn can_be_lopsided(spec: &Step) -> bool {
    matches!(spec.replicas, Replicas::Count(2..))
        && !(spec.is_exclusive() || spec.is_singleton() || spec.is_pinned())
}

/// What a new replica takes over from the one that it replaces.
pub(crate) fn displacement(state: &State, new: &Unit) -> Option<Displaced> {
    state.spec_of(new).filter(|spec| new.role == Role::Instance && can_be_lopsided(spec))?;
    let is_closed = |node: &&NodeName| state.nodes.get(node).is_some_and(|it| !it.takes_work());
    let is_cordoned =
        |node: &&NodeName| state.nodes.get(node).is_some_and(|it| it.cordon.is_some());
    let from = state.units.in_slot(&new.id.step, new.slot?).find_map(|old| {
        let earlier = old.displaced.as_ref().map(|it| &it.from).filter(is_closed);
        earlier.or(Some(&old.node).filter(is_cordoned))
    })?;
    Some(Displaced { from: from.clone(), returning: false })
}

pub(super) fn tag(state: &State, unit: &Unit) -> Option<Tag> {
    let Displaced { from, returning } =
        unit.displaced.as_ref().filter(|_| state.nodes.is_present(&unit.node))?;
    let is_due = || state.nodes.get(from).is_none_or(Node::takes_work) && unit.is_wanted();
    if *returning { Some(Tag::Returning) } else { is_due().then_some(Tag::Homesick) }
}

/// The node on which it is to be replaced now.
pub(super) fn destination<'a>(
    state: &State,
    step: &Installed,
    unit: &'a Unit,
) -> Option<&'a NodeName> {
    let node = unit.returns_to().filter(|_| step.progress == Progress::Steady)?;
    let spec = &step.target()?.1.spec;
    let is_open = state.nodes.closure(node).is_none() && state.nodes.fits(node, spec);
    (is_open && can_be_lopsided(spec)).then_some(node)
}

/// Nothing is urgent here, so it serves until its successor does, whatever `max_unavailable` allows.
/// Only a successor that the surge has no room for is given its place first.
pub(super) fn successor(state: &State, unit: &Unit) -> Option<Wait> {
    let (step, slot) = (&unit.id.step, u64::from(unit.slot?));
    state.roster.slot(step, unit.slot?)?;
    let new = state.roster.within(step, Tag::Keeper, slot..=slot).next();
    let relieved = new.is_some_and(|id| {
        let new = &state.units[&id];
        state.roster.has(&id, Tag::Startable)
            || (works(state, new) && ready::addition(state, new, Strictness::USUAL).is_none())
    });
    (!relieved).then(|| Wait::Relief { unit: unit.id.clone(), others: 1 })
}

/// One instance of a service at a time.
pub(super) fn decide(state: &State, step: &Installed) -> Decision {
    let (id, roster) = (&step.id, &state.roster);
    let deadline = Deadline::Return(id.clone());
    let is_timed = state.deadlines.is_running(&deadline);
    let Some(spec) = step.template().map(|it| &it.spec) else { return Decision::default() };
    if let Some(old) = roster.with(id, Tag::Returning).next() {
        let until = Some(state.clock.now() + spec.deadline);
        let timer = (!is_timed).then_some(Move::SetDeadline(deadline, until));
        return reconsider(state, step, &state.units[&old]).or(timer).into();
    } else if is_timed {
        return [Move::SetDeadline(deadline, None)].into();
    } else if !roster.any(id, Tag::Homesick) || !is_at_rest(state, step) {
        return Decision::default();
    }
    let mut counts: BTreeMap<&NodeName, usize> = BTreeMap::new();
    for keeper in roster.with(id, Tag::Keeper) {
        *counts.entry(&state.units[&keeper].node).or_default() += 1;
    }
    let count = |node: &NodeName| counts.get(node).copied().unwrap_or(0);
    let homesick = || {
        let units = roster.with(id, Tag::Homesick).map(|unit| &state.units[&unit]);
        units.filter_map(|unit| Some((unit, &unit.displaced.as_ref()?.from)))
    };
    let evens_out = |(unit, home): &(&Unit, &NodeName)| {
        (count(&unit.node) >= count(home) + 2 || Bug::NeedlessReturn.is_planted())
            && can_be_lopsided(spec)
            && state.nodes.fits(home, spec)
            && state.nodes.upgrade(home, spec).is_none()
    };
    let Some((unit, home)) = homesick().filter(evens_out).max_by_key(|(it, _)| count(&it.node))
    else {
        return homesick().map(|(unit, _)| Move::SetDisplaced(unit.id.clone(), None)).into();
    };
    let displaced = Displaced { from: home.clone(), returning: true };
    state
        .nodes
        .is_reachable(home)
        .then(|| Move::SetDisplaced(unit.id.clone(), Some(displaced)))
        .into()
}

/// Whether every slot works, and nothing else is moving any.
fn is_at_rest(state: &State, step: &Installed) -> bool {
    let any = |tag| state.roster.any(&step.id, tag);
    step.progress == Progress::Steady
        && !step.is_going()
        && !state.roster.has_vacancy(&step.id)
        && ![Tag::Idle, Tag::Going, Tag::Unseated].into_iter().any(any)
        && !Cause::ALL.into_iter().any(|cause| any(Tag::Leaver(cause)))
}

/// A return is put off by a run or by another drain of its node, and given up if the new instance fails.
fn reconsider(state: &State, step: &Installed, old: &Unit) -> Option<Move> {
    let from = old.returns_to().filter(|_| old.is_wanted())?.clone();
    let mut rivals = state.units.in_slot(&step.id, old.slot?).filter(|it| it.id != old.id);
    if destination(state, step, old).is_none() {
        Some(Move::SetDisplaced(old.id.clone(), Some(Displaced { from, returning: false })))
    } else if rivals.any(|new| state.roster.has(&new.id, Tag::Failing)) {
        give_up(state, &step.id)
    } else {
        None
    }
}

/// The old instance keeps its slot, as the better of the two, and the new one is surplus.
pub(super) fn give_up(state: &State, step: &StepId) -> Option<Move> {
    let old = state.roster.with(step, Tag::Returning).find(|it| state.units[it].is_wanted())?;
    Some(Move::GiveUpReturn(old))
}
