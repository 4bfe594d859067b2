//! What the leader's metrics say. It is read from each plan's status, so the two never differ.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use usher_model::census::{
    Census, FailedRun, MOST_SERIES, Named, PlanHealth, ServiceHealth, UncleanDrain,
};
use usher_model::ids::StepId;

use super::ConditionKind::{Available, Degraded, Progressing};
use super::{Condition, ConditionKind, PlanStatus, RouterState, StepState, StepStatus};
use crate::State;
use crate::record::{DrainOutcome, RunOutcome, StepKind, TrialStage};

impl State {
    /// It looks at every unit, so take it from a snapshot.
    pub fn census(&self) -> Census {
        let plans = self.statuses();
        let mut census = Census {
            plans: plans.len(),
            degraded_plans: plans.iter().filter(|plan| plan_health(plan).degraded).count(),
            runs_under_way: self.runs.count_under_way(),
            endpoints: self.units.all().filter(|unit| unit.is_serving()).count(),
            drains_under_way: self.units.count_barriers(),
            leases: self.leases.len(),
            mass_silence: self.nodes.is_mass_silence(),
            named: self.named(&plans),
            ..Census::default()
        };
        for node in self.nodes.all() {
            *census.nodes.entry(node.state().name()).or_default() += 1;
        }
        for router in self.routers() {
            *census.routers.entry(router.state.name()).or_default() += 1;
        }
        census
    }

    /// The sorts are stable, so among equals the same ones are named each time.
    fn named(&self, statuses: &[PlanStatus<'_>]) -> Named {
        let mut plans: Vec<_> = statuses.iter().map(|it| (&it.name, plan_health(it))).collect();
        // A plan that is being installed or removed is not available, and need not be in trouble.
        plans.sort_by_key(|(_, it)| Reverse((it.degraded, !it.available, it.progressing)));

        let mut services: Vec<_> = statuses.iter().flat_map(|it| self.services(it)).collect();
        let unclean_drains = self.unclean_drains(services.iter().map(|(id, _)| *id).collect());
        services.sort_by_cached_key(|(id, it)| {
            let failing = (it.available == Some(false), it.degraded == Some(true));
            // One that keeps crashing is ready now and then.
            let restarted = self.history.restarts(id).map(|restarts| restarts.last);
            let short = it.ready < it.desired;
            Reverse((failing, it.routers_down > 0, it.canary_waiting, restarted, short))
        });

        let mut failed_runs: Vec<_> =
            statuses.iter().filter_map(|it| self.failed_run(it)).collect();
        failed_runs.sort_by_key(|run| Reverse(run.ended));
        failed_runs.truncate(MOST_SERIES);
        Named {
            plans: bounded(&plans, worst_of_plans),
            services: bounded(&services, worst_of_services),
            failed_runs,
            unclean_drains,
        }
    }

    fn services<'a>(
        &self,
        plan: &'a PlanStatus<'_>,
    ) -> impl Iterator<Item = (&'a StepId, ServiceHealth)> {
        let mut routers_down: BTreeMap<&StepId, usize> = BTreeMap::new();
        for view in plan.routers.iter().filter(|view| !view.router.transient) {
            let is_down = matches!(view.state, RouterState::Silent | RouterState::Faulty);
            *routers_down.entry(&view.router.service).or_default() += usize::from(is_down);
        }
        let has_instances =
            |step: &&StepStatus<'_>| matches!(step.kind, StepKind::Service | StepKind::Router);
        plan.steps.iter().filter(has_instances).filter_map(move |step| {
            let health = ServiceHealth {
                ready: step.ready,
                desired: step.desired,
                available: status_of(&step.conditions, Available),
                degraded: status_of(&step.conditions, Degraded),
                canary_waiting: step
                    .trial
                    .as_ref()
                    .is_some_and(|it| it.stage == TrialStage::Promotion),
                routers_down: routers_down.get(&step.id).copied().unwrap_or_default(),
                restarts: self.history.restarts(&step.id).map_or(0, |it| it.count),
            };
            let is_gone = step.state == StepState::Removed && health.routers_down == 0;
            (!is_gone).then_some((&step.id, health))
        })
    }

    fn failed_run(&self, plan: &PlanStatus<'_>) -> Option<FailedRun> {
        // A router or a `usher exec` can keep the name of a removed plan in use.
        let mut runs = plan.run.map(|_| self.runs.of_plan(&plan.name))?;
        let run = runs.rfind(|run| run.outcome() == Some(RunOutcome::Failed))?;
        let step = run.failure.as_ref()?.action.as_ref().map(|(_, step)| step.clone());
        Some(FailedRun { plan: plan.name.clone(), step, ended: run.ended? })
    }

    /// As far back as events are kept.
    fn unclean_drains(&self, services: BTreeSet<&StepId>) -> Vec<UncleanDrain> {
        let mut seen = BTreeSet::new();
        let drains = self.events(0).rev().filter_map(|event| {
            let drain = event.drain.as_ref()?;
            let (service, outcome) = (&drain.unit.step, drain.outcome.name());
            let counts = matches!(drain.outcome, DrainOutcome::Forced | DrainOutcome::Cancelled)
                && services.contains(service)
                && seen.insert((service, outcome));
            counts.then(|| UncleanDrain { service: service.clone(), outcome, ended: event.time })
        });
        drains.take(MOST_SERIES).collect()
    }
}

fn status_of(conditions: &[Condition], kind: ConditionKind) -> Option<bool> {
    conditions.iter().find(|it| it.kind == kind).map(|it| it.status)
}

fn plan_health(plan: &PlanStatus<'_>) -> PlanHealth {
    let [available, progressing, degraded] = [Available, Progressing, Degraded]
        .map(|kind| status_of(&plan.conditions, kind) == Some(true));
    PlanHealth { available, progressing, degraded }
}

/// Names the first ones, and folds the rest into one.
fn bounded<N: Clone, H: Copy>(all: &[(&N, H)], fold: fn(H, H) -> H) -> Vec<(Option<N>, H)> {
    let (named, rest) = all.split_at(all.len().min(MOST_SERIES));
    let rest = rest.iter().map(|(_, health)| *health).reduce(fold);
    let named = named.iter().map(|(name, health)| (Some(N::clone(name)), *health));
    named.chain(rest.map(|health| (None, health))).collect()
}

fn worst_of_plans(a: PlanHealth, b: PlanHealth) -> PlanHealth {
    PlanHealth {
        available: a.available && b.available,
        progressing: a.progressing || b.progressing,
        degraded: a.degraded || b.degraded,
    }
}

fn worst_of_services(a: ServiceHealth, b: ServiceHealth) -> ServiceHealth {
    ServiceHealth {
        ready: a.ready + b.ready,
        desired: a.desired + b.desired,
        available: a.available.into_iter().chain(b.available).min(),
        degraded: a.degraded.max(b.degraded),
        canary_waiting: a.canary_waiting || b.canary_waiting,
        routers_down: a.routers_down + b.routers_down,
        restarts: a.restarts + b.restarts,
    }
}
