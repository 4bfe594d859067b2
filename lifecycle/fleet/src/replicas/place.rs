//! Which node gets new work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use usher_model::ids::{NodeName, StepId};
use usher_model::spec::{Replicas, Step};

use super::survey::{Survey, is_pinned, is_singleton, share_a_port};
use crate::record::{Installed, Life, Node, Role};
use crate::{Fleet, Wait};

/// Whether a node can hold only one of its replicas.
fn is_exclusive(spec: &Step) -> bool {
    spec.router().is_some()
        || spec.resource().is_some()
        || (share_a_port(spec, spec) && !is_singleton(spec))
}

impl Fleet {
    pub(crate) fn eligible<'a>(&'a self, spec: &'a Step) -> impl Iterator<Item = &'a Node> {
        self.db.nodes.values().filter(|node| node.takes_work() && spec.matches(&node.labels))
    }

    pub(crate) fn no_node(&self, spec: &Step) -> Wait {
        Wait::NoNode { selector: spec.nodes.clone(), spare: self.eligible(spec).next().is_some() }
    }

    /// Up to `count` nodes, spread as evenly as can be. `taken` has a node for each replica that stays.
    pub(crate) fn choose_nodes(
        &self,
        id: &StepId,
        spec: &Step,
        taken: &[NodeName],
        count: usize,
    ) -> Vec<NodeName> {
        if count == 0 {
            return Vec::new();
        }
        let mut staying: BTreeMap<&NodeName, usize> = BTreeMap::new();
        taken.iter().for_each(|node| *staying.entry(node).or_default() += 1);
        let occupied: BTreeSet<&NodeName> =
            self.db.own_units(id).filter(|unit| unit.is_replica()).map(|unit| &unit.node).collect();
        let (exclusive, router) = (is_exclusive(spec), spec.router().is_some());
        let fixed: Vec<u16> = spec.service().into_iter().flat_map(|s| s.fixed_ports()).collect();
        let mut queue = Vec::new();
        let nodes: Vec<&Node> = self.eligible(spec).collect();
        for (index, Node { name, .. }) in nodes.iter().enumerate() {
            let (here, old) = (staying.get(name).copied().unwrap_or(0), occupied.contains(name));
            let clash = !fixed.is_empty()
                && self.units_on(name).any(|unit| {
                    let other =
                        unit.id.step != *id && unit.is_replica() && unit.life != Life::Ended;
                    let ports = unit
                        .status
                        .iter()
                        .filter(|_| unit.is_stray())
                        .flat_map(|s| s.ports.values());
                    ports.into_iter().any(|port| fixed.contains(port))
                        || other
                            && self.spec_of(unit).is_some_and(|other| share_a_port(spec, other))
                });
            let unfit = (clash, self.upgrade(name, spec).is_some());
            let load = self.index.units_on.get(name).map_or(0, BTreeSet::len);
            // A router stays by its balancer. An instance does better on a spare node.
            let (doubtful, crowded) = match router {
                true => (!old && self.is_suspect(name), !old),
                false => (self.is_suspect(name), old),
            };
            if !exclusive || here == 0 {
                queue.push(Reverse((unfit, doubtful, here, crowded, load, index)));
            }
        }
        let (mut queue, mut chosen) = (BinaryHeap::from(queue), Vec::new());
        while chosen.len() < count
            && let Some(Reverse((unfit, doubtful, here, crowded, load, index))) = queue.pop()
        {
            chosen.push(nodes[index].name.clone());
            if !exclusive {
                queue.push(Reverse((unfit, doubtful, here + 1, crowded, load + 1, index)));
            }
        }
        chosen
    }

    /// A pin outlasts a scale-down and a changed selector, so that undoing either finds the data again.
    pub(super) fn active_pins<'a>(
        &self,
        installed: &'a Installed,
        spec: &Step,
    ) -> Vec<&'a NodeName> {
        let (Replicas::Count(count), true) = (spec.replicas, is_pinned(spec)) else {
            return Vec::new();
        };
        let fits =
            |pin: &&NodeName| self.db.nodes.get(*pin).is_some_and(|n| spec.matches(&n.labels));
        let (exclusive, mut seen) = (is_exclusive(spec), BTreeSet::new());
        let pins = installed.pins.iter().filter(fits).filter(|pin| seen.insert(*pin) || !exclusive);
        pins.take(count as usize).collect()
    }

    /// Gives each replica of a pinned service its node: where one runs already, or else a new one.
    pub(super) fn pin(&mut self, id: &StepId) {
        let Some(installed) = self.db.steps.get(id) else { return };
        let Some((_, template)) = installed.target() else { return };
        let spec = &template.spec;
        let (Replicas::Count(count), true) = (spec.replicas, is_pinned(spec)) else { return };
        let mut pins: Vec<NodeName> =
            self.active_pins(installed, spec).into_iter().cloned().collect();
        let (known, count) = (pins.len(), count as usize);
        if known == count || installed.leaving || installed.is_removed() {
            return;
        }
        let mut free = pins.clone();
        for unit in self.db.own_units(id).filter(|unit| unit.is_replica() && unit.is_wanted()) {
            let fits = self.db.nodes.get(&unit.node).is_some_and(|node| spec.matches(&node.labels));
            if let Some(at) = free.iter().position(|pin| *pin == unit.node) {
                free.swap_remove(at);
            } else if fits
                && pins.len() < count
                && !(is_exclusive(spec) && pins.contains(&unit.node))
            {
                pins.push(unit.node.clone());
            }
        }
        pins.extend(self.choose_nodes(id, spec, &pins, count - pins.len()));
        self.db.steps.edit(id, |step| step.pins.extend(pins.drain(known..)));
    }

    /// Assigns a new replica to each vacancy that has a node. All prepare at once.
    pub(super) fn fill(&mut self, survey: &mut Survey) -> Vec<Wait> {
        let Some(edition) = survey.edition.filter(|_| !survey.vacancies.is_empty()) else {
            return Vec::new();
        };
        let role = if survey.spec.router().is_some() { Role::Router } else { Role::Instance };
        let free = survey.vacancies.iter().filter(|place| place.is_none()).count();
        let taken: Vec<_> =
            survey.keepers.iter().map(|id| self.db.units[id].node.clone()).collect();
        let free = if is_pinned(&survey.spec) { 0 } else { free };
        let mut chosen = self.choose_nodes(&survey.id, &survey.spec, &taken, free).into_iter();
        let mut waits = Vec::new();
        for place in std::mem::take(&mut survey.vacancies) {
            let wait = match place.clone().or_else(|| chosen.next()) {
                None if waits.last().is_some_and(|wait| matches!(wait, Wait::NoNode { .. })) => {
                    None
                }
                None => Some(self.no_node(&survey.spec)),
                Some(node) if let Some(wait) = self.closure(&node) => Some(wait),
                Some(node) => {
                    survey.keepers.push(self.create_unit(&survey.id, &node, role.clone(), edition));
                    continue;
                }
            };
            waits.extend(wait);
            survey.vacancies.push(place);
        }
        waits
    }
}
