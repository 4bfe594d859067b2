//! The end of a run, and how much of the past is kept.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{PlanName, StepId};
use usher_model::time::WallTime;
use usher_model::trace::Span;

use crate::record::{
    ActionId, Event, EventKind, PlanState, RevisionId, Run, RunId, RunKind, RunOutcome,
};
use crate::tables::first_step;
use crate::timers::Timer;
use crate::{Caller, Effect, Fleet, RunOptions};

const RUNS_KEPT: usize = 20;
const REVISIONS_KEPT: usize = 20;
const REMOVED_PLANS_KEPT: usize = 20;

fn installs(run: &Run) -> bool {
    matches!(run.kind, RunKind::Install | RunKind::Upgrade | RunKind::Rollback(_))
}

impl Fleet {
    /// The revision is good from here on, even if the clean-up fails.
    pub(super) fn mark_installed(&mut self, id: &RunId) {
        let run = &self.db.runs[id];
        let Some(plan) = self.plan_of(run).filter(|_| installs(run)) else { return };
        let selectors: BTreeSet<_> = plan.steps.values().map(|step| step.nodes.clone()).collect();
        let revision = RevisionId { plan: id.plan.clone(), number: run.revision };
        self.db.revisions.edit(&revision, |revision| revision.succeeded = true);
        self.db.plans.edit(&id.plan, |plan| {
            plan.state = PlanState::Installed;
            plan.homes.retain(|(selector, _)| selectors.contains(selector));
        });
    }

    pub(super) fn finish_run(&mut self, id: &RunId) {
        let now = self.now.wall;
        self.db.runs.edit(id, |run| run.ended = Some(now));
        self.schedules.remove(&id.plan);
        self.timers.cancel(&Timer::Halt(id.plan.clone()));
        let run = self.db.runs[id].clone();
        let (kind, what) = match &run.failure {
            None => (EventKind::RunSucceeded, "succeeded".to_owned()),
            Some(failure) if failure.cancelled => {
                (EventKind::RunCancelled, format!("was {}", failure.message))
            }
            Some(failure) => (EventKind::RunFailed, format!("failed: {}", failure.message)),
        };
        let event = Event::new(kind, format!("run {} of {} {what}", id.number, id.plan));
        self.record(Event { trace: run.trace, ..event.of_run(id).by(&run.actor) });
        self.export(&run);
        if run.kind == RunKind::Remove && run.failure.is_none() {
            self.mark_removed(&id.plan);
        }
    }

    fn export(&mut self, run: &Run) {
        let Some(context) = run.trace else { return };
        let mut stages: BTreeMap<&str, (WallTime, WallTime)> = BTreeMap::new();
        for action in self.db.actions_of(&run.id) {
            if let (Some(stage), Some(start), Some(end)) =
                (&action.stage, action.started, action.ended)
            {
                let span = stages.entry(stage).or_insert((start, end));
                *span = (span.0.min(start), span.1.max(end));
            }
        }
        for (stage, (start, end)) in stages {
            self.effects.push(Effect::Span(Span {
                context: run.trace_of_stage(Some(stage)).unwrap_or(context),
                parent: Some(context.span_id),
                name: format!("stage {stage}"),
                start,
                end,
                attributes: vec![("usher.stage", stage.to_owned())],
                error: None,
            }));
        }
        self.effects.push(Effect::Span(Span {
            context,
            parent: run.parent_span,
            name: format!("run {} {}", run.kind.name(), run.id.plan),
            start: run.started,
            end: self.now.wall,
            attributes: vec![
                ("usher.plan", run.id.plan.to_string()),
                ("usher.run", run.id.number.to_string()),
                ("usher.run.kind", run.kind.name().to_owned()),
                ("usher.run.outcome", run.outcome().map_or("", RunOutcome::name).to_owned()),
                ("usher.revision", run.revision.to_string()),
                ("usher.actor", run.actor.clone()),
            ],
            error: run.failure.as_ref().map(|failure| failure.message.clone()),
        }));
    }

    /// `on_failure: rollback`, for a revision that has never been installed whole.
    pub(super) fn roll_back_if_asked(&mut self, id: &RunId) {
        let run = self.db.runs[id].clone();
        let asked = self.db.revision(&id.plan, run.revision);
        let asked =
            asked.is_some_and(|revision| revision.plan.rollback_on_failure && !revision.succeeded);
        if !asked || run.kind != RunKind::Upgrade || run.outcome() != Some(RunOutcome::Failed) {
            return;
        }
        let options = RunOptions { force: run.force, ..RunOptions::default() };
        if let Ok(kind) = self.add_rollback(&id.plan, None, &options) {
            let caller = Caller { actor: "on_failure: rollback".to_owned(), trace: run.trace };
            let rollback = self.begin(&caller, &id.plan, kind, options);
            self.db.runs.edit(id, |run| run.rolled_back_by = Some(rollback.number));
        }
    }

    /// Its revisions go at once, as they hold its `env`.
    fn mark_removed(&mut self, name: &PlanName) {
        let state = PlanState::Removed(self.db.counters.event);
        self.db.plans.edit(name, |plan| (plan.state, plan.homes) = (state, Vec::new()));
        for id in self.db.revisions_of(name).map(|r| r.id.clone()).collect::<Vec<_>>() {
            self.db.revisions.delete(&id);
        }
        let removed = self.db.plans.values().filter_map(|plan| match plan.state {
            PlanState::Removed(order) => Some((order, plan.name.clone())),
            _ => None,
        });
        let removed: BTreeSet<_> = removed.collect();
        for (_, name) in removed.iter().rev().skip(REMOVED_PLANS_KEPT) {
            self.db.plans.delete(name);
            self.keep_runs(name, 0);
        }
    }

    pub(super) fn trim_history(&mut self, name: &PlanName) {
        self.keep_runs(name, RUNS_KEPT);
        let templates = self.db.steps_of(name).flat_map(|step| step.templates.values());
        let mut used: BTreeSet<u64> = templates.map(|template| template.revision).collect();
        used.extend(self.rollback_target(name).map(|revision| revision.id.number));
        let old = self.db.revisions_of(name).rev().skip(REVISIONS_KEPT).map(|r| r.id.clone());
        for id in old.filter(|id| !used.contains(&id.number)).collect::<Vec<_>>() {
            self.db.revisions.delete(&id);
        }
    }

    fn keep_runs(&mut self, name: &PlanName, count: usize) {
        for run in self.db.runs_of(name).rev().skip(count).map(|r| r.id.clone()).collect::<Vec<_>>()
        {
            for action in self.db.actions_of(&run).map(|a| a.id.clone()).collect::<Vec<ActionId>>()
            {
                self.db.actions.delete(&action);
            }
            self.db.runs.delete(&run);
        }
        let actions = self.db.runs_of(name).flat_map(|run| self.db.actions_of(&run.id));
        let known: BTreeSet<_> = actions.map(|action| &action.id.step).collect();
        let pasts = self.db.pasts.range(first_step(name)..).map(|past| &past.step);
        let pasts = pasts.take_while(|id| id.plan == *name);
        let unknown =
            pasts.filter(|id| !known.contains(&id.step) && !self.db.steps.contains_key(*id));
        for id in unknown.cloned().collect::<Vec<StepId>>() {
            self.db.pasts.delete(&id);
        }
    }
}
