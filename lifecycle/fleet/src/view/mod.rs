//! Answers to questions about the fleet.

mod blobs;
mod census;
mod concerns;
mod conditions;
mod drains;
mod env_files;
mod logs;
mod one_off;
mod peers;
mod status;
mod types;

use std::collections::BTreeSet;
use std::sync::Arc;

use usher_model::ids::{NodeName, PlanName, Revision, StepId, StepName};
use usher_model::route::Endpoint;
use usher_model::spec::{Plan, Source, Step};

pub use self::concerns::{About, Concern, Remedy, Since, Urgency};
pub use self::drains::{DrainView, Word};
pub use self::one_off::OneOff;
pub use self::types::*;
use crate::decide::{pins, trial};
use crate::record::{
    Action, ActionState, Event, Installed, PlanRevision, Progress, Revocation, Run, RunId, Unit,
};
use crate::{Rejection, State};

pub(crate) fn only_exec(name: impl std::fmt::Display) -> Rejection {
    Rejection::NotFound(format!(
        "{name} runs under `usher exec` and in no plan; restart or stop it with its own supervisor, \
         such as systemd, whose SIGTERM drains it"
    ))
}

impl State {
    /// With no number, the latest.
    pub fn revision(&self, plan: &PlanName, number: Option<u64>) -> Option<&PlanRevision> {
        self.plans.revision(plan, number.unwrap_or(self.plans.get(plan)?.revision))
    }

    /// With no number, the last that succeeded, or if none has, the latest.
    pub fn installed(
        &self,
        plan: &PlanName,
        number: Option<u64>,
    ) -> Result<&PlanRevision, Rejection> {
        let installed = self.plans.last_installed(plan).ok_or_else(|| self.no_plan(plan))?;
        let Some(number) = number else { return Ok(installed) };
        self.plans.revision(plan, number).ok_or_else(|| {
            Rejection::NotFound(format!(
                "{plan} has no revision {number} on record; `usher runs {plan}` shows the recent ones"
            ))
        })
    }

    /// The variables that the installed plan was given, and that this one would silently drop.
    pub fn reverted_vars(&self, plan: &Plan, source: &Source) -> Vec<String> {
        let installed = self.plans.last_installed(&plan.name).filter(|it| *it.plan != *plan);
        installed.and_then(|it| Some(it.source.as_ref()?.reverted_by(source))).unwrap_or_default()
    }

    /// The latest revision, with each service as it was last installed whole: what an apply starts from.
    pub fn baseline(&self, name: &PlanName) -> Option<Plan> {
        let mut plan = Plan::clone(&self.revision(name, None)?.plan);
        // A run that halted may have left no trace, as when the first reload failed.
        let is_whole = |step: &&Installed| {
            let mut kept =
                self.units.of_step(&step.id).filter(|it| it.is_replica() && it.is_wanted());
            step.progress == Progress::Steady
                || (step.progress == Progress::Halted
                    && step.current.is_some()
                    && kept.all(|unit| Some(unit.edition) == step.current))
        };
        for step in self.steps.of_plan(name).filter(is_whole) {
            let current = step.template().map(|it| &it.spec).filter(|it| it.service().is_some());
            if let Some((current, planned)) = current.zip(plan.steps.get_mut(&step.id.step)) {
                *planned = Arc::new(Step { stage: planned.stage, ..Step::clone(current) });
            }
        }
        Some(plan)
    }

    /// Oldest first.
    pub fn runs(&self, plan: &PlanName) -> Result<Vec<&Run>, Rejection> {
        self.plans.get(plan).ok_or_else(|| self.no_plan(plan))?;
        Ok(self.runs.of_plan(plan).collect())
    }

