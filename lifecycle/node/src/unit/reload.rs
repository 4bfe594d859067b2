//! A reload: check the new files, write them, tell the process, and see that it stays ready. If it does
//! not, the last three are done again with the old files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Assignment, Ending, Exit, Reloaded, Work, Writing};
use usher_model::spec::{Check, Command, Probe, Reload};
use usher_model::time::Time;
use usher_model::variables;

use super::probe::{Finding, Prober};
use super::{Pending, Turn, Unit};
use crate::record::{Phase, Readiness, Reloading, Stage, instance};
use crate::{Action, Scope};

/// How long a process that has not been ready yet is given to set up its signals.
const INFANCY: Duration = Duration::from_secs(5);
/// The longest pause between probes while it settles.
const WATCHFUL: Duration = Duration::from_millis(100);

/// An edition to go to, with the number and the variables of the leader's order if there is one.
pub(crate) struct Wish {
    pub next: Arc<Assignment>,
    pub order: Option<(u64, BTreeMap<String, String>)>,
}

/// What a stage has under way. It ends with the agent.
pub(super) enum Errand {
    Command(u64),
    Probing { prober: Prober, until: Time, complaint: String },
}

impl Reloading {
    fn is_going_back(&self) -> bool {
        self.outcome.failure.is_some()
    }

    fn policy(&self) -> Option<&Reload> {
        instance(&self.next)?.reload.as_ref()
    }
}

impl Unit {
    pub fn reload(&mut self, turn: &mut Turn, wish: Wish) {
        let record = &self.record;
        let latest = record.reloading.as_ref().map(|it| &it.outcome).or(record.reloaded.as_deref());
        let latest = latest.map_or(0, |outcome| outcome.number);
        if wish.order.as_ref().is_some_and(|(number, _)| *number <= latest) {
            return;
        } else if record.reloading.is_some() {
            self.deferred = Some(wish);
            return;
        }
        let known = || record.go.as_ref().map(|go| go.env.clone()).unwrap_or_default();
        let (number, env) = wish.order.unwrap_or_else(|| (latest, known()));
        self.drop_candidate(turn);
        self.record.spawned += 1;
        self.record.reloading = Some(Box::new(Reloading {
            outcome: Reloaded { number, failure: None, evidence: None, refused: false },
            next: wish.next,
            env,
            process: self.record.main().unwrap_or_default(),
            backup: self.record.spawned,
            was_ready: false,
            told: false,
            stage: Stage::Wait,
        }));
    }

    /// Takes steps until one has to wait.
    pub(super) fn advance_reload(&mut self, turn: &mut Turn) {
        while let Some(reloading) = self.record.reloading.clone() {
            self.take_step(turn, &reloading);
            if self.record.reloading.as_ref() == Some(&reloading) {
                break;
            }
        }
    }

    fn take_step(&mut self, turn: &mut Turn, reloading: &Reloading) {
        let running = match self.record.phase {
            Phase::Running { process, since, readiness, .. } if process == reloading.process => {
                Some((since, readiness))
            }
            Phase::Reserving | Phase::Queued | Phase::Preparing { .. } | Phase::Retrying { .. } => {
                None
            }
            Phase::Prepared | Phase::Running { .. } | Phase::Restarting { .. } | Phase::Exited => {
                None
            }
            Phase::Verifying { .. } | Phase::Watching(_) | Phase::Stopping(_) | Phase::Ended(_) => {
                None
            }
        };
        let Some(((since, readiness), policy)) = running.zip(reloading.policy()) else {
            // Its next start writes the files of whichever edition is in force by then.
            if reloading.stage != Stage::Wait {
                let evidence =
                    self.record.last_exit.as_deref().filter(|_| self.record.main().is_none());
                let how = evidence.map_or("was stopped".to_owned(), |it| it.exit.to_string());
                self.note_failure(format!("it {how}"), evidence.cloned());
            }
            return self.conclude_reload(turn);
        };
        let back = reloading.is_going_back();
        match reloading.stage {
            _ if matches!(self.errand, Some(Errand::Command(_))) || self.pid.is_none() => {}
            Stage::Wait if readiness == Readiness::NotYet && !self.due(turn, since + INFANCY) => {}
            Stage::Wait => {
                self.edit_reload(|it| it.was_ready = readiness == Readiness::Ready);
                self.enter(turn, Stage::Check);
            }
            Stage::Check => match &policy.check {
                Some(check) => self.run_for_reload(turn, reloading, check.clone(), Writing::Trial),
                None => self.enter(turn, Stage::Write),
            },
            Stage::Write => {
                let writing = if back { Writing::Restore } else { Writing::Replace };
                let nothing = Command::Shell(":".to_owned());
                self.run_for_reload(turn, reloading, nothing, writing(reloading.backup));
            }
            Stage::Tell => match &policy.run {
                Some(run) => self.run_for_reload(turn, reloading, run.clone(), Writing::Nothing),
                None => {
                    let process = self.record.process(reloading.process);
                    turn.actions
                        .extend(policy.signal.map(|signal| Action::Notify { process, signal }));
                    self.enter(turn, Stage::Settle);
                }
            },
            Stage::Settle if back && !reloading.was_ready => self.conclude_reload(turn),
            Stage::Settle => self.settle(turn, reloading, policy, readiness),
        }
    }

