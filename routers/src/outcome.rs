//! What is known of how the requests to a draining address have ended.

use usher_client::route::Traffic;

/// Ordered from best to worst, so that `max` adds a finding and forgets none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// Each has ended by itself.
    #[default]
    Whole,
    /// The balancer may have ended some, and nothing shows whether it has.
    Doubtful,
    /// With the reason.
    Cut(&'static str),
}

impl Outcome {
    pub fn add(&mut self, finding: Self) {
        *self = finding.max(*self);
    }
}

/// The answer for an address that has nothing left in flight.
impl From<Outcome> for Traffic {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Whole => Self::Idle,
            Outcome::Doubtful => Self::Unknown,
            Outcome::Cut(why) => Self::Cut(why),
        }
    }
}
