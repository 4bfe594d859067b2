//! When a leader whose store is full tries to write again.

use std::time::Duration;

use usher_model::time::Time;
use usher_store::Write;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// Each return to writing makes all agents connect again. A store with room for a trial and not for
/// the real batch would have them do so without end, so the pause grows while that happens.
#[derive(Default)]
pub(super) struct Trials {
    next: Option<(Time, Write)>,
    pause: Duration,
}

impl Trials {
    /// `None` while the store is thought to have room.
    pub fn next(&self) -> Option<Time> {
        self.next.as_ref().map(|(at, _)| *at)
    }

    pub fn due(&self, now: Time) -> Option<Write> {
        self.next.as_ref().filter(|(at, _)| *at <= now).map(|(_, trial)| trial.clone())
    }

    pub fn hasten(&mut self) {
        self.next = self.next.take().map(|(_, trial)| (Time::default(), trial));
    }

    pub fn batch_stored(&mut self) {
        self.pause = Duration::ZERO;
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
