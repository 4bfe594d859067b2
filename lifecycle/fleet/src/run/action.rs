//! An action's life: due, active within its deadline, and over.

use std::sync::Arc;
use std::time::Duration;

use usher_model::ids::StepId;
use usher_model::spec::{Kind, Step, Stop, When};
use usher_model::text::list;
use usher_model::trace::Span;

use super::Progress;
use crate::record::{
    ActionId, ActionState, Chore, Event, EventKind, Failure, Phase, PlanState, RunKind, Waited,
};
use crate::timers::Timer;
use crate::work::DIAGNOSE_TIMEOUT;
use crate::{Effect, Fleet, Wait};

const WAITS_KEPT: usize = 100;

/// A start looks at every node. One flush takes only so many looks, so that a large plan on a large
/// fleet does not keep the leader from its heartbeats.
const LOOKS: usize = 100_000;
const TURN: Duration = Duration::from_millis(100);

impl Fleet {
    /// What the plan says of the step, where the action installs it; otherwise what is installed.
    pub(super) fn action_spec(&self, id: &ActionId) -> Option<Arc<Step>> {
        let run = self.db.runs.get(&id.run)?;
        let phase = match id.phase {
            Phase::Diagnose => run.failure.as_ref()?.action.as_ref()?.0,
            phase => phase,
        };
        let restart = matches!(run.kind, RunKind::Restart(_));
        if phase == Phase::FailureJobs || (phase == Phase::Install && !restart) {
            self.plan_of(run)?.steps.get(&id.step).cloned()
        } else {
            Some(self.db.steps.get(&id.step_id())?.template()?.spec.clone())
        }
    }

    /// Why a job has nothing to do in this run.
    fn excuse(&self, id: &ActionId, spec: &Step) -> Option<String> {
        let (run, job) = (&self.db.runs[&id.run], spec.job()?);
        if id.phase == Phase::FailureJobs {
            let (plan, name) = (self.plan_of(run)?, &id.run.plan);
            let missing = spec.needs.iter().find(|need| {
                let step = self.db.steps.get(&StepId { plan: name.clone(), step: (*need).clone() });
                plan.steps.get(*need).is_some_and(|need| need.resource().is_some())
                    && !step.is_some_and(|step| step.copies.values().any(|copy| copy.whole))
            });
            let unstarted = self.db.actions[id].attempts.is_empty();
            return missing
                .filter(|_| unstarted)
                .map(|need| format!("it needs {need}, which was not created"));
        }
        let when = match run.kind {
            RunKind::Install => When::Install,
            RunKind::Upgrade | RunKind::Restart(_) => When::Upgrade,
            RunKind::Rollback(_) => When::Rollback,
            RunKind::Remove => When::Remove,
        };
        if id.phase != Phase::Install {
            None
        } else if run.skip.contains(&id.step) {
            Some("--skip names it".to_owned())
        } else if self.db.plans[&id.run.plan].state == PlanState::Installed {
            Some("this revision is installed already".to_owned())
        } else {
            (!job.when.contains(&when)).then(|| format!("it does not run on {}", run.kind.name()))
        }
    }

    fn deadline(&self, id: &ActionId) -> Option<Duration> {
        let spec = self.action_spec(id).filter(|spec| self.excuse(id, spec).is_none())?;
        Some(match (id.phase, spec.service()) {
            (Phase::Diagnose, _) => DIAGNOSE_TIMEOUT + DIAGNOSE_TIMEOUT / 2,
            // A deadline that suits its start must not cut its stop short.
            (Phase::Remove, service) if spec.resource().is_none() => {
                let drain = service.map(|service| service.drain).unwrap_or_default();
                let grace = service.map_or(Stop::DEFAULT_GRACE, |service| service.stop.grace);
                [drain.deadline, drain.settle, grace]
                    .into_iter()
                    .fold(spec.deadline, Duration::saturating_add)
            }
            _ => spec.deadline,
        })
    }

    pub(super) fn set_deadline(&mut self, id: &ActionId) {
        if let Some(deadline) = self.deadline(id) {
            self.timers.set(Timer::Deadline(id.clone()), self.now.time + deadline);
        }
    }

    pub(crate) fn tend_action(&mut self, id: &ActionId) {
        let (Some(schedule), Some(action)) =
            (self.schedules.get(&id.run.plan), self.db.actions.get(id))
        else {
            return;
        };
        let waiting = action.state == ActionState::Waiting;
        if action.state.is_over() || (waiting && !schedule.is_due(action)) {
            return;
        } else if waiting && self.dirty.started * self.db.nodes.len() > LOOKS {
            return self.timers.set(Timer::Turn(id.clone()), self.now.time + TURN);
        }
        let uses = schedule.pending(&action.uses);
        let Some(spec) = self.action_spec(id) else {
            return self.finish_action(id, ActionState::Skipped, "it is not installed".to_owned());
        };
        let excuse = self.excuse(id, &spec);
        if waiting {
            self.activate(id, &spec, excuse.is_none());
        }
        let progress = match (id.phase, &spec.kind) {
            _ if let Some(excuse) = excuse => Progress::Skipped(excuse),
            (Phase::Diagnose, _) => self.run_tasks(id, Chore::Diagnose, &spec),
            (_, Kind::Job(_)) => self.run_tasks(id, Chore::Job, &spec),
            (Phase::Install, Kind::Resource(_)) => self.create_resource(id, &spec),
            (Phase::Install, _) => self.roll(id, &spec, !uses.is_empty()),
            (_, Kind::Resource(_)) => self.delete_resource(id, &spec),
            _ => self.take_down(id),
        };
        let uses = (!uses.is_empty()).then_some(Wait::Uses(uses));
        match (progress, uses) {
            (Progress::Failed(why), _) => self.fail_action(id, why),
            (Progress::Waiting(waits), uses) => {
                self.wait(id, waits.into_iter().chain(uses).collect())
            }
            (_, Some(uses)) => self.wait(id, vec![uses]),
            (Progress::Skipped(why), None) => self.finish_action(id, ActionState::Skipped, why),
            (Progress::Done(note), None) => {
                self.conclude_step(id);
                self.finish_action(id, ActionState::Done, note);
            }
        }
    }

