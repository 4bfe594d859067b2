//! Commands that ask about a running instance, for the leader or for a leaving agent. They run one at
//! a time, and are not journaled: they end with the agent, and whoever still wants an answer asks again.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::agent::{Ending, Exit, Report};
use usher_model::spec::Command;
use usher_model::variables;

use super::{Pending, Turn, Unit};
use crate::Action;

pub(crate) struct Question {
    pub number: u64,
    pub command: Command,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
}

#[derive(Default)]
pub(super) struct Questions {
    /// The number of its check, and who waits for it.
    running: Option<(u64, Asker)>,
    waiting: Option<Question>,
    /// The latest on this stream, in case it is repeated.
    answered: Option<(u64, Ending)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    Leader(u64),
    /// This agent, for a `stop.permit`.
    Agent,
    /// Its stream has ended. The command goes on, as it may be in the middle of a switchover.
    Gone,
}

impl Questions {
    pub fn is_idle(&self) -> bool {
        self.running.is_none()
    }

    pub fn stream_ended(&mut self) {
        if let Some((_, asker @ Asker::Leader(_))) = &mut self.running {
            *asker = Asker::Gone;
        }
        (self.waiting, self.answered) = (None, None);
    }
}

pub(crate) fn no_process() -> Ending {
    Ending { exit: Exit::NotStarted("the instance has no process".into()), output: String::new() }
}

impl Unit {
    pub fn ask(&mut self, turn: &mut Turn, question: Question) {
        let Questions { running, answered, .. } = &self.questions;
        if let Some((number, ending)) = answered.clone().filter(|it| it.0 == question.number) {
            self.answer(turn, number, ending);
        } else if running.is_none_or(|(_, asker)| asker != Asker::Leader(question.number)) {
            self.questions.waiting = Some(question);
        }
    }

    pub(super) fn advance_questions(&mut self, turn: &mut Turn) {
        if let Some((check, _)) = self.questions.running.filter(|_| self.record.has_ended()) {
            self.abandon(turn, Some(Pending::Check(check)));
            self.answered(turn, check, Ending { exit: Exit::Unknown, output: String::new() });
        }
        if self.questions.is_idle()
            && let Some(Question { number, command, env, timeout }) = self.questions.waiting.take()
        {
            match self.pid {
                Some(_) => self.pose(turn, Asker::Leader(number), command, env, timeout),
                None => self.answer(turn, number, no_process()),
            }
        }
    }

    pub(super) fn pose(
        &mut self,
        turn: &mut Turn,
        asker: Asker,
        command: Command,
        env: BTreeMap<String, String>,
        timeout: Duration,
    ) {
        let (check, mut scope) = (self.new_check(), self.scope(turn, None));
        scope.variables.extend(env);
        scope.variables.extend(self.pid.map(|pid| (variables::PID.to_owned(), pid.to_string())));
        self.questions.running = Some((check.number, asker));
        turn.actions.push(Action::Ask { check, command, timeout, scope, for_watch: false });
    }

    pub fn answered(&mut self, turn: &mut Turn, check: u64, ending: Ending) {
        if self.is_reload_check(check) {
            return self.reload_answered(turn, ending);
        }
        match self.questions.running.take_if(|(running, _)| *running == check) {
            Some((_, Asker::Leader(question))) => self.answer(turn, question, ending),
            Some((_, Asker::Agent)) => self.permit_answered(turn, &ending),
            Some((_, Asker::Gone)) => {}
            None => self.watch_answered(turn, check, ending),
        }
    }

    fn answer(&mut self, turn: &mut Turn, question: u64, ending: Ending) {
        self.questions.answered = Some((question, ending.clone()));
        let unit = self.record.unit().clone();
        turn.actions.push(Action::Report(Report::Answer { unit, question, ending }));
    }
}
