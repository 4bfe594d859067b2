//! The stop sequence. One deadline, `stop.grace` from the go, bounds all of it.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Assignment, End, Ending, Exit, Forced, Program, Work};
use usher_model::spec::{Hook, Signal, Stop};
use usher_model::trace::Trace;

use super::launch::Ended;
use super::{Turn, Unit, earlier};
use crate::record::{Phase, Step, Stopping, instance};
use crate::{Action, Role};

/// A task has no `stop` of its own, and a `prepare` is signalled as a task is.
static TASK_STOP: Stop = Stop {
    signal: Signal::TERM,
    grace: Duration::from_secs(10),
    group: false,
    permit: None,
    last: None,
};
/// What is left of any grace period after a second signal.
const FORCED_GRACE: Duration = Duration::from_secs(2);
/// Hooks leave the process a fifth of the grace period, up to this much, to act on its signal.
const SIGNAL_SHARE: Duration = Duration::from_secs(5);
/// When to journal that the signal went out. An agent that restarts before then sends it again,
/// and one that restarts later does not: many programs take a second signal as an order to abort.
const SIGNAL_KNOWN: Duration = Duration::from_millis(200);

/// What this agent has sent to the unit's processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    Nothing,
    Signal,
    Kill,
}

fn hooks(assignment: &Assignment) -> &[Hook] {
    instance(assignment).map_or(&[], |instance| &instance.pre_stop)
}

fn stop_of(assignment: &Assignment) -> &Stop {
    instance(assignment).map_or(&TASK_STOP, |instance| &instance.stop)
}

impl Unit {
    /// The sequence. Each step says which comes next, or `None` while it waits.
    pub(super) fn advance_stop(&mut self, turn: &mut Turn) {
        let Phase::Stopping(mut stopping) = self.record.phase.clone() else { return };
        while let Some(next) = match stopping.step {
            Step::Hook(index) => self.run_hook(turn, &mut stopping, index),
            Step::Signal => self.send_signal(turn, &mut stopping),
            Step::Wait => self.wait_for_exit(turn, &mut stopping),
            Step::Kill => self.kill_the_rest(turn, &stopping),
        } {
            stopping.step = next;
        }
        self.record.phase = if stopping.main.is_none() && stopping.helper.is_none() {
            Phase::Ended(stopping.end)
        } else {
            Phase::Stopping(stopping)
        };
    }

    fn run_hook(&mut self, turn: &mut Turn, stopping: &mut Stopping, index: usize) -> Option<Step> {
        let assignment = self.record.assignment.clone();
        let left = hooks(&assignment).get(index..).unwrap_or_default();
        let idle = stopping.main.is_none() && stopping.helper.is_none();
        let Some(hook) = left.first().filter(|_| !idle) else { return Some(Step::Signal) };
        let share = (stop_of(&assignment).grace / 5).min(SIGNAL_SHARE);
        if self.due(turn, earlier(stopping.deadline, share)) {
            self.cut_hooks_short(turn, stopping, left);
            return Some(Step::Signal);
        }
        if stopping.helper.is_none() {
            let program = Program::Command(hook.run.clone());
            stopping.helper = Some(self.spawn(turn, Role::Hook, program, stopping.trace));
            stopping.since = turn.now.time;
        }
        None
    }

    fn cut_hooks_short(&self, turn: &mut Turn, stopping: &mut Stopping, left: &[Hook]) {
        let mut left = left.iter();
        if let Some(number) = stopping.helper
            && let Some(hook) = left.next()
        {
            turn.actions.push(Action::Kill(self.record.process(number)));
            self.hook_ended(turn, stopping, hook, &Exit::TimedOut);
        }
        for hook in left {
            self.problem(
                turn,
                stopping,
                format!("hook {} was skipped: no time was left", hook.name),
            );
        }
    }

    fn send_signal(&mut self, turn: &mut Turn, stopping: &mut Stopping) -> Option<Step> {
        let Some(number) = stopping.main.or(stopping.helper) else { return Some(Step::Kill) };
        if self.sent == Sent::Nothing && (self.pid.is_some() || stopping.main.is_none()) {
            let &Stop { signal, group, .. } =
                stopping.main.map_or(&TASK_STOP, |_| stop_of(&self.record.assignment));
            let group = group || self.record.keeps_group == Some(true);
            let process = self.record.process(number);
            turn.actions.push(Action::Signal { process, signal, group });
            self.sent = Sent::Signal;
            stopping.since = turn.now.time;
            self.log(turn, false, format!("stopping with {signal}"));
            let span =
                Ended::named("signal", stopping.since).with("usher.signal", signal.to_string());
            self.end_span(turn, stopping.trace, span);
        }
        let known = self.sent == Sent::Signal && self.due(turn, stopping.since + SIGNAL_KNOWN);
        (known || self.due(turn, stopping.deadline)).then_some(Step::Wait)
    }

    fn wait_for_exit(&mut self, turn: &mut Turn, stopping: &mut Stopping) -> Option<Step> {
        if stopping.main.is_some() || stopping.helper.is_some() {
            if !self.due(turn, stopping.deadline) {
                return None;
            }
            let problem = "it was still running at the end of its grace period, and was killed";
            self.problem(turn, stopping, problem.to_owned());
        }
        Some(Step::Kill)
    }

