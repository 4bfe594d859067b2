//! Kubernetes resources and `remove_when` on resources: what their tasks do, and the checks of those.

use std::time::Duration;

use usher_fleet::record::{ActionState, Life, Phase, Role, TaskKind};
use usher_fleet::{Intent, State};
use usher_model::agent::Verb;
use usher_model::ids::StepId;
use usher_model::spec::{Manifests, Plan, Replicas, Step};
use usher_node::{Event, ProcessId};

use crate::plans;
use crate::store::Changes;
use crate::world::{World, secs};

impl World {
    /// How a task on manifests behaves. Its agent must be able to fetch its blob.
    pub fn on_manifests(
        &mut self,
        host: usize,
        id: &ProcessId,
        verb: Verb,
        manifests: &Manifests,
    ) -> String {
        let node = &self.hosts[host].config.name;
        let kept = |fleet: &State| match (self.store.unit(&id.unit), manifests.blob) {
            (Some(unit), Some(blob))
                if unit.life == Life::Started && fleet.needs_blob(node, &blob) =>
            {
                fleet.blobs().contains(&blob)
            }
            _ => true,
        };
        if !self.fleet().is_none_or(kept) {
            self.violate(8, format_args!("{} started, and its blob may be deleted", id.unit));
        }
        match verb {
            Verb::Apply => &manifests.paths[0],
            Verb::Watch => "watch",
            Verb::Delete | Verb::Prune | Verb::Diagnose if self.stormy && self.chance(10) => {
                "flaky"
            }
            Verb::Delete | Verb::Prune | Verb::Diagnose => "ok",
        }
        .to_owned()
    }

    /// 6: a run prunes or deletes only once all of its steps are applied.
    pub fn check_pruning(&mut self, changes: &Changes) {
        let actions = || self.store.actions.values();
        let mut wrong = None;
        for action in changes.actions.iter().filter_map(|(key, _)| self.store.actions.get(key)) {
            let (id, tasks) = (&action.id, !action.attempts.is_empty());
            let unapplied = || {
                let mut install =
                    actions().filter(|it| it.id.run == id.run && it.id.phase == Phase::Install);
                install.any(|it| !matches!(it.state, ActionState::Done | ActionState::Skipped))
            };
            if matches!(id.phase, Phase::Prune | Phase::Remove) && tasks && unapplied() {
                wrong = Some(format!("{id} deleted objects before every step was applied"));
            }
        }
        if let Some(wrong) = wrong {
            self.violate(6, format_args!("{wrong}"));
        }
    }

    /// Somebody deletes an object of one of these steps. Returns whose.
    pub fn drift(&mut self, of: impl Fn(&StepId) -> bool) -> Option<StepId> {
        let processes = self
            .hosts
            .iter()
            .zip(0..)
            .flat_map(|(host, at)| host.processes.iter().map(move |it| (at, it)));
        let watches =
            processes.filter(|(_, (id, it))| it.watches && !it.signalled && of(&id.unit.step));
        let watches: Vec<_> = watches.map(|(host, (id, _))| (host, id.clone())).collect();
        let (host, process) = self.rng.choice(watches)?;
        self.say(format_args!("FAULT {} sees drift", process.unit));
        let step = process.unit.step.clone();
        self.tell_agent(
            host,
            Duration::ZERO,
            Event::Waiting { process, reason: "it is gone".into() },
        );
        Some(step)
    }

    /// 10: drift shows with no run, and the same plan repairs it.
    pub fn check_drift(&mut self, plan: &Plan) {
        let Some(step) = self.drift(|step| step.plan == plan.name) else { return };
        let drifted = |world: &Self| {
            let status = world.fleet().and_then(|fleet| fleet.status(&plan.name).ok());
            status.is_some_and(|it| {
                it.conditions[2].status && it.conditions[2].message.contains("it is gone")
            })
        };
        if !self.run_until(secs(5), drifted) {
            return self.violate(10, format_args!("the drift of {step} does not show"));
        }
        *self.ledger.seen.entry("drift").or_default() += 1;
        self.succeed(Intent::Apply(plan.clone()));
        let last = self
            .store
            .runs
            .values()
            .filter(|run| run.id.plan == plan.name)
            .map(|run| &run.id)
            .max();
        let applied = self.store.actions.values().any(|it| {
            Some(&it.id.run) == last
                && it.id.step == step.step
                && it.id.phase == Phase::Install
                && !it.attempts.is_empty()
        });
        if !applied || drifted(self) {
            self.violate(10, format_args!("the drift of {step} was not repaired"));
        }
    }

    /// 10: what is wrong with a resource at rest. It is pruned and watched, or else `remove_when` has
    /// deleted it.
    pub fn fault_of_resource(&self, id: &StepId, spec: &Step) -> Option<String> {
        let (resource, step) = (spec.resource()?, self.store.step(id)?);
        let removed = resource.remove_when.is_some() && self.operator.remove_when == 0;
        let wanted = match spec.replicas {
            _ if removed => 0,
            Replicas::All => plans::room(spec, self.nodes) as usize,
            Replicas::Count(count) => count as usize,
        };
        let current =
            step.copies.values().filter(|it| it.whole && Some(it.edition) == step.current);
        let units =
            || self.store.units.values().filter(|it| it.id.step == *id && it.life == Life::Started);
        let watches = units().filter(|unit| unit.role == Role::Drift).count();
        let deleting = units().any(|unit| matches!(unit.role, Role::Task(TaskKind::Delete, _)));
        if current.count() != wanted || deleting || (removed && !step.copies.is_empty()) {
            Some(format!("{id} has the copies {:?}, not {wanted}", step.copies))
        } else if resource.watched && watches != wanted {
            Some(format!("{id} has {watches} watches, not {wanted}"))
        } else {
            step.unpruned().next().map(|node| format!("{id} was not pruned on {node}"))
        }
    }
}
