//! What "in order" means.
//!
//! A step starts once its stage is open and what it `needs` is done. It is done once its own work
//! is, and what it `uses` is done. The first stage is open; a later one opens once the stage before
//! is open and that stage's gate is done. A router does not wait for its service unless told to.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::StepName;
use crate::spec::Plan;

impl Plan {
    /// For each stage, the steps that must be done before the next one opens.
    pub fn gates(&self) -> Vec<Vec<StepName>> {
        let mut gates: Vec<Vec<StepName>> = self
            .stages
            .iter()
            .map(|stage| stage.wait_for.iter().flatten().cloned().collect())
            .collect();
        for (name, step) in &self.steps {
            if self.stages.get(step.stage).is_some_and(|stage| stage.wait_for.is_none()) {
                gates[step.stage].push(name.clone());
            }
        }
        gates
    }

    /// Numbers the steps so that each is above all that it waits for. Stopping goes from the top.
    pub fn ranks(&self) -> BTreeMap<StepName, u32> {
        self.ranks_above(|_| 0)
    }

    /// The chosen steps, and all that wait for one of them, however indirectly.
    pub fn followers(&self, chosen: impl Fn(&StepName) -> bool) -> BTreeSet<StepName> {
        const ABOVE_ALL: u32 = u32::MAX / 2;
        let ranks = self.ranks_above(|name| if chosen(name) { ABOVE_ALL } else { 0 });
        ranks.into_iter().filter(|(_, rank)| *rank >= ABOVE_ALL).map(|(name, _)| name).collect()
    }

    fn ranks_above(&self, floor: impl Fn(&StepName) -> u32) -> BTreeMap<StepName, u32> {
        let index: BTreeMap<&StepName, usize> = self.steps.keys().zip(0..).collect();
        let opening = |stage: usize| self.steps.len() + stage;
        let mut edges = Vec::new();
        for (step, at) in self.steps.values().zip(0..) {
            edges.extend(step.dependencies().filter_map(|name| Some((*index.get(name)?, at))));
            edges.push((opening(step.stage), at));
        }
        for (stage, gate) in self.gates().iter().enumerate() {
            edges.extend(
                gate.iter().filter_map(|name| Some((*index.get(name)?, opening(stage + 1)))),
            );
            edges.push((opening(stage), opening(stage + 1)));
        }
        let mut floors: Vec<u32> = self.steps.keys().map(floor).collect();
        floors.resize(opening(self.stages.len() + 1), 0);
        self.steps.keys().cloned().zip(levels(floors, &edges)).collect()
    }
}

/// Raises each vertex's level above that of every vertex with an edge to it. What lies on a cycle,
/// or after one, is raised only by the rest.
pub fn levels(mut levels: Vec<u32>, edges: &[(usize, usize)]) -> Vec<u32> {
    let mut after = vec![Vec::new(); levels.len()];
    let mut before = vec![0_usize; levels.len()];
    for &(from, to) in edges {
        after[from].push(to);
        before[to] += 1;
    }
    let mut settled: Vec<usize> = (0..levels.len()).filter(|&at| before[at] == 0).collect();
    while let Some(from) = settled.pop() {
        for &to in &after[from] {
            levels[to] = levels[to].max(levels[from] + 1);
            before[to] -= 1;
            if before[to] == 0 {
                settled.push(to);
            }
        }
    }
    levels
}
