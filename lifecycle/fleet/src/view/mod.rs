//! Answers to questions about the fleet. Ask only between a stored batch and the next input, so that
//! nobody sees what might yet be lost.

mod conditions;
mod peers;
mod status;
mod types;

use usher_model::ids::{PlanName, StepId};

pub use self::types::*;
use crate::record::{Chore, Event, Life, PlanRevision, Role, Run, RunId};
use crate::{Fleet, Rejection};

impl Fleet {
    /// With no number, the latest.
    pub fn revision(&self, plan: &PlanName, number: Option<u64>) -> Option<&PlanRevision> {
        self.db.revision(plan, number.unwrap_or(self.db.plans.get(plan)?.revision))
    }

    /// Oldest first.
    pub fn runs(&self, plan: &PlanName) -> Result<Vec<&Run>, Rejection> {
        self.db.plans.get(plan).ok_or_else(|| self.no_plan(plan))?;
        Ok(self.db.runs_of(plan).collect())
    }

    /// With no number, the latest.
    pub fn run(&self, plan: &PlanName, number: Option<u64>) -> Result<RunView<'_>, Rejection> {
        let number =
            number.unwrap_or(self.db.plans.get(plan).ok_or_else(|| self.no_plan(plan))?.run);
        let run = self.db.runs.get(&RunId { plan: plan.clone(), number }).ok_or_else(|| {
            Rejection::NotFound(format!(
                "{plan} has no run {number} on record; `usher runs {plan}` shows the recent ones"
            ))
        })?;
        let schedule = self.schedules.get(plan);
        let waits = |action| schedule.map(|schedule| schedule.waits_of(action)).unwrap_or_default();
        let actions = self.db.actions_of(&run.id);
        let mut actions: Vec<_> =
            actions.map(|action| ActionView { action, waits: waits(action) }).collect();
        let ranks =
            self.db.revision(plan, run.revision).map(|r| r.plan.ranks()).unwrap_or_default();
        actions.sort_by_key(|ActionView { action, .. }| {
            (action.id.phase, action.level, ranks.get(&action.id.step).copied())
        });
        Ok(RunView { run, actions })
    }

    /// Those with a higher id, oldest first.
    pub fn events(&self, after: u64) -> impl DoubleEndedIterator<Item = &Event> {
        self.db.events.range(after.saturating_add(1)..)
    }

    /// Whether a plan, a `usher exec` or a router uses this name, or did lately.
    pub fn check_step(&self, id: &StepId) -> Result<(), Rejection> {
        let known =
            self.revision(&id.plan, None).is_some_and(|r| r.plan.steps.contains_key(&id.step))
                || self.db.steps.contains_key(id)
                || self.db.pasts.contains_key(id)
                || self.db.units_of(id).next().is_some()
                || self.index.routers_of.contains_key(id);
        if known { Ok(()) } else { Err(self.no_step(id)) }
    }

    /// Outside a plan any name is good, as a `usher exec` may take it at any moment.
    pub fn check_service(&self, id: &StepId) -> Result<(), Rejection> {
        if self.revision(&id.plan, None).is_none() { Ok(()) } else { self.check_step(id) }
    }

    pub(crate) fn no_step(&self, id: &StepId) -> Rejection {
        let Some(revision) = self.revision(&id.plan, None) else { return self.no_plan(&id.plan) };
        let steps = usher_model::text::list(&revision.plan.steps.keys().collect::<Vec<_>>());
        Rejection::NotFound(format!("plan {} has no step {}; it has {steps}", id.plan, id.step))
    }

    /// Oldest first.
    pub fn log_sources(&self, step: &StepId) -> Vec<LogSource> {
        let past = self.db.pasts.get(step).into_iter().flat_map(|past| past.units.iter().cloned());
        let live = self.db.units_of(step).filter(|unit| {
            let own = !matches!(unit.role, Role::Watch | Role::Task(Chore::Diagnose, _));
            own && unit.life != Life::Ended
        });
        let mut sources: Vec<_> = past
            .map(|(unit, node)| LogSource { unit, node, ended: true })
            .chain(live.map(|u| LogSource {
                unit: u.id.clone(),
                node: u.node.clone(),
                ended: false,
            }))
            .collect();
        sources.sort_by_key(|source| source.unit.serial);
        sources
    }
}
