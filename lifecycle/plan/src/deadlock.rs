//! Finds every way in which a plan could wait for itself.
//!
//! There are only two. Steps may wait for one another in a circle. Or a gate may wait for a step
//! that, through any chain of `needs` and `uses`, waits for one in a later stage. With neither,
//! the steps can finish in the order of the latest stage that each depends on, and then of their
//! dependencies. Both are found in linear time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;
use usher_model::ids::StepName;
use usher_model::spec::Plan;

use crate::limits;

/// How many of a gate's stuck steps get their chain spelt out.
const CHAINS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deadlock {
    /// Each link leads to the step of the next, and the last to that of the first. No gate is
    /// involved, so no `wait_for` helps.
    Circle {
        links: Vec<Link>,
        /// Steps on further circles that touch this one.
        others: Vec<StepName>,
    },
    /// The gate of this stage waits for steps that cannot be done until it has been passed.
    Gate {
        stage: usize,
        stuck: Vec<StepName>,
        /// For the first few of `stuck`, the way to a step of a later stage. It is empty for a step
        /// that is itself in one.
        chains: Vec<Vec<Link>>,
        /// The gate without `stuck`. It resolves this deadlock and causes no other.
        wait_for: BTreeSet<StepName>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub from: StepName,
    pub relation: Relation,
    pub to: StepName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Needs,
    Uses,
}

/// Empty if and only if every step can become done. At most [`limits::DIAGNOSTICS`] are returned.
pub fn deadlocks(plan: &Plan) -> Vec<Deadlock> {
    let waits = Waits::new(plan);
    let horizons = waits.horizons(plan);
    let gates = plan.gates().into_iter().enumerate();
    let mut tangles = petgraph::algo::kosaraju_scc(&waits.graph);
    tangles.iter_mut().for_each(|tangle| tangle.sort());
    tangles.sort();
    tangles
        .iter()
        .filter_map(|tangle| waits.circle(tangle))
        .chain(gates.filter_map(|(stage, gate)| waits.gate(stage, gate, &horizons)))
        .take(limits::DIAGNOSTICS)
        .collect()
}

/// An edge leads from a step to one that it waits for.
struct Waits<'a> {
    graph: DiGraph<&'a StepName, Relation>,
    index: HashMap<&'a StepName, NodeIndex>,
}

/// The latest stage that must open before a step can be done, and the first edge on the way there.
#[derive(Clone, Copy)]
struct Horizon {
    stage: usize,
    via: Option<EdgeIndex>,
}

impl<'a> Waits<'a> {
    fn new(plan: &'a Plan) -> Self {
        let mut graph = DiGraph::new();
        let index: HashMap<_, _> =
            plan.steps.keys().map(|name| (name, graph.add_node(name))).collect();
        for (name, step) in &plan.steps {
            for other in step.dependencies() {
                let relation =
                    if step.needs.contains(other) { Relation::Needs } else { Relation::Uses };
                if let Some(&to) = index.get(other) {
                    graph.add_edge(index[name], to, relation);
                }
            }
        }
        Self { graph, index }
    }

    fn link(&self, edge: EdgeIndex) -> Link {
        let edge = &self.graph.raw_edges()[edge.index()];
        let name = |node: NodeIndex| self.graph[node].clone();
        Link { from: name(edge.source()), relation: edge.weight, to: name(edge.target()) }
    }

    fn target(&self, edge: EdgeIndex) -> NodeIndex {
        self.graph.raw_edges()[edge.index()].target()
    }

    /// Spreads from `sources` to the steps that wait for them, nearest first. `claim` is given each
    /// such step with its edge, and says whether to go on from it.
    fn spread(&self, sources: Vec<NodeIndex>, mut claim: impl FnMut(NodeIndex, EdgeIndex) -> bool) {
        let mut queue = VecDeque::from(sources);
        while let Some(node) = queue.pop_front() {
            let edges = self.graph.edges_directed(node, Incoming);
            queue.extend(
                edges.filter(|edge| claim(edge.source(), edge.id())).map(|edge| edge.source()),
            );
        }
    }

    /// A shortest circle through the first of some steps that all reach one another.
    fn circle(&self, tangle: &[NodeIndex]) -> Option<Deadlock> {
        let first = *tangle.first()?;
        let mut toward: HashMap<NodeIndex, EdgeIndex> = HashMap::new();
        self.spread(vec![first], |node, edge| {
            let new = tangle.binary_search(&node).is_ok() && !toward.contains_key(&node);
            new && toward.insert(node, edge).is_none()
        });
        let next = |&edge: &EdgeIndex| {
            Some(self.target(edge)).filter(|to| *to != first).map(|to| toward[&to])
        };
        let edges = std::iter::successors(Some(*toward.get(&first)?), next);
        let links: Vec<Link> = edges.map(|edge| self.link(edge)).collect();
        let on_circle: HashSet<&StepName> = links.iter().map(|link| &link.from).collect();
        let members = tangle.iter().map(|&node| self.graph[node]);
        let others = members.filter(|name| !on_circle.contains(name)).cloned().collect();
        Some(Deadlock::Circle { links, others })
    }

    fn horizons(&self, plan: &Plan) -> HashMap<NodeIndex, Horizon> {
        let mut by_stage = vec![Vec::new(); plan.stages.len()];
        for (name, step) in &plan.steps {
            if let Some(members) = by_stage.get_mut(step.stage) {
                members.push(self.index[name]);
            }
        }
        let mut horizons = HashMap::new();
        for (stage, mut members) in by_stage.into_iter().enumerate().rev() {
            members.retain(|node| !horizons.contains_key(node));
            horizons.extend(members.iter().map(|&node| (node, Horizon { stage, via: None })));
            self.spread(members, |node, edge| {
                !horizons.contains_key(&node)
                    && horizons.insert(node, Horizon { stage, via: Some(edge) }).is_none()
            });
        }
        horizons
    }

    fn gate(
        &self,
        stage: usize,
        gate: Vec<StepName>,
        horizons: &HashMap<NodeIndex, Horizon>,
    ) -> Option<Deadlock> {
        let horizon = |name: &StepName| horizons.get(self.index.get(name)?);
        let (stuck, free): (Vec<_>, Vec<_>) =
            gate.into_iter().partition(|name| horizon(name).is_some_and(|it| it.stage > stage));
        let chain = |name| {
            let next = |&edge: &EdgeIndex| horizons[&self.target(edge)].via;
            let edges = std::iter::successors(horizon(name).and_then(|it| it.via), next);
            edges.map(|edge| self.link(edge)).collect()
        };
        let chains = stuck.iter().take(CHAINS).map(chain).collect();
        (!stuck.is_empty()).then(|| Deadlock::Gate {
            stage,
            stuck,
            chains,
            wait_for: free.into_iter().collect(),
        })
    }
}
