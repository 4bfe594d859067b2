//! The loop that brings the state to rest.

use std::time::Duration;

use usher_model::ids::Epoch;
use usher_model::time::{Now, Time};

use crate::agenda::{Agenda, Subject};
use crate::decide::{Decision, decide};
use crate::state::State;
use crate::track::{changing, reading};
use crate::{Batch, Input, Standby, act, input};

/// A timer this late means that the leader itself was paused, and its peers had no chance to be heard.
const STALL: Duration = Duration::from_secs(2);

pub struct Fleet {
    state: State,
    agenda: Agenda,
    decisions: u64,
    /// How many things its decisions have read in all.
    #[cfg(test)]
    pub(crate) reads: usize,
}

impl Fleet {
    /// Takes over from all that the last leader stored. Flush it before anything else.
    pub fn lead(state: State, epoch: Epoch, now: Now) -> Self {
        Standby::new(state).lead(epoch, now)
    }

    pub(crate) fn new(state: State, agenda: Agenda, decisions: u64) -> Self {
        Self {
            state,
            agenda,
            decisions,
            #[cfg(test)]
            reads: 0,
        }
    }

    /// For a store that takes no writes. From here on the fleet only renews leases and observes, so
    /// that holders live and its answers stay true. Load it afresh once there is room.
    ///
    /// Returns a write that changes nothing, with which to try whether there is.
    pub fn freeze(&mut self, why: String) -> (String, Option<Vec<u8>>) {
        self.state.term.full = Some(why);
        self.state.log.trial_write()
    }

    /// Ask it only between a stored batch and the next input, so that nobody sees what might yet be
    /// lost. A clone costs nothing, and can be read on another thread.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// How many decisions it has made: the measure of what an event costs.
    pub fn decisions(&self) -> u64 {
        self.decisions
    }

    /// Has the next flush decide everything afresh. In a fleet at rest, that changes nothing.
    pub fn review(&mut self) {
        self.agenda.push(self.state.subjects());
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.state.clock.set(now);
        self.change(|state| input::handle(state, input));
    }

    /// When to flush again, if no input comes first.
    pub fn next_timer(&self) -> Option<Time> {
        self.agenda.next_timer()
    }

    /// Decides all that can be decided, and hands over the result.
    pub fn flush(&mut self, now: Now) -> Batch {
        self.state.clock.set(now);
        if self.next_timer().is_some_and(|due| now.time - due > STALL) {
            self.change(act::excuse_silence);
        }
        self.agenda.wake_by_time(now.time);
        self.settle();
        self.change(act::send_endpoints);
        self.settle();
        self.state.take_batch()
    }

    fn change(&mut self, change: impl FnOnce(&mut State)) {
        self.agenda.wake(changing(|| change(&mut self.state)));
    }

    fn settle(&mut self) {
        #[cfg(feature = "planted")]
        let limit = self.decisions + 100_000;
        while let Some(subject) = self.agenda.pop() {
            // In the simulation's small fleets, so many decisions are a circle, which would hang it.
            #[cfg(feature = "planted")]
            if self.decisions > limit {
                eprintln!("no rest: {subject:?}: {:?}", decide(&self.state, &subject));
                assert!(self.decisions < limit + 30, "a flush never ends");
            }
            if self.state.term.full.is_none() || subject.observes() {
                self.decide(subject);
            } else {
                self.agenda.sleep(subject, None);
            }
        }
    }

    fn decide(&mut self, subject: Subject) {
        self.decisions += 1;
        let (decision, reads) = reading(|| decide(&self.state, &subject));
        let exists = decision.is_some();
        let Decision { moves, waits } = decision.unwrap_or_default();
        let changes = changing(|| {
            act::tell_watchers(&mut self.state, &subject, !moves.is_empty());
            self.state.waits.replace(&subject, waits, self.state.clock.wall());
            moves.into_iter().for_each(|it| act::carry_out(&mut self.state, it));
        });
        #[cfg(test)]
        {
            self.reads += reads.topics.len();
        }
        self.agenda.decided(subject, exists.then_some(reads), changes);
    }
}
