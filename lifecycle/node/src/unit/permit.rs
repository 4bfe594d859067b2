//! `stop.permit` in a stop from outside, which it can put off but not cancel.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::agent::{Ending, Exit};
use usher_model::spec::Command;
use usher_model::text;
use usher_model::time::Time;

use super::ask::Asker;
use super::{NOTE_LIMIT, Turn, Unit};
use crate::record::{Phase, Readiness, instance};

const PAUSE: Duration = Duration::from_secs(1);

/// A permit that has not been given yet.
pub(super) struct Plea {
    command: Command,
    next: Time,
    /// From then on the drain goes ahead without it. A command under way may still finish.
    give_up: Time,
    given_up: bool,
    /// Of the drain.
    deadline: Time,
    refusal: Option<String>,
}

impl Unit {
    /// It is not asked if it is not ready, or if the leader has already begun its drain.
    pub fn seek_permit(&mut self, turn: &Turn, deadline: Time) {
        let ready = matches!(self.record.phase, Phase::Running { readiness: Readiness::Ready, .. });
        let command = instance(&self.record.assignment).and_then(|it| it.stop.permit.clone());
        let now = turn.now.time;
        self.plea = command.filter(|_| ready).map(|command| Plea {
            command,
            next: now,
            give_up: now + (deadline - now) / 2,
            given_up: false,
            deadline,
            refusal: None,
        });
    }

    pub fn awaits_permit(&self) -> bool {
        self.plea.as_ref().is_some_and(|plea| !plea.given_up)
    }

    pub(super) fn advance_plea(&mut self, turn: &mut Turn) {
        let Some(mut plea) = self.plea.take_if(|plea| !plea.given_up) else { return };
        if self.draining {
            return;
        }
        plea.given_up = self.due(turn, plea.give_up);
        if !plea.given_up && self.questions.is_idle() && self.due(turn, plea.next) {
            let timeout = plea.deadline - turn.now.time;
            self.pose(turn, Asker::Agent, plea.command.clone(), BTreeMap::new(), timeout);
        }
        self.plea = Some(plea);
    }

    pub(super) fn permit_answered(&mut self, turn: &mut Turn, ending: &Ending) {
        let Some(mut plea) = self.plea.take().filter(|_| ending.exit != Exit::Code(0)) else {
            return;
        };
        let refusal = match ending.output.trim_end().lines().next_back() {
            Some(line) => format!("{}: {}", ending.exit, text::head(line, NOTE_LIMIT)),
            None => ending.exit.to_string(),
        };
        if plea.refusal.is_none() {
            self.log(turn, false, format!("waits for stop.permit, which {refusal}"));
        }
        (plea.refusal, plea.next) = (Some(refusal), turn.now.time + PAUSE);
        self.plea = Some(plea);
    }

    /// Ends the plea as the stop begins. Returns the problem, if the stop goes ahead unpermitted.
    pub(super) fn unpermitted(&mut self, forced: bool) -> Option<String> {
        let plea = self.plea.take().filter(|plea| plea.given_up || forced)?;
        let why = plea.refusal.unwrap_or_else(|| "gave no answer in time".to_owned());
        Some(format!("stop.permit never permitted the stop; it {why}"))
    }
}
