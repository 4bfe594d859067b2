//! Which slots a canary step gives to the new release, and the weight of its instances.

use std::collections::BTreeSet;

use usher_model::ids::{NodeName, StepId};

use super::{Decision, Move, consent};
use crate::State;
use crate::planted::Bug;
use crate::record::{Installed, Node, Unit};
use crate::state::Tag;

pub(super) fn slots(state: &State, id: &StepId) -> Option<Decision> {
    let step = state.trials.is_open(id).then(|| state.steps.get(id))??;
    let Some((trial, canary, _)) = step.canary() else { return Some(Decision::default()) };
    let units = |slot| state.units.in_slot(id, slot);
    let is_new = |slot| units(slot).any(|unit| step.tries(unit) && unit.may_run());
    let leads = |slot| !is_new(slot) && units(slot).any(|unit| consent::leads(state, &unit.id));
    let kept = |slot: &u32| state.roster.slot(id, *slot).is_some() && !leads(*slot);
    let mut slots: BTreeSet<u32> = trial.slots.iter().copied().filter(kept).collect();
    let extra = usize::from(Bug::WideCanary.is_planted());
    let wanted = canary.count(state.roster.slot_count(id)) + extra;
    if slots.len() < wanted {
        // On a node that takes no work, a slot that is not pinned lasts only while its instance stays.
        let pinned = step.template().is_some_and(|it| it.spec.is_pinned());
        let lasts = |node: &Option<NodeName>| {
            pinned
                || node.as_ref().is_none_or(|it| state.nodes.get(it).is_some_and(Node::takes_work))
        };
        let others = state.roster.slots(id);
        let others =
            others.filter(|(slot, node)| !slots.contains(slot) && (lasts(node) || is_new(**slot)));
        // The best slot has the new release already, or else costs no instance that works.
        let ranked = others.map(|(&slot, node)| {
            let closed = node.as_ref().is_some_and(|node| state.nodes.closure(node).is_some());
            let works = units(slot).any(|unit| state.roster.has(&unit.id, Tag::Counted));
            (!is_new(slot), closed, leads(slot), !trial.slots.contains(&slot), works, slot)
        });
        let best = ranked.collect::<BTreeSet<_>>().into_iter().take(wanted - slots.len());
        slots.extend(best.map(|(.., slot)| slot));
    }
    Some((slots != trial.slots).then(|| Move::SetCanaries(id.clone(), slots)).into())
}

/// `None` is the usual one. It assumes that all of the step's instances serve, so fewer get less.
pub(super) fn weight(state: &State, step: &Installed, unit: &Unit) -> Option<u32> {
    let (edition, target) = step.target()?;
    if edition != unit.edition {
        // A bad release whose stop may have to wait for a permit gets next to no requests meanwhile.
        let shunned = step.templates.get(&unit.edition)?.bad && target.spec.is_pinned();
        // Any other that is being withdrawn gets no more than it had.
        return if shunned && consent::is_needed(&target.spec) {
            Some(1)
        } else {
            unit.listing()?.weight
        };
    }
    let (_, canary, _) = step.canary()?;
    let (share, count) = (canary.traffic?, |tag| state.roster.count(&step.id, tag));
    let new = canary.count(state.roster.slot_count(&step.id)).max(count(Tag::NewCounted));
    let own =
        state.roster.has(&unit.id, Tag::Working) && !state.roster.has(&unit.id, Tag::NewCounted);
    let old = count(Tag::Working).saturating_sub(count(Tag::NewCounted) + usize::from(own));
    (old > 0).then(|| share.weight(new.max(1), old))
}
