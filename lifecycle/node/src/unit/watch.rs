//! `remove_when`: a command asked at each interval, of which only a changed answer is reported.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Ending, Exit, Verdict, Work, Writing};

use super::{Pending, Turn, Unit};
use crate::Action;
use crate::record::Phase;

/// A command may take this long, or its interval if that is longer.
const TIMEOUT: Duration = Duration::from_secs(30);

impl Unit {
    pub(super) fn watch(&mut self, turn: &mut Turn) {
        let assignment = self.record.assignment.clone();
        let Work::Watch(watch) = &assignment.work else { return };
        if let Pending::At(at) = self.question.unwrap_or(Pending::At(turn.now.time))
            && self.due(turn, at)
        {
            let check = self.new_check();
            self.question = Some(Pending::Check(check.number));
            let (command, timeout) = (watch.run.clone(), watch.interval.max(TIMEOUT));
            let mut scope = self.scope(turn, None);
            scope.write(Writing::Possible);
            turn.actions.push(Action::Ask { check, command, timeout, scope, for_watch: true });
        }
    }

    pub(super) fn watch_answered(&mut self, turn: &mut Turn, number: u64, ending: Ending) {
        let Work::Watch(watch) = &self.record.assignment.work else { return };
        if self.question != Some(Pending::Check(number)) {
            return;
        }
        self.question = Some(Pending::At(turn.now.time + watch.interval));
        let (verdict, note) = match &ending.exit {
            Exit::Code(0) => (Verdict::Remove, String::new()),
            Exit::Code(1) => (Verdict::Keep, String::new()),
            exit @ (Exit::Code(_)
            | Exit::Signal(_)
            | Exit::TimedOut
            | Exit::NotStarted(_)
            | Exit::LeaseLost
            | Exit::Unknown) => (Verdict::Unclear, format!("remove_when {exit}")),
        };
        self.record.phase = Phase::Watching(Some(verdict));
        self.note(&note);
        // Output that differs each time is no news.
        let evidence = (verdict == Verdict::Unclear).then_some(ending);
        if evidence.as_ref().map(|it| &it.exit) != self.record.last_exit.as_ref().map(|it| &it.exit)
        {
            self.record.last_exit = evidence.map(Arc::new);
        }
    }
}
