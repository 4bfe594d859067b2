//! A plan's status, step by step.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::agent::{State, Verdict};
use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::spec::{Plan, Replicas, Step};

use super::conditions::{of_plan, of_step};
use super::{PlanStatus, StepStatus};
use crate::record::{
    ActionId, ActionState, Installed, Phase, PlanState, Role, RunKind, RunOutcome,
};
use crate::tables::first_step;
use crate::timers::Timer;
use crate::{Fleet, Rejection, Wait};

impl Fleet {
    /// With the names that only `usher exec` or a router uses.
    pub fn plan_names(&self) -> Vec<PlanName> {
        let plans =
            self.db.plans.values().filter(|plan| !matches!(plan.state, PlanState::Removed(_)));
        let guests = self.db.units.values().filter(|unit| matches!(unit.role, Role::Guest(_)));
        let names = (plans.map(|plan| &plan.name))
            .chain(guests.map(|unit| &unit.id.step.plan))
            .chain(self.index.routers_of.keys().map(|service| &service.plan));
        names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn status(&self, name: &PlanName) -> Result<PlanStatus<'_>, Rejection> {
        let revision = self.revision(name, None);
        let plan = revision.map(|revision| &*revision.plan);
        let routed = self.index.routers_of.range(first_step(name)..);
        let routed: Vec<_> = routed.take_while(|(service, _)| service.plan == *name).collect();
        let guests = self.db.units_of_plan(name).filter(|unit| matches!(unit.role, Role::Guest(_)));
        let names: BTreeSet<&StepName> = (plan.into_iter().flat_map(|plan| plan.steps.keys()))
            .chain(self.db.steps_of(name).map(|step| &step.id.step))
            .chain(guests.map(|unit| &unit.id.step.step))
            .chain(routed.iter().map(|(service, _)| &service.step))
            .collect();
        if plan.is_none() && names.is_empty() {
            return Err(self.no_plan(name));
        }
        let ranks = plan.map(Plan::ranks).unwrap_or_default();
        let mut names: Vec<&StepName> = names.into_iter().collect();
        names.sort_by_key(|step| {
            let stage = plan.and_then(|plan| plan.steps.get(*step)).map_or(usize::MAX, |s| s.stage);
            (stage, ranks.get(*step).copied())
        });
        let id = |step: &StepName| StepId { plan: name.clone(), step: step.clone() };
        let steps: Vec<_> =
            names.into_iter().map(|step| self.step_status(id(step), plan)).collect();
        let routers = routed.iter().flat_map(|(_, ids)| ids.iter());
        let routers: Vec<_> = routers.filter_map(|id| self.router_view(id)).collect();
        let versions: BTreeMap<_, _> = steps
            .iter()
            .filter_map(|step| Some((step.id.clone(), step.version.clone()?)))
            .collect();
        let run = self.db.runs_of(name).next_back().filter(|_| plan.is_some());
        let state = self.db.plans.get(name).filter(|_| plan.is_some()).map(|record| record.state);
        // A restart that succeeds does not make up for an upgrade that failed.
        let whole = self.db.runs_of(name).rfind(|run| !matches!(run.kind, RunKind::Restart(_)));
        let failed =
            run.into_iter().chain(whole).find(|run| run.outcome() == Some(RunOutcome::Failed));
        Ok(PlanStatus {
            name: name.clone(),
            revision: revision.map_or(0, |revision| revision.id.number),
            conditions: of_plan(state, run, failed.filter(|_| plan.is_some()), &steps, &routers),
            versions,
            steps,
            routers,
            run,
        })
    }