    /// With no number, the latest.
    pub fn run(&self, plan: &PlanName, number: Option<u64>) -> Result<RunView<'_>, Rejection> {
        let number = number.unwrap_or(self.plans.get(plan).ok_or_else(|| self.no_plan(plan))?.run);
        let run = self.runs.get(&RunId { plan: plan.clone(), number }).ok_or_else(|| {
            Rejection::NotFound(format!(
                "{plan} has no run {number} on record; `usher runs {plan}` shows the recent ones"
            ))
        })?;
        let mut actions: Vec<_> =
            self.runs.actions(&run.id).map(|it| self.action_view(it)).collect();
        let ranks =
            self.plans.revision(plan, run.revision).map(|r| r.plan.ranks()).unwrap_or_default();
        actions.sort_by_key(|ActionView { action, .. }| {
            (action.id.phase, action.level, ranks.get(&action.id.step).copied())
        });
        Ok(RunView { run, actions })
    }

    fn action_view<'a>(&'a self, action: &'a Action) -> ActionView<'a> {
        let late = self.runs.late_drains(&action.id).map(|late| &late.report);
        let drains = action.drains.iter().chain(late).collect();
        let trial =
            self.trial_view(&action.id.step_id()).filter(|_| action.state == ActionState::Active);
        ActionView { action, drains, waits: self.runs.waits_of(action), trial }
    }

    fn trial_view(&self, id: &StepId) -> Option<TrialView> {
        let step = self.steps.get(id)?;
        let view = TrialView { stage: step.trial()?.0.stage, leg: trial::leg(self, step)? };
        (!step.has_nothing_to_tell(&view.leg)).then_some(view)
    }

    /// The service's endpoints, draining ones too, and the revision that they are of.
    pub fn endpoints(&self, service: &StepId) -> (Revision, Vec<Endpoint>) {
        let listed = self.units.of_step(service).filter_map(Unit::listing);
        (self.log.revision(), listed.cloned().collect())
    }

    /// The pinned services that applying this plan would move, each with the nodes that it would leave.
    /// A node whose labels have stopped matching an unchanged selector is not among them.
    pub fn moves(&self, plan: &Plan) -> Vec<(StepName, Vec<NodeName>)> {
        let id = |step: &StepName| StepId { plan: plan.name.clone(), step: step.clone() };
        let revived = plan.steps.iter().filter_map(|(name, it)| pins::revived(self, &id(name), it));
        let revived: Vec<Installed> = revived.collect();
        let all = self.steps.of_plan(&plan.name).chain(&revived);
        let moves = all.filter(|it| !it.pins.is_empty() && pins::has_data(self, it));
        let moves = moves.filter_map(|step| {
            let new = plan.steps.get(&step.id.step)?;
            let same = step.template().filter(|old| old.spec.nodes == new.nodes && new.is_pinned());
            let borne = same.map(|old| pins::misfits(self, step, &old.spec)).unwrap_or_default();
            let left = pins::misfits(self, step, new)
                .into_iter()
                .filter(|(slot, _)| !borne.contains_key(slot));
            let nodes: BTreeSet<NodeName> = left.map(|(_, node)| node).collect();
            Some((step.id.step.clone(), Vec::from_iter(nodes)))
        });
        moves.filter(|(_, nodes)| !nodes.is_empty()).collect()
    }

    /// The pinned services that have data on this node, each with the ordinals there.
    pub fn pinned_to(&self, node: &NodeName) -> Vec<(StepId, Vec<u32>)> {
        let steps = self.plans.all().flat_map(|plan| self.steps.of_plan(&plan.name));
        let here = |step: &Installed| {
            let slots = step.pins.iter().filter(|(_, it)| *it == node).map(|(slot, _)| *slot);
            (step.id.clone(), slots.collect::<Vec<_>>())
        };
        steps.map(here).filter(|(_, slots)| !slots.is_empty()).collect()
    }

    pub fn revocations(&self) -> impl Iterator<Item = &Revocation> {
        self.log.revocations()
    }

    /// Those with a higher id, oldest first.
    pub fn events(&self, after: u64) -> impl DoubleEndedIterator<Item = &Event> {
        self.log.events(after)
    }

    /// Whether a plan, a `usher exec` or a router uses this name, or did lately.
    pub fn check_step(&self, id: &StepId) -> Result<(), Rejection> {
        let known =
            self.revision(&id.plan, None).is_some_and(|r| r.plan.steps.contains_key(&id.step))
                || self.steps.get(id).is_some()
                || self.history.past(id).is_some()
                || self.units.of_step(id).next().is_some()
                || self.routers.of(id).next().is_some();
        if known { Ok(()) } else { Err(self.no_step(id)) }
    }

    /// Outside a plan any name is good, as a `usher exec` may take it at any moment.
    pub fn check_service(&self, id: &StepId) -> Result<(), Rejection> {
        if self.revision(&id.plan, None).is_none() { Ok(()) } else { self.check_step(id) }
    }

    pub(crate) fn no_plan(&self, name: &PlanName) -> Rejection {
        Rejection::NotFound(match self.plans.get(name) {
            Some(_) => format!("plan {name} was removed; `usher runs {name}` shows its history"),
            None if self.units.of_plan(name).any(Unit::is_exec) => return only_exec(name),
            None => format!("there is no plan {name}; `usher status` shows those that there are"),
        })
    }

    pub(crate) fn no_step(&self, id: &StepId) -> Rejection {
        let Some(revision) = self.revision(&id.plan, None) else { return self.no_plan(&id.plan) };
        let steps = usher_model::text::list(&revision.plan.steps.keys().collect::<Vec<_>>());
        Rejection::NotFound(format!("plan {} has no step {}; it has {steps}", id.plan, id.step))
    }
}