    /// With the new edition's files and variables, unless it is going back.
    fn reload_scope(&self, turn: &Turn, reloading: &Reloading, writing: Writing) -> Scope {
        let mut scope = match reloading.is_going_back() {
            true => self.scope(turn, None),
            false => self.scope_of(turn, &reloading.next, reloading.env.clone(), None),
        };
        scope.write(writing);
        scope
    }

    fn run_for_reload(
        &mut self,
        turn: &mut Turn,
        reloading: &Reloading,
        command: Command,
        writing: Writing,
    ) {
        let (check, mut scope) = (self.new_check(), self.reload_scope(turn, reloading, writing));
        scope.variables.extend(self.pid.map(|pid| (variables::PID.to_owned(), pid.to_string())));
        let timeout = reloading.policy().map(|policy| policy.timeout).unwrap_or_default();
        self.errand = Some(Errand::Command(check.number));
        turn.actions.push(Action::Ask { check, command, timeout, scope, for_watch: false });
    }

    pub(super) fn is_reload_check(&self, number: u64) -> bool {
        self.errand.as_ref().map(Errand::pending) == Some(Pending::Check(number))
    }

    pub(super) fn reload_answered(&mut self, turn: &mut Turn, ending: Ending) {
        self.errand = None;
        let Some(reloading) = self.record.reloading.clone() else { return };
        let (back, exit) = (reloading.is_going_back(), ending.exit.clone());
        let fine = exit == Exit::Code(0);
        let why = |what: &str| match &exit {
            Exit::NotStarted(why) => why.clone(),
            Exit::Code(_) | Exit::Signal(_) | Exit::TimedOut | Exit::LeaseLost | Exit::Unknown => {
                format!("{what} {exit}")
            }
        };
        match reloading.stage {
            Stage::Check if fine => self.enter(turn, Stage::Write),
            Stage::Write if fine && (reloading.told || !back) => {
                // A lapse that began before it is told is not the new files' doing. They may be its cure.
                let ailing = !back && self.prober.as_ref().is_some_and(Prober::is_failing);
                self.edit_reload(|it| (it.told, it.was_ready) = (true, it.was_ready && !ailing));
                self.enter(turn, Stage::Tell);
            }
            Stage::Tell if fine => self.enter(turn, Stage::Settle),
            Stage::Write | Stage::Tell if back => {
                let more = format!("; putting its old files back failed too: {}", why("it"));
                self.edit_reload(|it| {
                    it.outcome.failure.iter_mut().filter(|_| !fine).for_each(|it| *it += &more)
                });
                self.conclude_reload(turn);
            }
            Stage::Check => {
                self.note_failure(why("`reload.check`"), Some(ending));
                self.edit_reload(|it| it.outcome.refused = true);
                self.conclude_reload(turn);
            }
            Stage::Write => self.go_back(turn, why("writing its files"), None),
            Stage::Tell => self.go_back(turn, why("`reload.run`"), Some(ending)),
            Stage::Wait | Stage::Settle => {}
        }
    }

    /// The probe that must pass for all of `settle`.
    fn settling_probe(&self, reloading: &Reloading) -> Option<Probe> {
        let edition =
            if reloading.is_going_back() { &self.record.assignment } else { &reloading.next };
        let probe = &instance(edition)?.ready;
        let stable_for = probe.stable_for.max(reloading.policy()?.settle);
        Some(Probe { stable_for, interval: probe.interval.min(WATCHFUL), ..probe.clone() })
    }

