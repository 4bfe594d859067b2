//! A leader whose store is full: when it tries to write again, and what waits for that.

use std::time::Duration;

use usher_fleet::{Request, State};
use usher_model::time::Time;
use usher_store::Write;

use super::handle::Call;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// Each return to writing makes all agents connect again. A store with room for a trial and not for
/// the real batch would have them do so without end, so the pause grows while that happens.
#[derive(Default)]
pub(super) struct Trials {
    next: Option<(Time, Write)>,
    pause: Duration,
    /// Operators' commands that wait for a trial, so that one works as soon as there is room.
    held: Vec<Call>,
    /// What the store holds, from a refused batch until one is stored. A trial changes no record.
    stored: Option<State>,
}

impl Trials {
    /// `None` while the store is thought to have room.
    pub fn next(&self) -> Option<Time> {
        self.next.as_ref().map(|(at, _)| *at)
    }

    pub fn due(&self, now: Time) -> Option<Write> {
        self.next.as_ref().filter(|(at, _)| *at <= now).map(|(_, trial)| trial.clone())
    }

    /// Keeps a command for the next trial, which is then due at once. Gives back any other call.
    pub fn hold(&mut self, call: Call) -> Option<Call> {
        let of_lease = matches!(
            call.request,
            Request::Acquire { .. } | Request::Renew(..) | Request::Release(..)
        );
        let Some((at, _)) = self.next.as_mut().filter(|_| !of_lease) else { return Some(call) };
        *at = Time::default();
        self.held.push(call);
        None
    }

    /// Those whose callers still wait: the blobs of an apply are kept only for that long.
    pub fn take_held(&mut self) -> Vec<Call> {
        self.held.retain(|call| !call.reply.is_closed());
        std::mem::take(&mut self.held)
    }

    pub fn stored(&self) -> Option<State> {
        self.stored.clone()
    }

    pub fn keep_stored(&mut self, state: State) -> State {
        self.stored.insert(state).clone()
    }

    pub fn batch_stored(&mut self) {
        (self.pause, self.stored) = (Duration::ZERO, None);
    }

    pub fn batch_refused(&mut self, trial: Write, now: Time) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.next = Some((now + self.pause, trial));
    }

    pub fn trial_refused(&mut self, now: Time) {
        self.next = self.next.take().map(|(_, trial)| (now + self.pause, trial));
    }

    pub fn trial_stored(&mut self) {
        self.next = None;
    }
}
