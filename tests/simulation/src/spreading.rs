//! The check on what moves after a node's resume.

use std::collections::BTreeMap;

use usher_fleet::Request;
use usher_fleet::record::{CordonState, Unit};
use usher_model::ids::{NodeName, UnitId};
use usher_model::spec::Plan;

use crate::plans;
use crate::world::{World, secs};

type Places = BTreeMap<UnitId, NodeName>;

impl World {
    /// 11, on a plan that has converged: only what a drain displaced moves, and only as far as that
    /// evens its service out.
    pub fn check_spreading(&mut self, plan: &Plan) {
        let home = self.hosts[self.rng.usize(..self.nodes)].config.name.clone();
        let (before, deadline) = (self.places(), secs(90));
        self.ask(Request::DrainNode {
            node: home.clone(),
            force: false,
            allow_outage: true,
            deadline,
        });
        let cordon =
            |world: &Self| Some(world.store.nodes.get(home.as_str())?.cordon.clone()?.state);
        self.run_until(secs(100), |world| cordon(world) != Some(CordonState::Draining));
        self.run_for(secs(5));
        let (drained, between) = (cordon(self) == Some(CordonState::Drained), self.places());
        self.ask(Request::ResumeNode(home.clone()));
        let is_back = |world: &Self| {
            world.fleet().is_some_and(|it| it.node(&home).is_ok_and(|it| it.waits.is_empty()))
        };
        if !self.run_until(secs(900), is_back) {
            return self.violate(5, format_args!("the resume of {home} never ended"));
        }
        self.run_for(secs(10));
        let after = self.places();
        for (name, step) in plan.steps.iter().filter(|_| drained) {
            if step.service().is_none() || step.is_singleton() || step.is_pinned() {
                continue;
            }
            let id = plans::step_id(0, name.as_str());
            let count = |node| after.iter().filter(|it| it.0.step == id && it.1 == node).count();
            let fits = step.matches(&self.store.nodes[home.as_str()].labels);
            let wrong = between.iter().filter(|it| it.0.step == id).find_map(|(unit, node)| {
                let what = match (before.contains_key(unit), after.contains_key(unit)) {
                    (true, false) => "moved, though no drain had displaced it",
                    (false, false) if count(node) < count(&home) => "moved back needlessly",
                    (false, true) if fits && count(node) > count(&home) + 1 => "was left lopsided",
                    _ => return None,
                };
                Some(format!("after the resume of {home}, {unit} on {node} {what}"))
            });
            if let Some(text) = wrong {
                return self.violate(11, format_args!("{text}"));
            }
        }
    }

    fn places(&self) -> Places {
        let serving = self.store.units.values().filter(|it| it.is_replica() && it.is_serving());
        serving.map(|Unit { id, node, .. }| (id.clone(), node.clone())).collect()
    }
}
