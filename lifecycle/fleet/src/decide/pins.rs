//! The nodes of a pinned service's slots. A pin holds data, so only an operator's word moves it.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{NodeName, StepId};
use usher_model::spec::{Replicas, Step};

use super::Move;
use super::place::choose_nodes;
use crate::State;
use crate::planted::Bug;
use crate::record::Installed;

type Pins = BTreeMap<u32, NodeName>;

/// The slots that `spec` asks for, each with its pin if it has one.
pub(crate) fn slots(pins: &Pins, spec: &Step) -> BTreeMap<u32, Option<NodeName>> {
    match spec.replicas {
        Replicas::Count(count) => (0..count).map(|slot| (slot, pins.get(&slot).cloned())).collect(),
        // A member stays one while its node is drained or lost, and so counts against the budget.
        Replicas::All => {
            let mut seen = BTreeSet::new();
            let firsts = pins.iter().filter(|(_, node)| seen.insert(*node));
            firsts.map(|(slot, node)| (*slot, Some(node.clone()))).collect()
        }
    }
}

/// The pins that `spec` would use and cannot: the node lacks its labels, or has its port taken.
pub(crate) fn misfits(state: &State, step: &Installed, spec: &Step) -> Pins {
    if spec.replicas == Replicas::All {
        // A node may have several, from when the service had a number of replicas.
        return step
            .pins
            .clone()
            .into_iter()
            .filter(|(_, it)| !state.nodes.fits(it, spec))
            .collect();
    }
    let mut seen = BTreeSet::new();
    let pins = slots(&step.pins, spec).into_iter().filter_map(|(slot, node)| Some((slot, node?)));
    pins.filter(|(_, node)| {
        !state.nodes.fits(node, spec) || (spec.is_exclusive() && !seen.insert(node.clone()))
    })
    .collect()
}

/// Whether an instance of it may have written anything.
pub(crate) fn has_data(state: &State, step: &Installed) -> bool {
    step.current.is_some()
        || state.history.remains(&step.id).is_some()
        || state.units.own(&step.id, 0).any(|unit| unit.served)
}

/// A service that was removed, as it is when it is installed again: pinned to the data that it left.
pub(crate) fn revived(state: &State, id: &StepId, spec: &Step) -> Option<Installed> {
    let is_new = spec.is_pinned() && state.steps.get(id).is_none();
    let remains = state.history.remains(id).filter(|_| is_new && !Bug::NoRemains.is_planted())?;
    Some(Installed { pins: remains.pins.clone(), ..Installed::new(id.clone()) })
}

/// Pins the slots that have no node: to one that has the data, one where an instance runs, or a new one.
pub(super) fn complete(state: &State, step: &Installed, spec: &Step) -> Option<Move> {
    step.target().filter(|_| !step.awaits_verdict())?;
    if Bug::LoosePins.is_planted() && !misfits(state, step, spec).is_empty() {
        let pins = step.pins.clone().into_iter().filter(|(_, node)| state.nodes.fits(node, spec));
        let pins: Pins = pins.collect();
        return (pins != step.pins).then(|| Move::SetPins {
            step: step.id.clone(),
            pins,
            former: Vec::new(),
        });
    }
    let open = slots(&step.pins, spec);
    let missing = open.iter().filter(|(_, node)| node.is_none()).map(|(slot, _)| *slot);
    let missing: Vec<u32> = missing.collect();
    let everywhere = spec.replicas == Replicas::All;
    if missing.is_empty() && !everywhere {
        return None;
    }
    let wanted = if everywhere { usize::MAX } else { missing.len() };
    let mut taken: Vec<NodeName> = open.values().flatten().cloned().collect();
    let (known, mut pins) = (taken.len(), step.pins.clone());
    let take = |taken: &mut Vec<NodeName>, node: &NodeName| {
        let full = (everywhere || spec.is_exclusive()) && taken.contains(node);
        let takes = taken.len() - known < wanted && !full && state.nodes.fits(node, spec);
        taken.extend(takes.then(|| node.clone()));
        takes
    };
    let mut former = step.former_pins.clone();
    former.retain(|node| !take(&mut taken, node));
    pins.retain(|slot, node| open.contains_key(slot) || !take(&mut taken, node));

    let mut running: Vec<_> =
        state.units.own(&step.id, 0).filter(|it| it.is_replica() && it.is_wanted()).collect();
    running.sort_by_key(|unit| unit.slot);
    let mut unclaimed = taken.clone();
    for unit in running {
        match unclaimed.iter().position(|node| *node == unit.node) {
            Some(at) => drop(unclaimed.swap_remove(at)),
            None => _ = take(&mut taken, &unit.node),
        }
    }
    let fresh = match everywhere {
        true => state.nodes.eligible(spec).map(|node| node.name.clone()).collect(),
        false => choose_nodes(state, &step.id, spec, &taken, wanted - (taken.len() - known)),
    };
    fresh.iter().for_each(|node| _ = take(&mut taken, node));
    let unused = (0..).filter(|slot| everywhere && !step.pins.contains_key(slot));
    let new = taken.split_off(known);
    let numbers = missing.into_iter().chain(unused.take(if everywhere { new.len() } else { 0 }));
    (!new.is_empty()).then(|| {
        pins.extend(numbers.zip(new));
        Move::SetPins { step: step.id.clone(), pins, former }
    })
}