    fn kill_the_rest(&mut self, turn: &mut Turn, stopping: &Stopping) -> Option<Step> {
        if std::mem::replace(&mut self.sent, Sent::Kill) != Sent::Kill {
            let left = [stopping.helper, stopping.main].into_iter().flatten();
            turn.actions.extend(left.map(|number| Action::Kill(self.record.process(number))));
        }
        None
    }

    pub fn ordered_to_stop(&mut self, turn: &mut Turn, trace: Option<Trace>) {
        if self.record.has_ended() {
            self.reported = None;
        }
        self.stop(turn, trace, None);
    }

    /// Begins the sequence, unless it has begun. `forced` is why an instance gets no go.
    pub fn stop(&mut self, turn: &mut Turn, trace: Option<Trace>, forced: Option<&str>) {
        if matches!(self.record.phase, Phase::Stopping(_) | Phase::Ended(_)) {
            return;
        }
        let main = self.record.main();
        let serving = main.is_some() && matches!(self.record.assignment.work, Work::Instance(_));
        let forced =
            forced.filter(|_| serving).map(|why| Forced { why: why.into(), at: turn.now.wall });
        if let Some(Forced { why, .. }) = &forced {
            self.log(turn, true, format!("its drain is forced: {why}"));
        }
        let problems = Vec::from_iter(self.unpermitted(forced.is_some()).filter(|_| serving));
        problems.iter().for_each(|problem| self.log(turn, true, problem.clone()));
        self.end_main_span(turn, None);
        self.abandon_checks(turn);
        self.drop_candidate(turn);
        self.notice = None;
        self.record.phase = Phase::Stopping(Stopping {
            step: if serving { Step::Hook(0) } else { Step::Signal },
            since: turn.now.time,
            deadline: turn.now.time + stop_of(&self.record.assignment).grace,
            main,
            helper: self.record.helper(),
            timed_out: false,
            trace,
            end: End { forced, problems, ..End::default() },
        });
    }

    /// No drain can help it any more. It keeps its grace period, and gets no second signal.
    pub fn signalled_by_another(&mut self, turn: &mut Turn, how: &str) {
        self.stop(turn, None, Some(how));
        if self.sent == Sent::Nothing && self.pid.is_some() {
            self.sent = Sent::Signal;
        }
    }

    pub(super) fn time_out(&mut self, turn: &mut Turn) {
        self.stop(turn, self.record.go.as_ref().and_then(|go| go.trace), None);
        if let Phase::Stopping(stopping) = &mut self.record.phase {
            stopping.timed_out = true;
        }
    }

    pub fn force(&mut self, turn: &mut Turn) {
        let trace = self.notice.and_then(|notice| notice.trace);
        self.stop(turn, trace, Some("a second signal told the agent not to wait"));
        let Phase::Stopping(mut stopping) = self.record.phase.clone() else { return };
        stopping.deadline = stopping.deadline.min(turn.now.time + FORCED_GRACE);
        if let Step::Hook(index) = stopping.step {
            let left = hooks(&self.record.assignment).get(index..).unwrap_or_default();
            self.cut_hooks_short(turn, &mut stopping, left);
            stopping.step = Step::Signal;
        }
        self.record.phase = Phase::Stopping(stopping);
    }

    pub(super) fn exited_in_stop(&mut self, turn: &mut Turn, mut ending: Ending) {
        let Phase::Stopping(stopping) = &mut self.record.phase else { return };
        stopping.main = None;
        if stopping.timed_out {
            ending.exit = Exit::TimedOut;
        }
        let killed = (stopping.step == Step::Kill).then(|| "its grace period ran out".to_owned());
        let (since, trace) = (stopping.since, stopping.trace);
        let mut span = Ended::named("exit", since).error(killed);
        if !matches!(ending.exit, Exit::NotStarted(_)) {
            span = span.with("usher.exit", ending.exit.to_string());
        }
        self.end_span(turn, trace, span);
        self.log(turn, false, format!("stopped: it {}", ending.exit));
        self.record.last_exit = Some(Arc::new(ending));
    }

    pub(super) fn helper_exited_in_stop(&mut self, turn: &mut Turn, exit: &Exit) {
        let Phase::Stopping(mut stopping) = self.record.phase.clone() else { return };
        if let Step::Hook(index) = stopping.step {
            if let Some(hook) = hooks(&self.record.assignment).get(index) {
                self.hook_ended(turn, &mut stopping, hook, exit);
            }
            stopping.step = Step::Hook(index + 1);
        }
        stopping.helper = None;
        self.record.phase = Phase::Stopping(stopping);
    }

    fn hook_ended(&self, turn: &mut Turn, stopping: &mut Stopping, hook: &Hook, exit: &Exit) {
        let name = format!("hook {}", hook.name);
        let span = Ended::process(self.record.spawned, &name, stopping.since).judging(exit);
        self.end_span(turn, stopping.trace, span);
        if *exit != Exit::Code(0) {
            self.problem(turn, stopping, format!("{name} {exit}"));
        }
    }

    fn problem(&self, turn: &mut Turn, stopping: &mut Stopping, problem: String) {
        self.log(turn, true, problem.clone());
        stopping.end.problems.push(problem);
    }
}
