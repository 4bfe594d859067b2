//! The checks on `needs` across plans, and on one node.

use usher_fleet::Intent;
use usher_fleet::record::{Action, Installed, Life, Phase, Progress, RunKind, StepKind, Unit};
use usher_model::agent::{Assignment, Work};
use usher_model::ids::StepId;
use usher_model::spec::{Plan, Replicas, Step};

use crate::plans;
use crate::store::Changes;
use crate::world::World;

/// What is installed whole, unless it has no replicas.
fn current(step: &Installed) -> Option<&Step> {
    let spec = &step.templates.get(&step.current?)?.spec;
    (spec.replicas != Replicas::Count(0)).then_some(spec)
}

impl World {
    /// 4: no replica starts before its node's own replica of a step with `replicas: all` that it needs.
    pub fn check_needs_on_node(&mut self, changes: &Changes) {
        let is_unstarted = |need: &StepId, node| {
            let step = self.store.step(need).filter(|it| it.progress == Progress::Steady);
            // After a restore, the node's own may be one that the backup does not know.
            let here = |unit: &&Unit| {
                unit.id.step == *need && unit.node == node && (unit.is_replica() || unit.is_stray())
            };
            let own: Vec<_> = self.store.units.values().filter(here).collect();
            let is_waiting = |it: &&Unit| {
                it.life == Life::Pending && it.status.as_ref().is_some_and(|it| it.failures == 0)
            };
            step.and_then(current)
                .is_some_and(|it| it.replicas == Replicas::All && !it.is_singleton())
                && !changes.units.iter().any(|it| here(&it))
                && !own.is_empty()
                && own.iter().all(is_waiting)
        };
        let pending = changes.units.iter().filter(|it| it.life == Life::Pending && it.is_replica());
        let started = pending.filter_map(|before| self.store.unit(&before.id));
        let hasty = started.filter(|it| it.life == Life::Started).find_map(|unit| {
            let spec = &self.store.step(&unit.id.step)?.templates.get(&unit.edition)?.spec;
            let own =
                spec.needs.iter().map(|it| StepId { step: it.clone(), ..unit.id.step.clone() });
            let mut needs = own.chain(spec.foreign_needs.iter().cloned());
            let need = needs.find(|need| is_unstarted(need, unit.node.clone()))?;
            Some(format!("{} started before its node's own {need}", unit.id))
        });
        if let Some(text) = hasty {
            self.violate(4, format_args!("{text}"));
        }
    }

    /// 4: a run touches no step before what that needs of another plan is installed, and takes nothing
    /// away that another plan needs.
    pub fn check_foreign_needs(&mut self, changes: &Changes) {
        let is_installed = |id: &StepId| {
            let before = changes.steps.iter().filter(|step| step.id == *id);
            before.chain(self.store.step(id)).any(|step| step.current.is_some())
        };
        let at_work = |action: &Action| {
            action.id.phase == Phase::Install
                && action.started.is_some()
                && !action.awaits_plans
                && (action.kind != StepKind::Job || !action.attempts.is_empty())
        };
        let hasty = changes.actions.iter().find_map(|(key, before)| {
            let action = self.store.actions.get(key).filter(|it| at_work(it))?;
            let run = self.store.runs.get(&action.id.run.to_string())?;
            let installs =
                matches!(run.kind, RunKind::Install | RunKind::Upgrade | RunKind::Rollback(_));
            let revision =
                self.store.revisions.get(&format!("{}/{}", run.id.plan, run.revision))?;
            let spec = revision.plan.steps.get(&action.id.step)?;
            let began = installs
                && !before.as_ref().is_some_and(at_work)
                && spec.replicas != Replicas::Count(0);
            // A job is never installed.
            let mut needs =
                spec.foreign_needs.iter().filter(|it| !it.step.as_str().starts_with('j'));
            let need = needs.find(|need| began && !is_installed(need))?;
            Some(format!("{key} began before {need} was installed"))
        });
        let stays = |step: &Installed| step.current.is_some() && step.progress != Progress::Leaving;
        let mut gone = (changes.steps.iter())
            .filter(|before| stays(before) && !self.store.step(&before.id).is_some_and(stays));
        let pulled = gone.find_map(|Installed { id, .. }| {
            let mut steps = self.store.steps.values();
            let user =
                steps.find(|it| current(it).is_some_and(|it| it.foreign_needs.contains(id)))?;
            Some(format!("{id} was taken from under {}", user.id))
        });
        if let Some(text) = hasty.or(pulled) {
            self.violate(4, format_args!("{text}"));
        }
    }

    /// 4, at rest: an agent that left now would stop each instance before those of a plan that it needs.
    pub fn check_ranks(&mut self) {
        let needs = |a: &Assignment, b: &Assignment| {
            let spec = self.store.step(&a.unit.step).and_then(current);
            spec.is_some_and(|it| it.foreign_needs.iter().any(|need| need.plan == b.unit.step.plan))
        };
        let wrong = self.hosts[..self.nodes].iter().find_map(|host| {
            let all = || host.assignments().filter(|it| matches!(it.work, Work::Instance(_)));
            let mut pairs = all().flat_map(|a| all().map(move |b| (a, b)));
            let (a, b) = pairs.find(|(a, b)| needs(a, b) && a.rank <= b.rank)?;
            Some(format!("{} would not stop before {}", a.unit, b.unit))
        });
        if let Some(text) = wrong {
            self.violate(4, format_args!("{text}"));
        }
    }

    /// What an operator does so that a plan can succeed. The first needs nothing, and the second only
    /// what the first has. If the second is in the first's way, it gives up its needs beforehand.
    pub fn make_room_for(&mut self, index: usize, plan: Plan) -> Plan {
        let other = self.operator.plans[1 - index].clone();
        let lasts = |need: &StepId| {
            let step =
                other.as_ref().filter(|_| index == 1).and_then(|it| it.steps.get(&need.step));
            step.is_some_and(|step| step.resource().is_none_or(|it| it.cleanup.is_empty()))
        };
        let mut plan = plans::needing_only(plan, lasts);
        if self.stranding(&plan).is_some() {
            plan = plans::without_xds(plan);
        }
        let keeps_resource = |it: &Plan| {
            let mut resources = plan.steps.iter().filter(|(_, step)| step.resource().is_some());
            let revisions = || self.store.revisions.values().filter(|r| r.plan.name == it.name);
            let needs =
                || revisions().flat_map(|r| r.plan.steps.values()).flat_map(|it| &it.foreign_needs);
            resources.any(|(name, step)| {
                step.resource().is_some_and(|it| !it.cleanup.is_empty())
                    && needs().any(|it| it.step == *name)
            })
        };
        let refused = self.fleet().is_some_and(|fleet| fleet.conflict(&plan).is_some());
        if let Some(other) = other.filter(|it| index == 0 && (refused || keeps_resource(it))) {
            let version = self.next_id();
            let other = plans::release(&mut self.rng, &other, version, false);
            self.succeed(Intent::Apply(plans::needing_only(other, |_| false)));
        }
        plan
    }
}
