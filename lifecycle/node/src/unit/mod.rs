//! One unit's life. Events change its record; [`Unit::advance`] then does whatever is due.

mod ask;
mod launch;
mod live;
mod permit;
mod probe;
mod recover;
mod reload;
mod router;
mod run;
mod stop;
mod watch;

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Assignment, Ending, Status, Work};
use usher_model::ids::Token;
use usher_model::spec::change_of_files;
use usher_model::text;
use usher_model::time::{Now, Time};
use usher_model::trace::Trace;

use self::ask::Questions;
pub(crate) use self::ask::{Question, no_process};
use self::live::Liveness;
use self::permit::Plea;
use self::probe::Prober;
use self::reload::Errand;
pub(crate) use self::reload::Wish;
use crate::record::{Phase, instance};
use crate::{Action, CheckId, Config, Record};

const NOTE_LIMIT: usize = 500;

/// What a unit sees of its node while it handles one event.
pub(crate) struct Turn<'a> {
    pub now: Now,
    pub config: &'a Config,
    /// Why it must not start now.
    pub objection: Option<String>,
    pub actions: &'a mut Vec<Action>,
}

/// A record, and what a new agent can do without.
pub(crate) struct Unit {
    pub record: Record,
    journaled: Option<Record>,
    reported: Option<Status>,
    /// Of its main process, once that has started.
    pid: Option<u32>,
    /// The leader is draining it, so it is not restarted.
    pub draining: bool,
    pub notice: Option<Notice>,
    /// The number of a router's process that is yet to be moved to this agent's binary.
    pub outdated: Option<u64>,
    /// Until when renewals let it run under this token.
    cover: Option<(Token, Time)>,
    /// Whether the driver is finding its ports.
    reserving: bool,
    /// How often in a row the agent has lacked what it needs to start it.
    shortages: u32,
    prober: Option<Prober>,
    candidate_prober: Option<Prober>,
    /// The candidate's `live` probe has passed.
    live_proven: bool,
    liveness: Option<Liveness>,
    questions: Questions,
    plea: Option<Plea>,
    errand: Option<Errand>,
    /// The latest edition that came during a reload. The leader repeats it to a new agent.
    deferred: Option<Wish>,
    /// When a watch next asks, or the number of the question under way.
    question: Option<Pending>,
    checks: u64,
    /// When a probe's complaint last became the note.
    noted: Option<Time>,
    sent: stop::Sent,
    wake: Option<Time>,
}

/// A leaving agent's request that the leader drain an instance.
#[derive(Clone, Copy)]
pub(crate) struct Notice {
    pub deadline: Time,
    pub trace: Option<Trace>,
    /// The wait for `stop.permit` is over, and that for the leader has begun.
    pub given: bool,
    /// On this stream.
    pub sent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pending {
    At(Time),
    Check(u64),
}

impl Unit {
    pub fn new(record: Record) -> Self {
        Self {
            record,
            journaled: None,
            reported: None,
            pid: None,
            draining: false,
            notice: None,
            outdated: None,
            cover: None,
            reserving: false,
            shortages: 0,
            prober: None,
            candidate_prober: None,
            live_proven: false,
            liveness: None,
            questions: Questions::default(),
            plea: None,
            errand: None,
            deferred: None,
            question: None,
            checks: 0,
            noted: None,
            sent: stop::Sent::Nothing,
            wake: None,
        }
    }

    pub fn journaled(record: Record) -> Self {
        Self { journaled: Some(record.clone()), ..Self::new(record) }
    }

    pub fn status(&self) -> Status {
        self.record.status(self.pid)
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.wake
    }

    /// Whether it runs, or will again by itself.
    pub fn is_in_use(&self) -> bool {
        matches!(self.record.phase, Phase::Running { .. } | Phase::Restarting { .. })
    }

    /// Its record, if that has changed since the last call.
    pub fn unjournaled(&mut self) -> Option<Record> {
        let changed = self.journaled.as_ref() != Some(&self.record);
        changed.then(|| self.journaled.insert(self.record.clone()).clone())
    }

    /// Its status, if the leader has not been told it.
    pub fn unreported(&mut self) -> Option<Status> {
        let status = self.status();
        (self.reported.as_ref() != Some(&status)).then(|| self.reported.insert(status).clone())
    }

    pub fn inventory(&mut self) -> Status {
        self.reported.insert(self.status()).clone()
    }

    pub fn stream_ended(&mut self) {
        self.draining = false;
        self.questions.stream_ended();
        if let Some(notice) = &mut self.notice {
            notice.sent = false;
        }
    }

    pub fn give_notice(&mut self, turn: &mut Turn, notice: Notice) {
        let left = (notice.deadline - turn.now.time).as_secs_f32();
        let text = if notice.sent {
            format!("waiting up to {left:.0}s for its routers to let go")
        } else {
            format!("no coordinator to drain it; it keeps serving for up to {left:.0}s")
        };
        self.log(turn, !notice.sent, text);
        self.notice = Some(notice);
    }

