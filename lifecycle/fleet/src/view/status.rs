//! A plan's status, step by step.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::agent::{State as Reported, Verdict};
use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::spec::{Plan, Replicas, Step};

use super::conditions::{of_plan, of_step};
use super::{PlanStatus, Reason, StepState, StepStatus};
use crate::decide::ready::{end_of, gets_requests};
use crate::decide::{follow, foreign, pins, upkeep};
use crate::record::{
    ActionId, ActionState, Installed, Phase, PlanState, Progress, Role, RunKind, StepKind, Unit,
};
use crate::state::{Deadline, Tag};
use crate::{Rejection, State, Wait};

impl State {
    /// That of every plan, and of each name that only `usher exec` or a router uses.
    pub fn statuses(&self) -> Vec<PlanStatus<'_>> {
        let plans = self.plans.all().filter(|plan| !matches!(plan.state, PlanState::Removed(_)));
        let guests = self.units.all().filter(|unit| matches!(unit.role, Role::Guest(_)));
        let names = (plans.map(|plan| &plan.name))
            .chain(guests.map(|unit| &unit.id.step.plan))
            .chain(self.routers.services().map(|service| &service.plan));
        names.collect::<BTreeSet<_>>().into_iter().filter_map(|it| self.status(it).ok()).collect()
    }

    pub fn status(&self, name: &PlanName) -> Result<PlanStatus<'_>, Rejection> {
        let revision = self.revision(name, None);
        let plan = revision.map(|revision| &*revision.plan);
        let routed: Vec<_> = self.routers.services().filter(|it| it.plan == *name).collect();
        let guests = self.units.of_plan(name).filter(|unit| matches!(unit.role, Role::Guest(_)));
        let names: BTreeSet<&StepName> = (plan.into_iter().flat_map(|plan| plan.steps.keys()))
            .chain(self.steps.of_plan(name).map(|step| &step.id.step))
            .chain(guests.map(|unit| &unit.id.step.step))
            .chain(routed.iter().map(|service| &service.step))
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
        let routers = routed.iter().flat_map(|service| self.routers.of(service));
        let routers: Vec<_> =
            routers.filter_map(|(router, _)| self.router_view(&router.id)).collect();
        let versions: BTreeMap<_, _> = steps
            .iter()
            .filter_map(|step| Some((step.id.clone(), step.version.clone()?)))
            .collect();
        let run = self.runs.of_plan(name).next_back().filter(|_| plan.is_some());
        let state = self.plans.get(name).filter(|_| plan.is_some()).map(|record| record.state);
        // A restart that succeeds does not make up for an upgrade that failed.
        let whole = self.runs.of_plan(name).rfind(|run| !run.kind.keeps_edition());
        let failed = run
            .into_iter()
            .chain(whole)
            .find(|run| run.failure.as_ref().is_some_and(|it| !it.cancelled));
        let outages = self
            .steps
            .of_plan(name)
            .filter_map(|step| Some(format!("{}: {}", step.id, self.outage(step)?)));
        let outages: Vec<String> = outages.collect();
        Ok(PlanStatus {
            name: name.clone(),
            revision: revision.map_or(0, |revision| revision.id.number),
            conditions: of_plan(
                state,
                run,
                failed.filter(|_| plan.is_some()),
                &steps,
                &routers,
                &outages,
            ),
            versions,
            steps,
            routers,
            run,
        })
    }

    /// Of a step that another plan needs.
    pub fn step_state(&self, id: &StepId) -> StepState {
        self.step_status(id.clone(), self.revision(&id.plan, None).map(|it| &*it.plan)).state
    }

    fn step_status(&self, id: StepId, plan: Option<&Plan>) -> StepStatus<'_> {
        let planned = plan.and_then(|plan| plan.steps.get(&id.step));
        let installed = self.steps.get(&id);
        let spec =
            installed.and_then(Installed::template).map(|template| &template.spec).or(planned);
        let stage = plan.zip(planned).and_then(|(plan, step)| plan.stages.get(step.stage));
        let mut status = StepStatus {
            kind: spec.map_or(StepKind::Service, |spec| (&spec.kind).into()),
            stage: stage.map(|stage| stage.name.clone()),
            state: StepState::Absent,
            message: String::new(),
            version: None,
            ready: self.units.of_step(&id).filter(|unit| gets_requests(self, unit)).count(),
            desired: 0,
            conditions: Vec::new(),
            waits: self.step_waits(&id),
            units: self.units.of_step(&id).filter_map(|unit| self.unit_view(unit)).collect(),
            trial: self.trial_view(&id),
            hangs: self.history.hangs(&id),
            id,
        };
        match (spec, installed) {
            (None, _) => {
                // Only `usher exec` or a router knows it.
                status.desired = status.units.iter().filter(|view| view.unit.is_wanted()).count();
                if !status.units.is_empty() {
                    status.state = if status.ready < status.desired {
                        StepState::Degraded
                    } else {
                        StepState::Ready
                    };
                    status.message = status
                        .units
                        .iter()
                        .map(|view| view.message.clone())
                        .max()
                        .unwrap_or_default();
                }
                if plan.is_none() || !status.units.is_empty() {
                    status.conditions = of_step(&status, None);
                }
            }
            (Some(spec), Some(installed))
                if installed.target().is_some() || installed.progress == Progress::Leaving =>
            {
                self.describe_installed(&mut status, installed, spec);
            }
            (Some(_), _) => self.describe_by_action(&mut status),
        }
        status
    }

    fn step_waits(&self, id: &StepId) -> Vec<Wait> {
        let of_run = self.runs.schedule(&id.plan).and_then(|schedule| {
            let action = schedule.action(&id.step);
            Some(self.runs.waits_of(self.runs.action(&action)?))
        });
        let own = self.waits.of(id);
        let stopping = self.units.own(id, 0).filter(|unit| unit.is_task() && !unit.is_wanted());
        let stopping = stopping.map(|unit| end_of(self, unit)).collect();
        crate::wait::distinct([own, of_run.unwrap_or_default(), stopping].concat())
    }

    /// A job, or a step that is not installed: what the last run that had it did.
    fn describe_by_action(&self, status: &mut StepStatus<'_>) {
        let id = &status.id;
        let phases = [Phase::Cleanup, Phase::FailureJobs, Phase::Remove, Phase::Install];
        let runs = self.runs.of_plan(&id.plan).rev().take_while(|run| {
            run.kind != RunKind::Remove || run.ended.is_none() || run.failure.is_some()
        });
        let last =
            runs.flat_map(|run| phases.map(|phase| (run, phase))).find_map(|(run, phase)| {
                self.runs.action(&ActionId { run: run.id.clone(), phase, step: id.step.clone() })
            });
        let Some(action) = last else { return };
        status.message.clone_from(&action.message);
        status.state = match (action.state, action.id.phase) {
            (ActionState::Active, _) => StepState::Progressing,
            (ActionState::Done, Phase::Remove) => StepState::Removed,
            (ActionState::Done, Phase::Cleanup) => {
                "cleaned up".clone_into(&mut status.message);
                StepState::Absent
            }
            (ActionState::Done, _) => StepState::Done,
            (ActionState::Waiting, _) => StepState::Waiting,
            (ActionState::Skipped, _) => StepState::Skipped,
            (ActionState::Failed, _) => StepState::Failed,
            (ActionState::Cancelled, _) => StepState::Cancelled,
        };
    }

    fn describe_installed(&self, status: &mut StepStatus<'_>, step: &Installed, spec: &Step) {
        let (id, leaving) = (&step.id, step.progress == Progress::Leaving);
        status.desired = match spec.replicas {
            Replicas::All if spec.is_pinned() => self.roster.slot_count(id).max(1),
            Replicas::All => self.nodes.eligible(spec).count().max(1),
            Replicas::Count(count) => count as usize,
        };
        if spec.is_singleton() {
            status.desired = status.desired.min(1);
        } else if spec.resource().is_some() {
            status.ready =
                step.copies.values().filter(|copy| copy.whole).count().min(status.desired);
        }
        let running = status
            .units
            .iter()
            .filter(|view| view.unit.is_replica() && view.state != super::UnitState::Lost);
        let (running, failing) = running
            .fold((false, false), |(_, failing), view| (true, failing || view.unit.failures() > 0));
        let restoring = !failing && self.deadlines.is_running(&Deadline::Restore(id.clone()));
        let trouble = self.trouble(step, spec);
        status.state = match step {
            _ if leaving || (step.is_removed() && (running || !step.copies.is_empty())) => {
                StepState::Removing
            }
            _ if step.is_removed() => StepState::Removed,
            _ if step.rolling().is_some() || restoring => StepState::Progressing,
            _ if status.ready < status.desired || trouble.is_some() => StepState::Degraded,
            _ => StepState::Ready,
        };
        if status.state != StepState::Removed {
            let current = step.current.and_then(|edition| step.templates.get(&edition));
            status.version = current.and_then(|template| template.spec.service()?.version.clone());
        }
        let unclear = self
            .units
            .own(id, 0)
            .find(|u| u.state() == Some(&Reported::Watching(Verdict::Unclear)));
        status.message = match (status.state, status.waits.first(), unclear) {
            (StepState::Degraded, Some(wait), _) => format!("waiting for {wait}"),
            (_, _, Some(watch)) => {
                format!("remove_when gives no clear answer: {}", watch.complaint())
            }
            (StepState::Removing | StepState::Removed, ..)
                if step.is_removed() && trouble.is_none() =>
            {
                "its remove_when holds".to_owned()
            }
            _ if let Some((_, message)) = &trouble => message.clone(),
            _ if let edited @ [_, ..] = self.with_edited_env(id).as_slice() => format!(
                "an env_file has been edited since {} started; `usher apply` rolls it",
                usher_model::text::list(edited)
            ),
            _ if let Some(note) = self.withdrawal(step) => note,
            _ if step.progress == Progress::Halted => {
                "a run halted half way through it; `usher describe` says why".to_owned()
            }
            _ => String::new(),
        };
        // A resource has conditions only for what goes wrong with it between runs.
        let missing = spec.remove_when().is_some()
            && step.progress == Progress::Steady
            && status.state == StepState::Degraded;
        let has_say = spec.resource().is_none() || trouble.is_some() || missing;
        if leaving || step.is_removed() {
            status.desired = 0;
            if trouble.is_some() {
                status.conditions = of_step(status, trouble);
            }
        } else if has_say && step.current.is_some() && !restoring {
            status.conditions = of_step(status, trouble);
        }
    }

    /// Which revision serves, if the release of a later one was withdrawn.
    fn withdrawal(&self, step: &Installed) -> Option<String> {
        let current = step.current.filter(|_| step.progress == Progress::Steady)?;
        let serving = step.templates.get(&current)?.revision;
        let mut later =
            self.runs.of_plan(&step.id.plan).rev().take_while(|it| it.revision > serving);
        let run = later.find(|run| {
            let (run, step) = (run.id.clone(), step.id.step.clone());
            let action = self.runs.action(&ActionId { run, phase: Phase::Install, step });
            action.is_some_and(|action| action.withdrawn)
        })?;
        Some(format!("revision {serving} serves, as revision {} was withdrawn", run.revision))
    }

    /// A client's word that it sends a serving instance no requests. That binds no other router.
    fn shunned(&self, service: &StepId) -> Option<String> {
        let mut clients =
            self.routers.of(service).filter(|(it, contact)| it.transient && !contact.silent);
        clients.find_map(|(client, contact)| {
            contact.sound()?.pending.iter().find_map(|(address, why)| {
                let unit = self.units.at(service, *address).find(|unit| unit.is_serving())?;
                Some(format!("router {} sends {} no requests: {why}", client.id, unit.id))
            })
        })
    }

    /// It may be ready just now.
    fn crashing(&self, unit: &Unit) -> Option<String> {
        let times =
            self.history.crashes(&unit.id, self.clock.now()).filter(|_| unit.is_wanted())?;
        Some(format!("{} has been restarted {times} times in a row", unit.id))
    }

    /// What is down of all that it needs of other plans.
    pub(super) fn outage(&self, step: &Installed) -> Option<String> {
        let down = usher_model::text::list(&foreign::outages(self, step));
        (!down.is_empty()).then(|| format!("nothing is ready of {down}, which it needs"))
    }

    /// What is wrong with a step though it has its instances.
    fn trouble(&self, step: &Installed, spec: &Step) -> Option<(Reason, String)> {
        let is_bad = |unit: &Unit| step.templates.get(&unit.edition).is_some_and(|it| it.bad);
        if let Some(lapse) = upkeep::failed_delete(step) {
            let message = format!("its remove_when holds, but {lapse}; it is tried again");
            return Some((Reason::DeleteFailed, message));
        } else if step.is_going() || step.rolling().is_some() {
            return None;
        } else if let Some(unit) =
            self.units.own(&step.id, 0).find(|it| it.is_serving() && is_bad(it))
        {
            let waits = usher_model::text::list(&self.waits.of(&step.id));
            let message =
                format!("{} of the withdrawn release still serves, waiting for {waits}", unit.id);
            return Some((Reason::RunFailed, message));
        } else if let Some(message) = self.shunned(&step.id) {
            return Some((Reason::InstancesDown, message));
        } else if let Some(message) = self.outage(step) {
            return Some((Reason::NeedDown, message));
        } else if let Some(message) = follow::lag(self, step) {
            return Some((Reason::StaleAddresses, message));
        } else if let Some(message) = self.units.own(&step.id, 0).find_map(|it| self.crashing(it)) {
            return Some((Reason::Crashing, message));
        } else if let Some(drift) = upkeep::any_drift(self, step) {
            return Some((
                Reason::Drifted,
                format!("{drift}; `usher apply` applies the step again"),
            ));
        } else if step.progress == Progress::Halted && step.copies.values().any(|it| !it.whole) {
            let message = "a run halted half way through it; apply its plan, or roll it back";
            return Some((Reason::Unwatched, message.to_owned()));
        } else if let Some(lapse) = upkeep::failed_watch(self, step) {
            return Some((Reason::Unwatched, format!("{lapse}, so drift may go unseen")));
        } else if let Some(router) = spec.router() {
            let service = router.services().find(|service| {
                self.steps.get(service).is_none()
                    && !self.roster.any(service, Tag::Member)
                    && self.runs.under_way(&service.plan).is_none()
            })?;
            let message =
                format!("it has nothing to route to, as no plan or `usher exec` runs {service}");
            return (spec.replicas != Replicas::Count(0))
                .then_some((Reason::ServiceMissing, message));
        }
        let nodes: Vec<_> = pins::misfits(self, step, spec).into_values().collect();
        let message = format!(
            "it stays with its data on {}, which lacks the labels under `nodes`; mend the \
             labels, or apply the plan with `--move {}`",
            usher_model::text::list(&nodes),
            step.id.step
        );
        (!nodes.is_empty()).then_some((Reason::Misplaced, message))
    }
}