    fn settle(
        &mut self,
        turn: &mut Turn,
        reloading: &Reloading,
        policy: &Reload,
        readiness: Readiness,
    ) {
        let (Some(probe), now) = (self.settling_probe(reloading), turn.now.time) else { return };
        let errand = self.errand.get_or_insert_with(|| Errand::Probing {
            prober: Prober::new(now, None),
            until: now + probe.stable_for + policy.timeout,
            complaint: String::new(),
        });
        let Errand::Probing { prober, until, complaint } = errand else { return };
        let (next, until, complaint) = (prober.next, *until, complaint.clone());
        let ready_of = |it: &Assignment| instance(it).map(|it| it.ready.clone());
        // The old probe may be one that the new files are meant to end.
        let lapsed = reloading.was_ready
            && readiness != Readiness::Ready
            && ready_of(&reloading.next) == ready_of(&self.record.assignment);
        if lapsed && !reloading.is_going_back() {
            let why = format!("it was no longer ready: {}", self.record.note);
            self.go_back(turn, why, None);
        } else if self.due(turn, until) && reloading.is_going_back() {
            self.conclude_reload(turn);
        } else if self.due(turn, until) {
            let why = format!("it did not stay ready within `reload.timeout`: {complaint}");
            self.go_back(turn, why, None);
        } else if let Pending::At(at) = next
            && self.due(turn, at)
        {
            let check = self.new_check();
            if let Some(Errand::Probing { prober, .. }) = &mut self.errand {
                prober.next = Pending::Check(check.number);
            }
            if probe.check == Check::Up {
                self.reload_probed(turn, Ok(()));
                if let Some(Pending::At(at)) = self.errand.as_ref().map(Errand::pending) {
                    self.due(turn, at);
                }
            } else {
                let scope = self.reload_scope(turn, reloading, Writing::Nothing);
                turn.actions.push(Action::Probe {
                    check,
                    probe,
                    scope,
                    pid: None,
                    starting: false,
                });
            }
        }
    }

    pub(super) fn reload_probed(&mut self, turn: &mut Turn, result: Result<(), String>) {
        let probe = self.record.reloading.as_ref().and_then(|it| self.settling_probe(it));
        let (Some(probe), Some(Errand::Probing { prober, complaint, .. })) =
            (probe, &mut self.errand)
        else {
            return;
        };
        match prober.take(turn.now.time, &probe, result) {
            Finding::Unsettled => {}
            Finding::Failed { why, .. } => *complaint = why,
            Finding::Stable => {
                let old = self.prober.take();
                self.abandon(turn, old.map(|prober| prober.next));
                if self.record.hung().is_none() {
                    self.become_ready(turn);
                }
                self.conclude_reload(turn);
            }
        }
    }

    fn edit_reload(&mut self, change: impl FnOnce(&mut Reloading)) {
        self.record.reloading.as_deref_mut().map(change);
    }

    fn enter(&mut self, turn: &mut Turn, stage: Stage) {
        let errand = self.errand.take();
        self.abandon(turn, errand.as_ref().map(Errand::pending));
        self.edit_reload(|it| it.stage = stage);
    }

    /// The first is the one that is reported.
    fn note_failure(&mut self, why: String, evidence: Option<Ending>) {
        self.edit_reload(|it| {
            it.outcome.failure.get_or_insert(why);
            it.outcome.evidence = it.outcome.evidence.take().or(evidence);
        });
    }

    fn go_back(&mut self, turn: &mut Turn, why: String, evidence: Option<Ending>) {
        self.note_failure(why, evidence);
        self.enter(turn, Stage::Write);
    }

    fn conclude_reload(&mut self, turn: &mut Turn) {
        self.enter(turn, Stage::Wait);
        let Some(reloading) = self.record.reloading.take() else { return };
        let Reloading { outcome, next, env, .. } = *reloading;
        if let Some(why) = &outcome.failure {
            self.log(turn, true, format!("keeps its old files: {why}"));
        } else {
            self.log(turn, false, "has its new files".to_owned());
            self.record.go.iter_mut().for_each(|go| go.env = env.clone());
            // A new `live` probe has yet to pass, as in any new edition.
            let mut proven = Assignment::clone(&next);
            if let (Some(_), Work::Instance(it)) = (self.new_live(&next), &mut proven.work) {
                it.live = instance(&self.record.assignment).and_then(|old| old.live.clone());
                proven.edition = self.record.assignment.edition;
                self.record.candidate = Some(next);
            }
            self.record.assignment = Arc::new(proven);
        }
        self.record.reloaded = Some(Box::new(outcome));
        match self.deferred.take() {
            Some(Wish { next, order: None }) => self.reassign(turn, Arc::unwrap_or_clone(next)),
            Some(wish) => self.reload(turn, wish),
            None => {}
        }
    }
}

impl Errand {
    fn pending(&self) -> Pending {
        match self {
            Self::Command(number) => Pending::Check(*number),
            Self::Probing { prober, .. } => prober.next,
        }
    }
}