    fn step_status(&self, id: StepId, plan: Option<&Plan>) -> StepStatus<'_> {
        let planned = plan.and_then(|plan| plan.steps.get(&id.step));
        let installed = self.db.steps.get(&id);
        let spec =
            installed.and_then(Installed::template).map(|template| &template.spec).or(planned);
        let stage = plan.zip(planned).and_then(|(plan, step)| plan.stages.get(step.stage));
        let mut status = StepStatus {
            kind: spec.map_or("service", |spec| spec.kind.name()),
            stage: stage.map(|stage| stage.name.clone()),
            state: "absent",
            message: String::new(),
            version: None,
            ready: self.db.units_of(&id).filter(|unit| self.gets_requests(unit)).count(),
            desired: 0,
            conditions: Vec::new(),
            waits: self.step_waits(&id),
            units: self.db.units_of(&id).filter_map(|unit| self.unit_view(unit)).collect(),
            id,
        };
        match (spec, installed) {
            (None, _) => {
                // Only `usher exec` or a router knows it.
                status.desired = status.units.iter().filter(|view| view.unit.is_wanted()).count();
                if !status.units.is_empty() {
                    status.state = if status.ready < status.desired { "degraded" } else { "ready" };
                    status.message = status
                        .units
                        .iter()
                        .map(|view| view.message.clone())
                        .max()
                        .unwrap_or_default();
                }
                if plan.is_none() || !status.units.is_empty() {
                    status.conditions = of_step(&status);
                }
            }
            (Some(spec), Some(installed)) if installed.target().is_some() || installed.leaving => {
                self.describe_installed(&mut status, installed, spec);
            }
            (Some(_), _) => self.describe_by_action(&mut status),
        }
        status
    }

    fn step_waits(&self, id: &StepId) -> Vec<Wait> {
        let of_run = self.schedules.get(&id.plan).and_then(|schedule| {
            let action = ActionId {
                run: schedule.run.clone(),
                phase: schedule.phase,
                step: id.step.clone(),
            };
            Some(schedule.waits_of(self.db.actions.get(&action)?))
        });
        let own = self.waits.get(id).cloned().unwrap_or_default();
        let stopping = self.db.own_units(id).filter(|unit| unit.is_task() && !unit.is_wanted());
        let stopping = stopping.map(|unit| self.end_of(unit)).collect();
        crate::wait::distinct([own, of_run.unwrap_or_default(), stopping].concat())
    }

    /// A job, or a step that is not installed: what the last run that had it did.
    fn describe_by_action(&self, status: &mut StepStatus<'_>) {
        let id = &status.id;
        let phases = [Phase::Cleanup, Phase::FailureJobs, Phase::Remove, Phase::Install];
        let runs = self.db.runs_of(&id.plan).rev().take_while(|run| {
            run.kind != RunKind::Remove || run.ended.is_none() || run.failure.is_some()
        });
        let last =
            runs.flat_map(|run| phases.map(|phase| (run, phase))).find_map(|(run, phase)| {
                self.db.actions.get(&ActionId { run: run.id.clone(), phase, step: id.step.clone() })
            });
        let Some(action) = last else { return };
        status.message.clone_from(&action.message);
        status.state = match (action.state, action.id.phase) {
            (ActionState::Active, _) => "progressing",
            (ActionState::Done, Phase::Remove) => "removed",
            (ActionState::Done, Phase::Cleanup) => {
                "cleaned up".clone_into(&mut status.message);
                "absent"
            }
            (state, _) => state.name(),
        };
    }

    fn describe_installed(&self, status: &mut StepStatus<'_>, step: &Installed, spec: &Step) {
        let id = &step.id;
        status.desired = match spec.replicas {
            Replicas::All => self.eligible(spec).count().max(1),
            Replicas::Count(count) => count as usize,
        };
        if spec.service().is_some_and(|service| service.singleton) {
            status.desired = status.desired.min(1);
        } else if spec.resource().is_some() {
            status.ready =
                step.copies.values().filter(|copy| copy.whole).count().min(status.desired);
        }
        let running =
            status.units.iter().filter(|view| view.unit.is_replica() && view.state != "lost");
        let (running, failing) = running.fold((false, false), |(_, failing), view| {
            (true, failing || view.unit.status.as_ref().is_some_and(|status| status.failures > 0))
        });
        let restoring = !failing && self.timers.due(&Timer::Restore(id.clone())).is_some();
        status.state = match step {
            _ if step.leaving || (step.is_removed() && running) => "removing",
            _ if step.is_removed() => "removed",
            _ if step.rolling.is_some() || restoring => "progressing",
            _ if status.ready < status.desired => "degraded",
            _ => "ready",
        };
        if status.state != "removed" {
            let current = step.current.and_then(|edition| step.templates.get(&edition));
            status.version = current.and_then(|template| template.spec.service()?.version.clone());
        }
        let unclear =
            self.db.own_units(id).find(|u| u.state() == Some(&State::Watching(Verdict::Unclear)));
        status.message = match (status.state, status.waits.first(), unclear) {
            ("degraded", Some(wait), _) => format!("waiting for {wait}"),
            (_, _, Some(watch)) => {
                format!("remove_when gives no clear answer: {}", watch.complaint())
            }
            ("removing" | "removed", ..) if step.is_removed() => "its remove_when holds".to_owned(),
            _ if step.halted => {
                "a run halted half way through it; `usher describe` says why".to_owned()
            }
            _ => String::new(),
        };
        if step.leaving || step.is_removed() {
            status.desired = 0;
        } else if spec.resource().is_none() && step.current.is_some() && !restoring {
            status.conditions = of_step(status);
        }
    }
}
