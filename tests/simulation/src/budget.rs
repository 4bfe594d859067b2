//! The check on a rollout's budget, worked out apart from the engine.

use std::collections::BTreeSet;

use usher_fleet::record::{Cause, DrainOutcome, DrainReport, Installed, Presence};
use usher_model::ids::UnitId;
use usher_model::spec::{Amount, OnNodeLoss, Replicas, Step};

use crate::store::Changes;
use crate::world::World;

impl World {
    /// 3: at a go, enough others serve, and every router of a clean drain has them.
    pub fn check_budget(&mut self, drain: &DrainReport, before: &Changes) {
        let budgeted = matches!(
            drain.cause,
            Cause::Rollout | Cause::NodeDrain | Cause::ScaleDown | Cause::Spread | Cause::Addresses
        );
        let Some(unit) = self
            .store
            .unit(&drain.unit)
            .filter(|unit| unit.is_replica() && unit.is_ready() && unit.discarded.is_none())
        else {
            return;
        };
        let up = self
            .store
            .nodes
            .get(unit.node.as_str())
            .is_some_and(|node| node.presence == Presence::Up);
        let step = self.store.step(&unit.id.step).filter(|step| !step.is_going());
        let Some(step) = step else { return };
        // The batch may also have halted the run under whose template the go was given.
        let versions = before.steps.iter().filter(|old| old.id == step.id).chain([step]);
        let floors = versions.clone().flat_map(|step| {
            step.templates.values().map(|it| floor(&it.spec, self.wanted(step, &it.spec, before)))
        });
        let floor = floors.min().unwrap_or(0);
        // Those from before a run count though a balancer holds them down, as it may be their cure.
        let old = versions.filter_map(|step| step.rolling()).map(|rolling| rolling.since).max();
        if !budgeted
            || !up
            || matches!(drain.outcome, DrainOutcome::Forced | DrainOutcome::Cancelled)
        {
            return;
        }
        let added = |id: &UnitId| {
            let live = self
                .routers
                .iter()
                .filter(|r| r.machine.is_some() && !r.retiring && r.service == id.step);
            let mut counted = live
                .filter(|r| drain.routers.iter().any(|t| t.router == r.id && t.drained.is_some()));
            counted.all(|router| {
                let balancer = &self.balancers[&router.balancer];
                let warming = balancer.warming.values().any(|(unit, _)| unit == id);
                let emptied = balancer.routed.is_empty() && balancer.warming.is_empty();
                emptied
                    || (warming && Some(id.serial) <= old)
                    || balancer.disowned
                    || self.holds(balancer, id, false)
            })
        };
        let others = self.store.units.values().chain(&before.units).filter(|other| {
            other.id.step == unit.id.step
                && other.id != unit.id
                && other.is_serving()
                && other.is_replica()
        });
        let others: BTreeSet<&UnitId> =
            others.map(|other| &other.id).filter(|id| added(id)).collect();
        if others.len() < floor {
            let left = others.len();
            self.violate(3, format_args!("{} got its go with {left} left of {floor}", drain.unit));
        }
    }

    /// How many replicas a step should have, both before and after a batch.
    fn wanted(&self, step: &Installed, spec: &Step, before: &Changes) -> usize {
        let Replicas::Count(count) = spec.replicas else {
            let fits =
                |node: &usher_fleet::record::Node| node.takes_work() && spec.matches(&node.labels);
            let nodes = self.store.nodes.values().filter(|node| fits(node));
            let steady =
                nodes.filter(|node| before.nodes.iter().all(|it| it.name != node.name || fits(it)));
            return match spec.is_pinned() {
                true => step.pins.values().collect::<BTreeSet<_>>().len(),
                false if step.target().is_none() => 0,
                false => steady.count(),
            };
        };
        count as usize
    }
}

/// The fewest instances that the plan lets be left, worked out from its keys alone.
fn floor(spec: &Step, count: usize) -> usize {
    let Some(service) = spec.service() else { return 0 };
    let alone = service.fixed_ports().next().is_some() || service.on_node_loss == OnNodeLoss::Wait;
    let unavailable = match service.rollout.max_unavailable {
        _ if service.singleton => count,
        Some(Amount::Count(unavailable)) => unavailable as usize,
        _ => usize::from(alone),
    };
    count.saturating_sub(unavailable)
}
