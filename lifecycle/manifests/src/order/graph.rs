//! The events of a first install, and which must come before which.

use std::collections::{HashMap, VecDeque};

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use usher_model::ids::StepName;
use usher_model::spec::Plan;

use super::Reason;
use super::acyclic::Acyclic;
use super::cast::Cast;
use crate::schedule::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Member(usize, State),
    /// A wave is through.
    Wave(usize),
    /// Steps are numbered as in the cast, and the plan's other steps follow.
    Start(usize),
    Done(usize),
    /// A stage opens.
    Open(usize),
}

impl From<(usize, State)> for Event {
    fn from((member, state): (usize, State)) -> Self {
        Self::Member(member, state)
    }
}

/// Edges lead from what comes first. One without a reason joins two events of the same thing.
pub(super) struct Graph {
    edges: Acyclic<Event, Option<Reason>>,
    nodes: HashMap<Event, NodeIndex>,
    steps: Vec<Option<StepName>>,
}

/// An event, why it waits for the next, and the step of an event that is a step's.
pub(super) type Hop = (Event, Option<Reason>, Option<StepName>);

impl Graph {
    /// With the edges that the plan, hooks and waves lay down. `None` if the plan has a cycle.
    pub fn new(plan: Option<&Plan>, cast: &Cast<'_>) -> Option<Self> {
        let mut steps: Vec<Option<StepName>> =
            cast.steps.iter().map(|(name, _)| name.cloned()).collect();
        let mut edges = Vec::new();
        if let Some(plan) = plan {
            let mut numbers: HashMap<&StepName, usize> = cast
                .steps
                .iter()
                .zip(0..)
                .filter_map(|((name, _), at)| Some(((*name)?, at)))
                .collect();
            for name in plan.steps.keys() {
                numbers.entry(name).or_insert_with(|| {
                    steps.push(Some(name.clone()));
                    steps.len() - 1
                });
            }
            of_plan(plan, &numbers, &mut edges)?;
        }
        edges.extend((0..steps.len()).map(|step| (Event::Start(step), Event::Done(step), None)));
        of_waves(cast, &mut edges);

        let (mut graph, mut nodes) = (DiGraph::new(), HashMap::new());
        for (first, then, reason) in edges {
            let [first, then] =
                [first, then].map(|it| *nodes.entry(it).or_insert_with(|| graph.add_node(it)));
            graph.add_edge(first, then, reason);
        }
        Some(Self { edges: Acyclic::new(graph)?, nodes, steps })
    }

    /// False if the edge would close a cycle.
    pub fn add(&mut self, first: Event, then: Event, reason: &Reason) -> bool {
        self.edges.add(self.nodes[&first], self.nodes[&then], Some(reason.clone()))
    }

    /// Also true of an event and itself.
    pub fn precedes(&self, first: Event, then: Event) -> bool {
        self.edges.leads(self.nodes[&first], self.nodes[&then])
    }

    /// The shortest cycle that this edge would close, from `then` on. Each event waits for the
    /// next, and the last for the first.
    pub fn cycle(&self, first: Event, then: Event, reason: &Reason) -> Vec<Hop> {
        let graph = self.edges.graph();
        let (from, to) = (self.nodes[&then], self.nodes[&first]);
        let (mut came_by, mut queue) = (HashMap::new(), VecDeque::from([from]));
        while let Some(node) = queue.pop_front().filter(|node| *node != to) {
            for edge in graph.edges(node) {
                came_by.entry(edge.target()).or_insert_with(|| {
                    queue.push_back(edge.target());
                    edge
                });
            }
        }
        let hop = |event: Event, reason: Option<Reason>| match event {
            Event::Start(step) | Event::Done(step) => (event, reason, self.steps[step].clone()),
            Event::Member(..) | Event::Wave(_) | Event::Open(_) => (event, reason, None),
        };
        let back = std::iter::successors(came_by.get(&to), |edge| came_by.get(&edge.source()));
        let back = back.map(|edge| hop(graph[edge.target()], edge.weight().clone()));
        std::iter::once(hop(then, Some(reason.clone()))).chain(back).collect()
    }
}

type Edge = (Event, Event, Option<Reason>);

fn of_plan(plan: &Plan, numbers: &HashMap<&StepName, usize>, edges: &mut Vec<Edge>) -> Option<()> {
    let done = |name: &StepName| numbers.get(name).copied().map(Event::Done);
    for (name, step) in &plan.steps {
        let start = Event::Start(numbers[name]);
        edges.push((Event::Open(step.stage), start, Some(Reason::Stage)));
        for other in &step.needs {
            edges.push((done(other)?, start, Some(Reason::Needs)));
        }
        for other in &step.uses {
            edges.push((done(other)?, done(name)?, Some(Reason::Uses)));
        }
    }
    for (stage, gate) in plan.gates().iter().enumerate() {
        edges.push((Event::Open(stage), Event::Open(stage + 1), Some(Reason::Sequence)));
        for name in gate {
            edges.push((done(name)?, Event::Open(stage + 1), Some(Reason::Gate)));
        }
    }
    Some(())
}

fn of_waves(cast: &Cast<'_>, edges: &mut Vec<Edge>) {
    let mut opening = (Event::Start(0), Reason::InStep);
    for (at, member) in cast.members.iter().enumerate() {
        match cast.members[..at].last().filter(|before| before.step == member.step) {
            None => opening = (Event::Start(member.step), Reason::InStep),
            Some(before) if before.wave != member.wave => {
                opening = (Event::Wave(before.wave), Reason::Wave)
            }
            Some(_) => {}
        }
        let [applied, ready] = [State::Applied, State::Ready].map(|it| Event::Member(at, it));
        edges.push((opening.0, applied, Some(opening.1.clone())));
        edges.push((applied, ready, None));
        edges.push((if member.awaited { ready } else { applied }, Event::Wave(member.wave), None));
        if cast.members.get(at + 1).is_none_or(|next| next.wave != member.wave) {
            edges.push((
                Event::Wave(member.wave),
                Event::Done(member.step),
                Some(Reason::Contains),
            ));
        }
    }
}
