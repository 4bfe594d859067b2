//! Requests that begin a run.

use std::sync::Arc;

use usher_model::ids::{PlanName, StepId};
use usher_model::spec::Plan;

use crate::record::{
    Event, EventKind, Phase, PlanRecord, PlanRevision, PlanState, RevisionId, Run, RunId, RunKind,
    Unit,
};
use crate::{Answer, Caller, Fleet, Intent, Rejection, RunOptions};

impl Fleet {
    pub(crate) fn request_run(
        &mut self,
        caller: &Caller,
        intent: Intent,
        options: RunOptions,
    ) -> Result<Answer, Rejection> {
        let name = match &intent {
            Intent::Apply(Plan { name, .. })
            | Intent::Restart(StepId { plan: name, .. })
            | Intent::Rollback { plan: name, .. }
            | Intent::Remove(name) => name.clone(),
        };
        let repeated = |run: &&Run| run.key.is_some() && run.key == options.key;
        if let Some(run) = self.db.runs_of(&name).find(repeated) {
            return Ok(Answer::Run(run.id.clone()));
        } else if let Some(run) = self.active_run(&name) {
            return Err(Rejection::Busy(run.id.clone()));
        }
        let state = self.db.plans.get(&name).map(|record| record.state);
        let kind = match intent {
            Intent::Apply(plan) => {
                check_skip(&plan, &options)?;
                if self.is_installed(&plan) {
                    return Ok(Answer::Unchanged);
                }
                self.check_kinds(&plan)?;
                if self.revision(&name, None).is_none_or(|latest| *latest.plan != plan) {
                    self.add_revision(Arc::new(plan));
                }
                let known = matches!(state, Some(PlanState::Installed | PlanState::Changing));
                if known { RunKind::Upgrade } else { RunKind::Install }
            }
            Intent::Restart(id) => {
                self.check_restart(&id)?;
                RunKind::Restart(id.step)
            }
            Intent::Rollback { to, .. } => self.add_rollback(&name, to, &options)?,
            Intent::Remove(_) if matches!(state, Some(PlanState::Removed(_))) => {
                return Ok(Answer::Unchanged);
            }
            Intent::Remove(_) => {
                check_skip(&self.last_installed(&name)?.plan, &options)?;
                RunKind::Remove
            }
        };
        Ok(Answer::Run(self.begin(caller, &name, kind, options)))
    }

    /// The plan's latest revision, if it is not removed.
    pub(crate) fn latest(&self, name: &PlanName) -> Result<&PlanRevision, Rejection> {
        self.revision(name, None).ok_or_else(|| self.no_plan(name))
    }

    /// The last revision that succeeded, or else the latest.
    fn last_installed(&self, name: &PlanName) -> Result<&PlanRevision, Rejection> {
        let latest = self.latest(name)?;
        Ok(self.db.revisions_of(name).rfind(|revision| revision.succeeded).unwrap_or(latest))
    }

    pub(crate) fn no_plan(&self, name: &PlanName) -> Rejection {
        let guests = self.db.units_of_plan(name).any(Unit::is_exec);
        Rejection::NotFound(match self.db.plans.contains_key(name) {
            true => format!("plan {name} was removed; `usher runs {name}` shows its history"),
            false if guests => only_exec(name),
            false => format!("there is no plan {name}; `usher status` shows those that there are"),
        })
    }

    fn is_installed(&self, plan: &Plan) -> bool {
        self.db.plans.get(&plan.name).is_some_and(|record| record.state == PlanState::Installed)
            && self.revision(&plan.name, None).is_some_and(|latest| *latest.plan == *plan)
            && self.db.runs_of(&plan.name).next_back().is_some_and(|run| run.failure.is_none())
            && !self.db.steps_of(&plan.name).any(|step| step.halted)
            && !plan.steps.values().any(|step| super::install::is_opaque(step))
    }

    /// The old step would have to go before the new one comes, and dropped steps go last.
    fn check_kinds(&self, plan: &Plan) -> Result<(), Rejection> {
        for installed in self.db.steps_of(&plan.name) {
            let (id, old) = (&installed.id, installed.template().map(|t| t.spec.kind.name()));
            let exists = !installed.copies.is_empty() || self.db.own_units(id).next().is_some();
            if let (Some(old), Some(new)) = (old, plan.steps.get(&id.step).map(|s| s.kind.name()))
                && exists
                && old != new
            {
                return Err(Rejection::Precondition(format!(
                    "{id} is installed as a {old} and cannot become a {new}; give the {new} another name"
                )));
            }
        }
        Ok(())
    }

    fn check_restart(&self, id: &StepId) -> Result<(), Rejection> {
        let planned = self.revision(&id.plan, None).and_then(|it| it.plan.steps.get(&id.step));
        let installed = self.db.steps.get(id).and_then(|installed| installed.target());
        match installed.map(|(_, template)| &template.spec).or(planned) {
            None if self.db.units_of(id).any(Unit::is_exec) => {
                Err(Rejection::NotFound(only_exec(id)))
            }
            None => Err(self.no_step(id)),
            Some(spec) if spec.service().is_none() && spec.router().is_none() => {
                let kind = spec.kind.name();
                Err(Rejection::Invalid(format!(
                    "{id} is a {kind}; only services and routers restart"
                )))
            }
            Some(_) if installed.is_none() => Err(Rejection::Precondition(format!(
                "{id} was never installed whole; apply its plan again"
            ))),
            Some(_) => Ok(()),
        }
    }