    /// Its run may have moved on meanwhile.
    pub(crate) fn resume_turn(&mut self, id: ActionId) {
        if self.schedules.get(&id.run.plan).is_some_and(|it| it.action(&id.step) == id) {
            self.dirty.actions.insert(id);
        }
    }

    fn activate(&mut self, id: &ActionId, spec: &Arc<Step>, announce: bool) {
        self.dirty.started += 1;
        let now = self.now.wall;
        self.db.actions.edit(id, |a| (a.state, a.started) = (ActionState::Active, Some(now)));
        self.wait(id, Vec::new());
        self.set_deadline(id);
        if id.phase == Phase::Install && spec.job().is_none() {
            self.begin_rolling(id, spec);
        }
        if announce {
            self.announce(id, EventKind::StepStarted, "started");
        }
    }

    fn wait(&mut self, id: &ActionId, waits: Vec<Wait>) {
        let kept = &self.db.actions[id].waited;
        let topic = waits.first().map(Wait::topic);
        let topic = topic.filter(|what| kept.last().is_none_or(|last| last.what != *what));
        if let Some(what) = topic.filter(|_| kept.len() < WAITS_KEPT) {
            let from = self.now.wall;
            let what =
                if kept.len() + 1 < WAITS_KEPT { what } else { "more of the same".to_owned() };
            self.db.actions.edit(id, |action| {
                action.waited.pop_if(|last| last.from == from);
                if action.waited.last().is_none_or(|last| last.what != what) {
                    action.waited.push(Waited { from, what });
                }
            });
        }
        if let Some(schedule) = self.schedules.get_mut(&id.run.plan) {
            schedule.waits.insert(id.step.clone(), waits);
        }
        self.dirty.changed_plans.insert(id.run.plan.clone());
    }

    fn announce(&mut self, id: &ActionId, kind: EventKind, what: &str) {
        let (step, action) = (id.step_id(), &self.db.actions[id]);
        let subject = match id.phase {
            Phase::Clear | Phase::Cleanup => format!("clean-up of {step}"),
            Phase::Remove => format!("removal of {step}"),
            Phase::Diagnose => format!("diagnosis of {step}"),
            _ => format!("{} {step}", action.kind),
        };
        let event = Event::new(kind, format!("{subject} {what}")).of_step(&step).of_run(&id.run);
        self.record(Event { trace: action.trace, ..event });
    }

    pub(crate) fn action_overdue(&mut self, id: &ActionId) {
        let (Some(schedule), Some(action)) =
            (self.schedules.get(&id.run.plan), self.db.actions.get(id))
        else {
            return;
        };
        let (deadline, waits) =
            (self.deadline(id).unwrap_or_default(), list(&schedule.waits_of(action)));
        self.fail_action(
            id,
            format!("its deadline of {deadline:?} passed while it waited for {waits}"),
        );
    }

    pub(crate) fn fail_action(&mut self, id: &ActionId, why: String) {
        if self.db.actions.get(id).is_none_or(|action| action.state.is_over()) {
            return;
        }
        self.finish_action(id, ActionState::Failed, why.clone());
        let action = Some((id.phase, id.step.clone()));
        let failure =
            Failure { cancelled: false, action, message: format!("{}: {why}", id.step_id()) };
        if id.phase.halts() {
            self.halt(&id.run, failure, None);
        } else {
            self.db.runs.edit(&id.run, |run| _ = run.failure.get_or_insert(failure));
            self.freeze(id, false);
        }
    }

    pub(super) fn finish_action(&mut self, id: &ActionId, state: ActionState, message: String) {
        let now = self.now.wall;
        self.db.actions.edit(id, |action| {
            (action.state, action.ended) = (state, action.started.and(Some(now)));
            action.message.clone_from(&message);
            action.waited.pop_if(|last| last.from == now);
        });
        self.timers.cancel(&Timer::Deadline(id.clone()));
        if let Some(schedule) = self.schedules.get_mut(&id.run.plan) {
            self.dirty.actions.extend(schedule.finish(&id.step));
        }
        self.dirty.runs.insert(id.run.plan.clone());
        match state {
            ActionState::Done if message.is_empty() => {
                self.announce(id, EventKind::StepDone, "is done")
            }
            ActionState::Done => {
                self.announce(id, EventKind::StepDone, &format!("is done: {message}"))
            }
            ActionState::Skipped => {
                self.announce(id, EventKind::StepSkipped, &format!("is skipped: {message}"));
            }
            ActionState::Failed => {
                self.announce(id, EventKind::StepFailed, &format!("failed: {message}"))
            }
            _ => {}
        }
        let action = &self.db.actions[id];
        let (Some(context), Some(start)) = (action.trace, action.started) else { return };
        let parent = self.db.runs[&id.run].trace_of_stage(action.stage.as_deref());
        self.effects.push(Effect::Span(Span {
            context,
            parent: parent.map(|parent| parent.span_id),
            name: format!("step {}", id.step),
            start,
            end: now,
            attributes: vec![
                ("usher.step", id.step_id().to_string()),
                ("usher.step.kind", action.kind.clone()),
                ("usher.step.phase", id.phase.name().to_owned()),
                ("usher.step.state", state.name().to_owned()),
            ],
            error: (state == ActionState::Failed).then_some(message),
        }));
    }
}
