//! Which node gets new work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use usher_model::ids::{NodeName, StepId};
use usher_model::spec::Step;

use crate::record::{Life, Unit};
use crate::{State, Wait};

pub(super) fn no_node(state: &State, spec: &Step) -> Wait {
    Wait::NoNode {
        selector: spec.nodes.clone(),
        spare: state.nodes.eligible(spec).next().is_some(),
    }
}

/// Up to `count` nodes, spread as evenly as can be. `taken` has a node for each replica that stays.
pub(super) fn choose_nodes(
    state: &State,
    id: &StepId,
    spec: &Step,
    taken: &[NodeName],
    count: usize,
) -> Vec<NodeName> {
    let mut staying: BTreeMap<&NodeName, usize> = BTreeMap::new();
    taken.iter().for_each(|node| *staying.entry(node).or_default() += 1);
    let fixed: Vec<u16> = spec.service().into_iter().flat_map(|it| it.fixed_ports()).collect();
    let has_the_port = |unit: &Unit| {
        let mut ports =
            unit.status.iter().filter(|_| unit.is_stray()).flat_map(|it| it.ports.values());
        let other = unit.id.step != *id && unit.is_replica() && unit.life != Life::Ended;
        ports.any(|port| fixed.contains(port))
            || (other && state.spec_of(unit).is_some_and(|other| spec.shares_a_port(other)))
    };
    let nodes = state.nodes.eligible(spec).map(|node| &node.name).filter(|_| count > 0);
    let nodes = nodes.map(|name| (name, staying.get(name).copied().unwrap_or(0)));
    let ranked =
        nodes.filter(|(_, here)| !spec.is_exclusive() || *here == 0).map(|(name, here)| {
            let clash = !fixed.is_empty() && state.units.on(name).any(has_the_port);
            let unfit = (clash, state.nodes.upgrade(name, spec).is_some());
            let (old, suspect) =
                (state.units.beside(id, name).any(Unit::is_replica), state.nodes.is_suspect(name));
            // A router stays by its balancer. An instance does better on a spare node.
            let (doubtful, crowded) =
                if spec.router().is_some() { (!old && suspect, !old) } else { (suspect, old) };
            Reverse((unfit, doubtful, here, crowded, state.units.count_on(name), name))
        });
    let (mut queue, mut chosen) = (ranked.collect::<BinaryHeap<_>>(), Vec::new());
    while chosen.len() < count
        && let Some(Reverse((unfit, doubtful, here, crowded, load, name))) = queue.pop()
    {
        chosen.push(name.clone());
        if !spec.is_exclusive() {
            queue.push(Reverse((unfit, doubtful, here + 1, crowded, load + 1, name)));
        }
    }
    chosen
}