    fn add_revision(&mut self, plan: Arc<Plan>) {
        let name = plan.name.clone();
        let mut record = self.db.plans.get(&name).cloned().unwrap_or_else(|| PlanRecord {
            name: name.clone(),
            state: PlanState::New,
            revision: 0,
            run: 0,
            homes: Vec::new(),
        });
        record.revision += 1;
        if let PlanState::Removed(_) = record.state {
            record.state = PlanState::New;
        }
        let (id, created) = (RevisionId { plan: name, number: record.revision }, self.now.wall);
        let revision =
            PlanRevision { id, plan, created, succeeded: false, rolled_back_from: false };
        self.db.revisions.put(revision);
        self.db.plans.put(record);
    }

    /// The last revision that succeeded before the latest and was never rolled back from. One that
    /// says the same as what is installed is the last choice, so that a second rollback goes further.
    pub(super) fn rollback_target(&self, name: &PlanName) -> Option<&PlanRevision> {
        let latest = self.revision(name, None)?;
        let good = || {
            let earlier = self.db.revisions_of(name).rev().skip(1);
            earlier.filter(|revision| revision.succeeded && !revision.rolled_back_from)
        };
        good().find(|earlier| !latest.succeeded || earlier.plan != latest.plan).or(good().next())
    }

    pub(super) fn add_rollback(
        &mut self,
        name: &PlanName,
        to: Option<u64>,
        options: &RunOptions,
    ) -> Result<RunKind, Rejection> {
        let latest = self.latest(name)?.clone();
        let target = match to {
            Some(number) => self.db.revision(name, number).ok_or_else(|| {
                Rejection::NotFound(format!(
                    "{name} has no revision {number} on record; `usher runs {name}` shows the recent ones"
                ))
            })?,
            None => self.rollback_target(name).ok_or_else(|| {
                Rejection::Precondition(format!("{name} has no earlier revision that succeeded"))
            })?,
        };
        let (number, plan) = (target.id.number, target.plan.clone());
        check_skip(&plan, options)?;
        self.check_kinds(&plan)?;
        // Nor is it the next rollback's target under an earlier number.
        let same = self.db.revisions_of(name).filter(|r| r.plan == latest.plan && r.plan != plan);
        let left = same.filter(|r| latest.succeeded || r.id == latest.id).map(|r| r.id.clone());
        for id in left.collect::<Vec<_>>() {
            self.db.revisions.edit(&id, |revision| revision.rolled_back_from = true);
        }
        self.add_revision(plan);
        Ok(RunKind::Rollback(number))
    }

    pub(super) fn begin(
        &mut self,
        caller: &Caller,
        name: &PlanName,
        kind: RunKind,
        options: RunOptions,
    ) -> RunId {
        // Such a run only tidies up after a restart or a clean-up that failed.
        let again = self.revision(name, None).is_some_and(|latest| {
            let opaque = latest.plan.steps.values().any(|step| super::install::is_opaque(step));
            kind == RunKind::Upgrade && latest.succeeded && !opaque
        });
        self.db.plans.edit(name, |record| {
            record.run += 1;
            if record.state == PlanState::Installed
                && !again
                && !matches!(kind, RunKind::Restart(_))
            {
                record.state = PlanState::Changing;
            }
        });
        let PlanRecord { run: number, revision, .. } = self.db.plans[name];
        let installed = self.last_installed(name).ok().filter(|_| kind == RunKind::Remove);
        let revision = installed.map_or(revision, |installed| installed.id.number);
        let id = RunId { plan: name.clone(), number };
        let what = match &kind {
            RunKind::Restart(step) => format!("restart of {step}"),
            RunKind::Rollback(to) => format!("rollback to revision {to}, as revision {revision}"),
            RunKind::Remove => "removal".to_owned(),
            kind => format!("{} of revision {revision}", kind.name()),
        };
        let trace = caller.trace.map(|trace| trace.child(&format!("run {id}")));
        self.db.runs.put(Run {
            id: id.clone(),
            kind,
            revision,
            actor: caller.actor.clone(),
            force: options.force,
            skip: options.skip,
            key: options.key,
            phase: Phase::Clear,
            started: self.now.wall,
            ended: None,
            failure: None,
            rolled_back_by: None,
            trace,
            parent_span: caller.trace.map(|trace| trace.span_id),
        });
        let event =
            Event::new(EventKind::RunStarted, format!("run {number} of {name} began: {what}"));
        self.record(Event { trace, ..event.of_run(&id).by(&caller.actor) });
        self.trim_history(name);
        self.enter(&id, Phase::Clear);
        id
    }
}

fn only_exec(name: impl std::fmt::Display) -> String {
    format!(
        "{name} runs under `usher exec` and in no plan; restart or stop it with its own supervisor, \
         such as systemd, whose SIGTERM drains it"
    )
}

fn check_skip(plan: &Plan, options: &RunOptions) -> Result<(), Rejection> {
    match options.skip.iter().find(|name| plan.steps.get(*name).is_none_or(|s| s.job().is_none())) {
        Some(name) => {
            Err(Rejection::Invalid(format!("--skip {name}: {} has no such job", plan.name)))
        }
        None => Ok(()),
    }
}