    /// Takes steps until one leaves the phase as it was.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            self.wake = None;
            // Before a restart, which must have the right files, and after whatever may end a reload.
            self.advance_reload(turn);
            let reloading = self.record.reloading.is_some();
            let before = discriminant(&self.record.phase);
            match self.record.phase {
                Phase::Reserving => self.reserve(turn),
                Phase::Retrying { at } => self.retry_at(turn, at),
                Phase::Prepared => self.start(turn),
                Phase::Restarting { at } => self.restart_at(turn, at),
                Phase::Running { since, .. } => self.supervise(turn, since),
                Phase::Verifying { since } => self.probe(turn, since),
                Phase::Watching(_) => self.watch(turn),
                Phase::Stopping(_) => self.advance_stop(turn),
                Phase::Queued | Phase::Preparing { .. } | Phase::Exited | Phase::Ended(_) => {}
            }
            self.advance_reload(turn);
            if discriminant(&self.record.phase) == before
                && self.record.reloading.is_some() == reloading
            {
                break;
            }
        }
        self.advance_questions(turn);
        self.advance_plea(turn);
    }

    pub fn reassign(&mut self, turn: &mut Turn, next: Assignment) {
        let current = &self.record.assignment;
        if discriminant(&next.work) != discriminant(&current.work)
            || matches!(self.record.phase, Phase::Stopping(_) | Phase::Ended(_))
            || self.record.candidate.as_deref() == Some(&next)
        {
            return;
        }
        let new_files = self.record.main().is_some()
            && instance(current).is_some()
            && change_of_files(&current.files, &next.files).is_some();
        if new_files || self.record.reloading.is_some() {
            return self.reload(turn, Wish { next: Arc::new(next), order: None });
        }
        let new_probe = instance(&next).map(|it| &it.ready)
            != instance(current).map(|it| &it.ready)
            || self.new_live(&next).is_some();
        let new_question = matches!(next.work, Work::Watch(_))
            && (&next.work, &next.context, &next.files)
                != (&current.work, &current.context, &current.files);
        self.drop_candidate(turn);
        if new_probe {
            self.record.candidate = Some(Arc::new(next));
        } else {
            self.record.assignment = Arc::new(next);
        }
        if new_question && matches!(self.record.phase, Phase::Watching(_)) {
            self.abandon_checks(turn);
            self.record.phase = Phase::Watching(None);
        }
    }

    pub fn exited(&mut self, turn: &mut Turn, number: u64, ending: Ending) {
        let is_main = self.record.main() == Some(number);
        if !is_main && self.record.helper() != Some(number) {
            return;
        }
        if is_main {
            self.pid = None;
            self.abandon_checks(turn);
        }
        match self.record.phase {
            Phase::Preparing { since, .. } => self.prepare_ended(turn, since, ending),
            Phase::Stopping(_) if is_main => self.exited_in_stop(turn, ending),
            Phase::Stopping(_) => self.helper_exited_in_stop(turn, &ending.exit),
            Phase::Reserving
            | Phase::Queued
            | Phase::Retrying { .. }
            | Phase::Prepared
            | Phase::Running { .. }
            | Phase::Restarting { .. }
            | Phase::Exited
            | Phase::Verifying { .. }
            | Phase::Watching(_)
            | Phase::Ended(_) => self.main_ended(turn, ending),
        }
    }

    pub fn waiting(&mut self, number: u64, reason: &str) {
        if self.record.main() == Some(number) {
            self.note(reason);
        }
    }

    pub fn note_edit(&mut self, number: u64, edited: bool) {
        if self.record.main() == Some(number) && instance(&self.record.assignment).is_some() {
            self.record.env_edited = edited.then_some(number);
        }
    }

    /// Whether the time has come. If not, the unit is woken for it.
    fn due(&mut self, turn: &Turn, at: Time) -> bool {
        if at > turn.now.time {
            self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
        }
        at <= turn.now.time
    }

    fn note(&mut self, note: &str) {
        text::head(note, NOTE_LIMIT).clone_into(&mut self.record.note);
    }

    fn log(&self, turn: &mut Turn, trouble: bool, text: String) {
        turn.actions.push(Action::Log { unit: self.record.unit().clone(), trouble, text });
    }

    fn new_check(&mut self) -> CheckId {
        self.checks += 1;
        CheckId { unit: self.record.unit().clone(), number: self.checks }
    }

    fn abandon(&self, turn: &mut Turn, pending: Option<Pending>) {
        if let Some(Pending::Check(number)) = pending {
            let unit = self.record.unit().clone();
            turn.actions.push(Action::Abandon(CheckId { unit, number }));
        }
    }

    fn abandon_checks(&mut self, turn: &mut Turn) {
        let probers = [self.prober.take(), self.candidate_prober.take()];
        for prober in probers.into_iter().flatten() {
            self.abandon(turn, Some(prober.next));
        }
        let liveness = self.liveness.take();
        self.abandon(turn, liveness.map(|it| it.next));
        let question = self.question.take();
        self.abandon(turn, question);
        self.noted = None;
    }
}

fn earlier(time: Time, by: Duration) -> Time {
    Time(time.0.saturating_sub(by))
}
