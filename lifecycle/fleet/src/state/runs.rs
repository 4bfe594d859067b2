//! Runs, their actions, and how far each run under way has got in its phase.

use std::collections::BTreeMap;
use std::sync::Arc;

use smart_default::SmartDefault;
use usher_model::agent::Ending;
use usher_model::ids::{NodeName, PlanName, StepId, StepName, UnitId};
use usher_model::time::WallTime;

use super::steps::first_step;
use super::table::{Table, record, stored};
use crate::Wait;
use crate::agenda::Subject;
use crate::record::{
    Action, ActionId, ActionState, Attempt, CountedDrain, DrainId, DrainOutcome, DrainReport,
    Failure, LateDrain, Leg, Phase, Run, RunId,
};
use crate::track::{Groups, Map};

const DRAINS_KEPT: usize = 50;
/// As many as a service can have instances.
const LATE_DRAINS_KEPT: usize = 10_000;

record!(Run in "run" by id: RunId);
record!(Action in "action" by id: ActionId);
record!(LateDrain in "drain" by id: DrainId);

/// The phase under way. It is built from the stored actions, so a new leader gets the same.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub run: RunId,
    pub phase: Phase,
    /// For each level, its stage's name, and the actions that open the next.
    pub gates: Vec<(Option<String>, Vec<StepName>)>,
    /// Of the plan's steps, in the phase that installs them.
    pub ranks: BTreeMap<StepName, u32>,
}

impl Schedule {
    pub fn action(&self, step: &StepName) -> ActionId {
        ActionId { run: self.run.clone(), phase: self.phase, step: step.clone() }
    }
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Runs {
    runs: Table<Run>,
    actions: Table<Action>,
    late_drains: Table<LateDrain>,
    #[default(Map::of(&[Subject::Run]))]
    schedules: Map<PlanName, Arc<Schedule>>,
    /// What each action of the phase that is not over waits for.
    #[default(Map::of(&[Subject::Action]))]
    unfinished: Map<ActionId, Vec<Wait>>,
    left: Groups<PlanName, StepName>,
    active: Map<StepId, ActionId>,
    open_levels: Groups<PlanName, usize>,
    /// The actions that keep the next level shut.
    gate: Groups<PlanName, StepName>,
    /// How many actions have started in this flush.
    started: usize,
}

impl Runs {
    pub fn get(&self, id: &RunId) -> Option<&Run> {
        self.runs.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Run> {
        self.runs.range(..)
    }

    /// Oldest first.
    pub fn of_plan(&self, plan: &PlanName) -> impl DoubleEndedIterator<Item = &Run> + use<'_> {
        let id = |number| RunId { plan: plan.clone(), number };
        self.runs.range(id(0)..=id(u64::MAX))
    }

    pub fn action(&self, id: &ActionId) -> Option<&Action> {
        self.actions.get(id)
    }

    pub fn actions<'a>(&'a self, run: &'a RunId) -> impl Iterator<Item = &'a Action> {
        let step = first_step(&run.plan).step;
        let from = ActionId { run: run.clone(), phase: Phase::Clear, step };
        self.actions.range(from..).take_while(move |action| action.id.run == *run)
    }

    pub fn late_drains(&self, action: &ActionId) -> impl Iterator<Item = &LateDrain> + use<'_> {
        let id = |number| DrainId { action: action.clone(), number };
        self.late_drains.range(id(0)..=id(u32::MAX))
    }

    pub fn schedule(&self, plan: &PlanName) -> Option<&Schedule> {
        self.schedules.get(plan).map(Arc::as_ref)
    }

    pub fn under_way(&self, plan: &PlanName) -> Option<&Run> {
        self.get(&self.schedule(plan)?.run)
    }

    /// The wait for `usher resume`, if the plan's run is paused.
    pub fn pause(&self, plan: &PlanName) -> Option<Wait> {
        Some(Wait::Paused { plan: plan.clone(), by: self.under_way(plan)?.paused_by.clone()? })
    }

    pub fn count_under_way(&self) -> usize {
        self.schedules.len()
    }

    /// The action that is at work on this step now.
    pub fn active(&self, step: &StepId) -> Option<&ActionId> {
        self.active.get(step)
    }

    pub fn is_unfinished(&self, id: &ActionId) -> bool {
        self.unfinished.has(id)
    }

