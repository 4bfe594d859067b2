//! One stream to the leader: its heartbeats, and what has been said on it.

use usher_model::route::{Confirmation, HEARTBEAT, SILENCE};
use usher_model::time::Time;

use crate::{Effect, Hangup};

/// Heartbeats are counted and not timed, so a router that was itself paused does not blame the leader.
const UNANSWERED_LIMIT: u128 = SILENCE.as_millis() / HEARTBEAT.as_millis();

#[derive(Clone, Debug)]
pub(crate) struct Link {
    /// Its snapshot has arrived.
    pub following: bool,
    pub next_beat: Time,
    unanswered: u128,
    /// The last `Applied`, `Fault` or `Unregister`.
    standing: Option<Confirmation>,
    /// The last `Doubt`.
    doubt: String,
}

impl Link {
    pub fn new(now: Time) -> Self {
        Self {
            following: false,
            next_beat: now + HEARTBEAT,
            unanswered: 0,
            standing: None,
            doubt: String::new(),
        }
    }

    pub fn heard(&mut self) {
        self.unanswered = 0;
    }

    pub fn beat(&mut self, now: Time) -> Result<Option<Effect>, Hangup> {
        if now < self.next_beat {
            return Ok(None);
        }
        if self.unanswered > UNANSWERED_LIMIT {
            return Err(Hangup::Silent);
        }
        self.unanswered += 1;
        self.next_beat = now + HEARTBEAT;
        Ok(Some(Effect::Confirm(Confirmation::Heartbeat)))
    }

    /// Says what the router doubts, unless that is what this stream last carried.
    pub fn doubt(&mut self, doubt: &str) -> Option<Effect> {
        (self.doubt != doubt).then(|| {
            doubt.clone_into(&mut self.doubt);
            Effect::Confirm(Confirmation::Doubt(doubt.to_owned()))
        })
    }

    /// Says how the router stands, unless that is what this stream last carried.
    pub fn report(&mut self, standing: Confirmation) -> Option<Effect> {
        let last = self.standing.replace(standing.clone());
        (last != self.standing).then_some(Effect::Confirm(standing))
    }
}
