//! Turns the order between objects of different steps into `needs` and `uses`.

use std::collections::{BTreeSet, HashSet};

use usher_model::ids::StepName;
use usher_model::spec::Plan;

use super::graph::Event::{Done, Start};
use super::{Crossing, Order, Reason};
use crate::remark::{Remark, Topic};

/// A dependency between two steps that the plan does not state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepLink {
    pub step: StepName,
    pub on: StepName,
    /// Whether `step` needs `on`. Otherwise it only uses it: the two run together, since `on` may
    /// be waiting for some object of `step`, and `step` is removed first.
    pub needs: bool,
}

impl Order<'_> {
    pub(super) fn link_steps(&mut self, plan: &Plan) -> (Vec<StepLink>, Vec<Remark>) {
        let cast = self.cast;
        let crossings = std::mem::take(&mut self.crossings);
        let steps = |it: &Crossing| (cast[it.first].step, cast[it.then].step);
        let (mut links, mut seen) = (Vec::new(), HashSet::new());
        for (first, then) in crossings.iter().map(steps).filter(|pair| seen.insert(*pair)) {
            let Some((on, step)) = cast.steps[first].0.zip(cast.steps[then].0) else { continue };
            let Some(resource) = plan.steps.get(on).and_then(|it| it.resource()) else { continue };
            // A dependent would keep a resource from being cleaned up.
            if !resource.cleanup.is_empty() || self.precedes(Done(first), Start(then)) {
                continue;
            }
            // A `ready` command may be waiting for anything.
            let needs = resource.ready.is_none()
                && !self.may_supply(then, first)
                && self.graph.add(Done(first), Start(then), &Reason::Needs);
            let uses = !self.precedes(Done(first), Done(then))
                && self.graph.add(Done(first), Done(then), &Reason::Uses);
            if needs || uses {
                links.push(StepLink { step: step.clone(), on: on.clone(), needs });
            }
        }
        let mut told = HashSet::new();
        let remarks = crossings
            .iter()
            .filter(|it| it.reason == Reason::Last)
            .filter(|it| !self.precedes(Done(steps(it).0), Start(steps(it).1)))
            .filter(|it| told.insert(it.then))
            .map(|it| self.unordered(it))
            .collect();
        (links, remarks)
    }

    /// Whether one step might make, at run time, what a workload of another mounts.
    fn may_supply(&self, supplier: usize, consumer: usize) -> bool {
        let cast = self.cast;
        let of = |step: usize| {
            let from = cast.members.partition_point(|it| it.step < step);
            from..cast.members.partition_point(|it| it.step <= step)
        };
        let lacking: BTreeSet<_> =
            of(consumer).filter(|&it| cast.lacks_input(it)).map(|it| cast[it].namespace).collect();
        lacking.into_iter().any(|home| of(supplier).any(|it| cast.may_make_input(it, home)))
    }

    fn unordered(&self, crossing: &Crossing) -> Remark {
        let (first, configuration) =
            (self.cast[crossing.first].object, self.cast[crossing.then].object);
        let message = format!(
            "{} could keep its own workload from starting: it must come after {}, which is in another step",
            configuration.reference, first.reference
        );
        Remark::new(
            Topic::Unordered,
            message,
            "move the two into one step, where usher keeps their order",
        )
        .at(configuration, "this must wait")
        .at(first, "for this")
    }
}