    /// The actions of the plan's phase that are not over.
    pub fn left(&self, plan: &PlanName) -> impl Iterator<Item = &StepName> + use<'_> {
        self.left.keys(plan)
    }

    pub fn is_phase_over(&self, plan: &PlanName) -> bool {
        self.left.is_empty(plan)
    }

    /// The first few of these steps that are not over.
    pub fn pending<'a>(
        &self,
        plan: &PlanName,
        steps: impl IntoIterator<Item = &'a StepName>,
    ) -> Vec<StepName> {
        const ENOUGH: usize = 100;
        let left = steps.into_iter().filter(|step| self.left.get(plan, step).is_some());
        left.take(ENOUGH).cloned().collect()
    }

    pub fn is_open(&self, plan: &PlanName, level: usize) -> bool {
        self.open_levels.get(plan, &level).is_some()
    }

    pub fn can_open_level(&self, plan: &PlanName) -> bool {
        let levels = self.schedule(plan).map_or(0, |schedule| schedule.gates.len());
        self.gate.is_empty(plan) && self.open_levels.len(plan) <= levels
    }

    /// Not tracked: whoever is put off by it sets a timer.
    pub fn started_in_this_flush(&self) -> usize {
        self.started
    }

    pub fn waits_of(&self, action: &Action) -> Vec<Wait> {
        let plan = &action.id.run.plan;
        let (Some(schedule), Some(waits)) = (self.schedule(plan), self.unfinished.get(&action.id))
        else {
            return Vec::new();
        };
        let needs = self.pending(plan, &action.needs);
        match schedule.gates.get(self.open_levels.len(plan) - 1) {
            _ if action.state == ActionState::Active => waits.clone(),
            Some((stage, gate)) if !self.is_open(plan, action.level) => {
                vec![Wait::Stage { stage: stage.clone(), steps: self.pending(plan, gate) }]
            }
            _ if needs.is_empty() => self.pause(plan).into_iter().collect(),
            _ => vec![Wait::Needs(needs)],
        }
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.schedules.subjects().chain(self.unfinished.subjects())
    }
}

/// Transitions of runs.
impl Runs {
    pub fn begin(&mut self, run: Run) {
        self.runs.put(run);
    }

    pub fn set_phase(&mut self, id: &RunId, phase: Phase) {
        self.runs.edit(id, |run| run.phase = phase);
    }

    /// Starts on a phase with these actions added, or takes it up again with those on record.
    pub fn set_schedule(&mut self, schedule: Schedule, new: Vec<Action>) {
        new.into_iter().for_each(|action| drop(self.actions.put(action)));
        let plan = schedule.run.plan.clone();
        let actions = self.actions(&schedule.run).filter(|it| it.id.phase == schedule.phase);
        let open = actions
            .filter(|it| !it.state.is_over())
            .map(|it| (it.id.clone(), it.state == ActionState::Active && it.touches_its_step()));
        for (id, at_work) in open.collect::<Vec<_>>() {
            self.left.set(&plan, &id.step, Some(()));
            self.unfinished.set(&id, Some(Vec::new()));
            self.active.set(&id.step_id(), at_work.then_some(id));
        }
        self.schedules.set(&plan, Some(Arc::new(schedule)));
        self.open_levels.clear(&plan);
        self.open_level(&plan);
    }

    pub fn open_level(&mut self, plan: &PlanName) {
        let level = self.open_levels.len(plan);
        self.open_levels.set(plan, &level, Some(()));
        let schedule = self.schedules.get(plan).cloned();
        for step in schedule.iter().flat_map(|it| it.gates.get(level)).flat_map(|(_, gate)| gate) {
            self.gate.set(plan, step, self.left.get(plan, step).copied());
        }
    }

    pub fn set_paused(&mut self, id: &RunId, by: Option<String>) {
        self.runs.edit(id, |run| run.paused_by = by);
    }

    /// The first failure stands.
    pub fn fail(&mut self, id: &RunId, failure: Failure) {
        self.runs.edit(id, |run| _ = run.failure.get_or_insert(failure));
    }

    pub fn end(&mut self, id: &RunId, at: WallTime, last_serial: u64) {
        self.runs.edit(id, |run| (run.ended, run.last_serial) = (Some(at), Some(last_serial)));
        self.schedules.set(&id.plan, None);
        self.open_levels.clear(&id.plan);
    }

    pub fn note_rollback(&mut self, id: &RunId, by: u64) {
        self.runs.edit(id, |run| run.rolled_back_by = Some(by));
    }

    /// Deletes all but the plan's latest runs.
    pub fn trim(&mut self, plan: &PlanName, kept: usize) {
        for run in self.of_plan(plan).rev().skip(kept).map(|run| run.id.clone()).collect::<Vec<_>>()
        {
            for action in self.actions(&run).map(|action| action.id.clone()).collect::<Vec<_>>() {
                let drains: Vec<_> = self.late_drains(&action).map(|it| it.id.clone()).collect();
                drains.iter().for_each(|drain| drop(self.late_drains.delete(drain)));
                self.actions.delete(&action);
            }
            self.runs.delete(&run);
        }
    }

    pub(super) fn end_flush(&mut self) {
        self.started = 0;
    }
}

/// Transitions of actions.
impl Runs {
    /// It is not at work on its step until it is admitted.
    pub fn activate(&mut self, id: &ActionId, at: WallTime) {
        self.actions.edit(id, |it| {
            (it.state, it.started) = (ActionState::Active, Some(at));
            it.awaits_plans = id.phase != Phase::Halt;
        });
    }

