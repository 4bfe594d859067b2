//! A graph that refuses cycles as edges are added, by Pearce and Kelly's method: it keeps its nodes
//! in a topological order, and searches only between the two ends of an edge that goes against it.
//! petgraph's `Acyclic` does the same by recursion, which a long chain of steps would overflow.

use std::collections::HashSet;

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

pub(super) struct Acyclic<N, E> {
    graph: DiGraph<N, E>,
    /// By node. Every edge leads to a higher one.
    ranks: Vec<usize>,
}

impl<N, E> Acyclic<N, E> {
    /// `None` if it has a cycle already.
    pub fn new(graph: DiGraph<N, E>) -> Option<Self> {
        let mut ranks = vec![0; graph.node_count()];
        for (rank, node) in petgraph::algo::toposort(&graph, None).ok()?.into_iter().enumerate() {
            ranks[node.index()] = rank;
        }
        Some(Self { graph, ranks })
    }

    pub fn graph(&self) -> &DiGraph<N, E> {
        &self.graph
    }

    /// Also true of a node and itself.
    pub fn leads(&self, from: NodeIndex, to: NodeIndex) -> bool {
        self.rank(from) <= self.rank(to) && self.cone(from, to, Outgoing).is_none()
    }

    /// False, with nothing changed, if the edge would close a cycle.
    pub fn add(&mut self, from: NodeIndex, to: NodeIndex, weight: E) -> bool {
        if self.rank(from) >= self.rank(to) {
            let Some(later) = self.cone(to, from, Outgoing) else { return false };
            let Some(earlier) = self.cone(from, to, Incoming) else { return false };
            let moved = [earlier, later].concat();
            let mut ranks: Vec<usize> = moved.iter().map(|&node| self.rank(node)).collect();
            ranks.sort_unstable();
            moved.iter().zip(ranks).for_each(|(node, rank)| self.ranks[node.index()] = rank);
        }
        self.graph.add_edge(from, to, weight);
        true
    }

    fn rank(&self, node: NodeIndex) -> usize {
        self.ranks[node.index()]
    }

    /// What `start` reaches without passing the rank of `end`, by rank. `None` if it reaches `end`.
    fn cone(
        &self,
        start: NodeIndex,
        end: NodeIndex,
        direction: Direction,
    ) -> Option<Vec<NodeIndex>> {
        let between = self.rank(start).min(self.rank(end))..=self.rank(start).max(self.rank(end));
        let (mut seen, mut stack) = (HashSet::from([start]), vec![start]);
        while let Some(node) = stack.pop() {
            if seen.contains(&end) {
                return None;
            }
            let next = self.graph.neighbors_directed(node, direction);
            stack.extend(
                next.filter(|&next| between.contains(&self.rank(next)) && seen.insert(next)),
            );
        }
        let mut cone = Vec::from_iter(seen);
        cone.sort_unstable_by_key(|&node| self.rank(node));
        Some(cone)
    }
}
