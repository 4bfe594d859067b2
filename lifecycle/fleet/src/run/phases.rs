//! What each phase of a run holds, and which comes next.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::order::levels;
use usher_model::spec::{Cleanup, Plan, Step, When};

use super::Schedule;
use crate::Fleet;
use crate::record::{Action, ActionId, ActionState, Chore, Installed, Phase, Run, RunId, RunKind};
use crate::work::task_work;

/// A step, and its place among the others of a phase that has no stages.
type Entry = (StepName, &'static str, u32);

fn is_staged(run: &Run, phase: Phase) -> bool {
    phase == Phase::Install && !matches!(run.kind, RunKind::Restart(_) | RunKind::Remove)
}

impl Fleet {
    pub(crate) fn resume_runs(&mut self) {
        let under_way = self.db.runs.values().filter(|run| run.ended.is_none());
        let under_way: Vec<RunId> = under_way.map(|run| run.id.clone()).collect();
        under_way.iter().for_each(|run| self.schedule(run));
        if std::mem::take(&mut self.db.counters.restored) {
            self.abort_after_restore(&under_way);
        }
    }

    pub(super) fn plan_of(&self, run: &Run) -> Option<&Plan> {
        Some(&self.db.revision(&run.id.plan, run.revision)?.plan)
    }

    fn schedule(&mut self, id: &RunId) {
        let run = &self.db.runs[id];
        let phase = run.phase;
        let gates = self.plan_of(run).filter(|_| is_staged(run, phase)).map(|plan| {
            plan.stages.iter().map(|stage| Some(stage.name.clone())).zip(plan.gates()).collect()
        });
        let actions = self.db.actions_of(id).filter(|action| action.id.phase == phase);
        let mut schedule = Schedule::new(id.clone(), phase, actions, gates);
        if let Some(plan) = self.plan_of(run).filter(|_| phase == Phase::Install) {
            schedule.ranks = plan.ranks();
        }
        let active: Vec<ActionId> = schedule.active().collect();
        self.dirty.actions.extend(schedule.unfinished());
        self.schedules.insert(id.plan.clone(), schedule);
        self.dirty.runs.insert(id.plan.clone());
        active.iter().for_each(|action| self.set_deadline(action));
        if phase == Phase::Halt {
            self.bound_halt(&id.plan);
        }
    }

    pub(super) fn enter(&mut self, id: &RunId, phase: Phase) {
        self.db.runs.edit(id, |run| run.phase = phase);
        let run = self.db.runs[id].clone();
        let actions = match self.plan_of(&run) {
            Some(plan) if is_staged(&run, phase) => {
                plan.steps.iter().map(|(name, step)| staged(&run, plan, name, step)).collect()
            }
            Some(plan) => in_turn(&run, self.entries(&run, plan)),
            None => Vec::new(),
        };
        actions.into_iter().for_each(|action| self.db.actions.put(action));
        self.schedule(id);
        if phase == Phase::Halt {
            self.stop_leftovers(id);
        }
    }

    pub(crate) fn tend_run(&mut self, plan: &PlanName) {
        self.dirty.changed_plans.insert(plan.clone());
        let Some(schedule) = self.schedules.get(plan).filter(|s| s.left.is_empty()) else { return };
        let (id, phase) = (schedule.run.clone(), schedule.phase);
        let next = match phase {
            Phase::Clear => Phase::Install,
            Phase::Install => Phase::Remove,
            Phase::Remove => {
                self.mark_installed(&id);
                Phase::Cleanup
            }
            Phase::Diagnose => Phase::Halt,
            Phase::Halt if !self.has_halted(plan) => return,
            Phase::Halt => Phase::FailureJobs,
            Phase::FailureJobs => Phase::Cleanup,
            Phase::Cleanup => {
                self.finish_run(&id);
                return self.roll_back_if_asked(&id);
            }
        };
        self.enter(&id, next);
    }

    fn entries(&self, run: &Run, plan: &Plan) -> Vec<Entry> {
        let id = |step: &StepName| StepId { plan: plan.name.clone(), step: step.clone() };
        let alone = |step: &StepName, spec: Option<&Step>| -> Vec<Entry> {
            spec.map(|spec| (step.clone(), spec.kind.name(), 0)).into_iter().collect()
        };
        let asks = |spec: &Step, when| spec.resource().is_some_and(|r| r.cleanup.contains(&when));
        match (run.phase, &run.kind) {
            (Phase::Clear | Phase::Remove, RunKind::Restart(_))
            | (Phase::Clear, RunKind::Remove)
            | (Phase::Halt, _) => Vec::new(),
            (Phase::Clear, _) => self.backwards(&plan.name, |step| {
                let spec = plan.steps.get(&step.id.step);
                !step.copies.is_empty()
                    && spec.is_some_and(|spec| asks(spec, Cleanup::BeforeCreate))
            }),
            (Phase::Install, RunKind::Restart(step)) => {
                let template = self.db.steps.get(&id(step)).and_then(Installed::template);
                alone(step, template.map(|template| &*template.spec))
            }
            (Phase::Install, _) => {
                // The jobs of a removal may need resources that an earlier run cleaned up.
                let mut wanted = jobs_for(run, plan, When::Remove);
                let mut queue: Vec<StepName> = wanted.iter().cloned().collect();
                while let Some(name) = queue.pop() {
                    for before in plan.steps.get(&name).into_iter().flat_map(|s| s.dependencies()) {
                        let resource =
                            plan.steps.get(before).is_some_and(|s| s.resource().is_some());
                        let installed = self.db.steps.get(&id(before));
                        let exists = installed.is_some_and(|s| s.copies.values().any(|c| c.whole));
                        if resource && !exists && wanted.insert(before.clone()) {
                            queue.push(before.clone());
                        }
                    }
                }
                forwards(plan, wanted)
            }
            (Phase::Remove, kind) => self.backwards(&plan.name, |step| {
                *kind == RunKind::Remove
                    || plan.steps.get(&step.id.step).is_none_or(|s| s.job().is_some())
            }),
            (Phase::Diagnose, _) => {
                let failed = run.failure.as_ref().and_then(|failure| failure.action.clone());
                let Some((phase, step)) = failed else { return Vec::new() };
                let spec =
                    self.action_spec(&ActionId { run: run.id.clone(), phase, step: step.clone() });
                alone(
                    &step,
                    spec.as_deref().filter(|spec| task_work(Chore::Diagnose, spec).is_some()),
                )
            }
            (Phase::FailureJobs, _) => {
                let mut jobs = jobs_for(run, plan, When::Failure);
                for action in
                    self.db.actions_of(&run.id).filter(|action| !action.attempts.is_empty())
                {
                    jobs.remove(&action.id.step);
                }
                forwards(plan, jobs)
            }
            (Phase::Cleanup, _) => {
                let when =
                    if run.failure.is_some() { Cleanup::OnFailure } else { Cleanup::OnSuccess };
                self.backwards(&plan.name, |step| {
                    let templates =
                        step.copies.values().filter_map(|c| step.templates.get(&c.edition));
                    templates.into_iter().any(|template| asks(&template.spec, when))
                })
            }
        }
    }

    /// The chosen steps, each before all that it waits for. After a failed upgrade the steps are of
    /// different revisions, whose ranks need not agree; their own `needs` and `uses` then decide.
    fn backwards(&self, plan: &PlanName, chosen: impl Fn(&Installed) -> bool) -> Vec<Entry> {
        let steps: Vec<_> =
            self.db.steps_of(plan).filter_map(|s| Some((s, s.template()?))).collect();
        let index: BTreeMap<&StepName, usize> =
            steps.iter().map(|(s, _)| &s.id.step).zip(0..).collect();
        let mut edges = Vec::new();
        for ((step, _), at) in steps.iter().zip(0..) {
            let before = step.templates.values().flat_map(|template| template.spec.dependencies());
            edges.extend(before.filter_map(|name| Some((*index.get(name)?, at))));
        }
        let mut ranks = levels(steps.iter().map(|(_, template)| template.rank).collect(), &edges);
        // Two revisions may need each other in a circle. A resource must still outlast its users.
        let is_resource = |at: usize| steps[at].1.spec.resource().is_some();
        if edges.iter().any(|&(from, to)| ranks[from] >= ranks[to]) {
            edges.retain(|&(from, to)| is_resource(from) && !is_resource(to));
            ranks = levels(ranks, &edges);
        }
        let chosen = steps.iter().zip(ranks).filter(|((step, _), _)| chosen(step));
        chosen
            .map(|((s, t), rank)| (s.id.step.clone(), t.spec.kind.name(), u32::MAX - rank))
            .collect()
    }
}

fn jobs_for(run: &Run, plan: &Plan, when: When) -> BTreeSet<StepName> {
    let jobs =
        plan.steps.iter().filter(|(_, s)| s.job().is_some_and(|job| job.when.contains(&when)));
    jobs.map(|(name, _)| name.clone()).filter(|name| !run.skip.contains(name)).collect()
}

fn forwards(plan: &Plan, chosen: BTreeSet<StepName>) -> Vec<Entry> {
    let ranks = plan.ranks().into_iter().filter(|(name, _)| chosen.contains(name));
    ranks.map(|(name, rank)| (name.clone(), plan.steps[&name].kind.name(), rank)).collect()
}

fn in_turn(run: &Run, entries: Vec<Entry>) -> Vec<Action> {
    let places: BTreeSet<u32> = entries.iter().map(|(_, _, place)| *place).collect();
    let levels: BTreeMap<u32, usize> = places.into_iter().zip(0..).collect();
    let action = |(name, kind, place): Entry| Action {
        level: levels[&place],
        ..blank(run, &name, kind, None)
    };
    entries.into_iter().map(action).collect()
}

fn staged(run: &Run, plan: &Plan, name: &StepName, step: &Step) -> Action {
    let stage = plan.stages.get(step.stage).map(|stage| stage.name.clone());
    Action {
        level: step.stage,
        needs: step.needs.clone(),
        uses: step.uses.clone(),
        ..blank(run, name, step.kind.name(), stage)
    }
}

fn blank(run: &Run, step: &StepName, kind: &str, stage: Option<String>) -> Action {
    let id = ActionId { run: run.id.clone(), phase: run.phase, step: step.clone() };
    Action {
        trace: run.trace_of_stage(stage.as_deref()).map(|parent| parent.child(&id.to_string())),
        id,
        kind: kind.to_owned(),
        level: 0,
        stage,
        needs: BTreeSet::new(),
        uses: BTreeSet::new(),
        state: ActionState::Waiting,
        message: String::new(),
        started: None,
        ended: None,
        targets: Vec::new(),
        attempts: Vec::new(),
        waited: Vec::new(),
        drains: Vec::new(),
    }
}