    pub fn admit(&mut self, id: &ActionId) {
        self.started += 1;
        self.actions.edit(id, |action| action.awaits_plans = false);
        self.active.set(&id.step_id(), Some(id.clone()));
    }

    pub fn wait(&mut self, id: &ActionId, waits: Vec<Wait>, at: WallTime) {
        let last = self.action(id).and_then(|action| action.waited.last());
        let topic = waits.first().map(Wait::topic);
        if let Some(topic) = topic.filter(|topic| last.is_none_or(|last| last.what != *topic)) {
            self.actions.edit(id, |action| action.note_wait(topic, at));
        }
        self.unfinished.edit(id, |known| *known = waits);
    }

    pub fn aim(&mut self, id: &ActionId, targets: Vec<NodeName>) {
        self.actions.edit(id, |action| action.targets = targets);
    }

    pub fn add_leg(&mut self, id: &ActionId, leg: Leg) {
        self.actions.edit(id, |action| action.legs.push(leg));
    }

    pub fn add_stop_problem(&mut self, id: &ActionId, time: WallTime, message: String) {
        const KEPT: usize = 20;
        self.actions.edit(id, |action| {
            action.stop_problems.push((time, message));
            action.stop_problems.truncate(KEPT);
        });
    }

    pub fn note_withdrawal(&mut self, id: &ActionId) {
        self.actions.edit(id, |action| action.withdrawn = true);
    }

    pub fn add_attempt(&mut self, id: &ActionId, attempt: Attempt) {
        self.actions.edit(id, |action| action.attempts.push(attempt));
    }

    /// Returns its target, and how many attempts that has had, if the action may try again.
    pub fn end_attempt(
        &mut self,
        id: &ActionId,
        unit: &UnitId,
        (succeeded, ending): (bool, Option<Ending>),
        at: WallTime,
    ) -> Option<(usize, usize)> {
        let mut failed = None;
        self.actions.edit(id, |action| failed = action.end_attempt(unit, succeeded, ending, at));
        failed
    }

    /// Each is counted. The first few are kept, and beyond those every one that is not clean.
    pub fn add_drain(&mut self, id: &ActionId, report: DrainReport) -> Option<CountedDrain> {
        let number = self.action(id)?.outcome_counts().values().sum();
        let (id, cause, outcome) =
            (DrainId { action: id.clone(), number }, report.cause, report.outcome);
        self.file_drain(&id, None, report);
        Some(CountedDrain { id, cause, outcome })
    }

    /// A process turns out to have ended before the go of its drain arrived.
    pub fn correct_drain(
        &mut self,
        CountedDrain { id, cause, outcome }: CountedDrain,
        news: &DrainReport,
    ) {
        let early =
            self.action(&id.action).and_then(|action| action.drains.get(id.number as usize));
        let kept = early.or(self.late_drains.get(&id).map(|late| &late.report)).unwrap_or(news);
        let report = DrainReport {
            cause,
            outcome: news.outcome,
            reason: news.reason.clone(),
            ..kept.clone()
        };
        self.file_drain(&id, Some(outcome), report);
    }

    /// `was` is the outcome under which it has been counted so far.
    fn file_drain(&mut self, id: &DrainId, was: Option<DrainOutcome>, report: DrainReport) {
        let Some(mut counts) = self.action(&id.action).map(Action::outcome_counts) else { return };
        if let Some(count) = was.and_then(|was| counts.get_mut(&was)) {
            *count = count.saturating_sub(1);
        }
        *counts.entry(report.outcome).or_default() += 1;
        counts.retain(|_, count| *count > 0);
        let number = id.number as usize;
        self.actions.edit(&id.action, |action| {
            action.outcomes = counts;
            match action.drains.get_mut(number) {
                Some(kept) => kept.clone_from(&report),
                None => action.drains.extend((number < DRAINS_KEPT).then(|| report.clone())),
            }
        });
        let is_late = (DRAINS_KEPT..LATE_DRAINS_KEPT).contains(&number);
        if is_late && report.outcome != DrainOutcome::Clean {
            self.late_drains.put(LateDrain { id: id.clone(), report });
        }
    }

    pub fn finish(&mut self, id: &ActionId, state: ActionState, message: String, at: WallTime) {
        self.actions.edit(id, |action| {
            (action.state, action.ended) = (state, action.started.and(Some(at)));
            action.message = message;
            action.waited.pop_if(|last| last.from == at);
        });
        self.unfinished.set(id, None);
        self.active.set(&id.step_id(), None);
        self.left.set(&id.run.plan, &id.step, None);
        self.gate.set(&id.run.plan, &id.step, None);
    }
}

stored!(Runs; plain: actions, runs, late_drains);
