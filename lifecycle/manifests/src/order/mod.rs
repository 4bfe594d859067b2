//! Infers the order of a plan's objects, and finds where it cannot be kept.
//!
//! Each object has two events, *applied* and *ready*. One graph holds them with the plan's own
//! steps and gates, for a first install. It refuses an edge that would close a cycle, and edges are
//! offered from the most certain to the least:
//!
//! 1. What the plan, hooks and waves lay down.
//! 2. What the cluster enforces, such as a pod's wait for a Secret. A cycle is a deadlock.
//! 3. Hints. A cycle is a warning.
//! 4. What is merely the better order. An edge that would close a cycle is left out.
//!
//! Only the last sort goes into schedules, so a schedule adds no deadlock to those reported.

mod acyclic;
mod cast;
mod cycle;
mod graph;
mod needs;
mod rights;
mod selector;
mod steps;
mod stranded;
mod webhooks;

use std::collections::BTreeMap;

use usher_model::ids::StepName;
use usher_model::spec::Plan;

use self::cast::{Cast, Member};
pub use self::cycle::{Cycle, Party, Reason, Wait};
use self::graph::{Event, Graph};
use self::needs::{Force, Need};
pub use self::steps::StepLink;
use crate::bundle::Bundle;
use crate::remark::{self, Remark};
use crate::schedule::{After, State};

/// Finding a cycle's path takes a search, and nobody reads more reports than this.
const CYCLES: usize = 20;

/// What was found beside the order within each step.
#[derive(Clone, Debug, Default)]
pub struct Inferred {
    /// What the plan must gain so that its steps follow the order. They close no cycle.
    pub links: Vec<StepLink>,
    pub cycles: Vec<Cycle>,
    pub remarks: Vec<Remark>,
}

/// Orders the objects within each bundle. `plan` has been checked, and has a step for each.
pub fn infer(plan: &Plan, bundles: &mut BTreeMap<StepName, Bundle>) -> Inferred {
    if bundles.is_empty() {
        return Inferred::default();
    }
    let steps: Vec<_> = bundles.iter().map(|(name, bundle)| (Some(name), bundle)).collect();
    let (mut inferred, after) = run(Some(plan), &steps);
    for (bundle, after) in bundles.values_mut().zip(after) {
        bundle.after = after;
        inferred.remarks.extend(remark::of(bundle));
    }
    inferred
}

impl Bundle {
    /// Orders its objects with no regard to other steps.
    pub fn ordered(mut self) -> Self {
        let (_, after) = run(None, &[(None, &self)]);
        self.after = after.into_iter().next().unwrap_or_default();
        self
    }
}

/// For each object of a bundle, what it waits for.
type Prerequisites = Vec<Vec<After>>;

fn run(
    plan: Option<&Plan>,
    steps: &[(Option<&StepName>, &Bundle)],
) -> (Inferred, Vec<Prerequisites>) {
    let cast = Cast::new(plan, steps);
    let after = steps.iter().map(|(_, it)| vec![Vec::new(); it.objects.len()]).collect();
    let Some(graph) = Graph::new(plan, &cast) else { return (Inferred::default(), after) };
    let mut order = Order { cast: &cast, graph, after, crossings: Vec::new(), cycles: Vec::new() };

    let needs = needs::of(&cast);
    let guards = webhooks::guards(&cast);
    needs.iter().for_each(|need| order.enforce(need, true));
    let open = order.enforce_guards(guards);
    needs.iter().for_each(|need| order.enforce(need, false));
    needs.iter().for_each(|need| order.prefer_need(need));
    order.arrange_guards(&open);

    let (links, mut remarks) = plan.map(|plan| order.link_steps(plan)).unwrap_or_default();
    remarks.extend(stranded::hooks(&cast));
    let Order { mut after, cycles, .. } = order;
    for prerequisites in after.iter_mut().flatten() {
        prerequisites.sort();
        prerequisites.dedup();
    }
    (Inferred { links, cycles, remarks }, after)
}

/// An edge between members of different steps.
struct Crossing {
    first: usize,
    then: usize,
    reason: Reason,
}

struct Order<'a> {
    cast: &'a Cast<'a>,
    graph: Graph,
    /// By step.
    after: Vec<Prerequisites>,
    /// The most certain first.
    crossings: Vec<Crossing>,
    cycles: Vec<Cycle>,
}

impl Order<'_> {
    /// Adds a wait that comes about by itself, if it is as certain as asked.
    fn enforce(&mut self, need: &Need, certain: bool) {
        let blocked = match need.force {
            Force::Blocks(state) if certain => state,
            Force::MayBlock(state) if !certain => state,
            Force::Blocks(_) | Force::MayBlock(_) | Force::Prefers => return,
        };
        let then = (need.waiter, blocked);
        if !need.providers.iter().any(|&it| self.add((it, need.state), then, &need.reason))
            && let Some(&first) = need.providers.first()
        {
            self.report((first, need.state), then, &need.reason, certain);
        }
    }

    fn prefer_need(&mut self, need: &Need) {
        // Nothing is held back for a hint: what it points to may never become ready.
        if !matches!(need.reason, Reason::Hint { .. }) {
            need.providers
                .iter()
                .any(|&it| self.prefer((it, need.state), need.waiter, &need.reason));
        }
    }

    /// False if the edge would close a cycle.
    fn add(&mut self, first: (usize, State), then: (usize, State), reason: &Reason) -> bool {
        let added = self.graph.add(first.into(), then.into(), reason);
        let crosses = self.cast[first.0].step != self.cast[then.0].step;
        if added && crosses && !matches!(reason, Reason::Hint { .. } | Reason::MayNeed) {
            self.crossings.push(Crossing { first: first.0, then: then.0, reason: reason.clone() });
        }
        added
    }

    /// Has `waiter` applied only after `first`, unless that would close a cycle.
    fn prefer(&mut self, first: (usize, State), waiter: usize, reason: &Reason) -> bool {
        let added = self.add(first, (waiter, State::Applied), reason);
        let (provider, Member { step, wave, index, is_main, .. }) =
            (&self.cast[first.0], &self.cast[waiter]);
        if added && *is_main && provider.wave == *wave {
            self.after[*step][*index].push(After { object: provider.index, state: first.1 });
        }
        added
    }

    fn precedes(&self, first: impl Into<Event>, then: impl Into<Event>) -> bool {
        self.graph.precedes(first.into(), then.into())
    }

    /// Records the cycle that an edge would close, unless one like it is known.
    fn report(
        &mut self,
        first: (usize, State),
        then: (usize, State),
        reason: &Reason,
        certain: bool,
    ) {
        if self.cycles.len() < CYCLES {
            let path = self.graph.cycle(first.into(), then.into(), reason);
            let cycle = Cycle::new(self.cast, &path, certain);
            if !self.cycles.iter().any(|known| known.has_the_cause_of(&cycle)) {
                self.cycles.push(cycle);
            }
        }
    }
}
