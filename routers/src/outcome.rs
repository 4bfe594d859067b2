//! What is known of how the requests to a draining address have ended.

use std::collections::BTreeSet;

use usher_client::route::Traffic;

/// Ordered from best to worst, so that `max` adds a finding and forgets none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// Each has ended by itself.
    #[default]
    Whole,
    /// The balancer may have ended some, and nothing shows whether it has. With the reason.
    Doubtful(&'static str),
    /// With the reason.
    Cut(&'static str),
}

impl Outcome {
    pub fn add(&mut self, finding: Self) {
        *self = finding.max(*self);
    }

    pub fn doubtful_if(is_doubtful: bool, why: &'static str) -> Self {
        if is_doubtful { Self::Doubtful(why) } else { Self::Whole }
    }
}

/// The reasons for doubt among these, in a line.
pub(crate) fn doubts(outcomes: impl Iterator<Item = Outcome>) -> String {
    let reasons = outcomes.filter_map(|outcome| match outcome {
        Outcome::Doubtful(why) => Some(why),
        Outcome::Whole | Outcome::Cut(_) => None,
    });
    Vec::from_iter(BTreeSet::from_iter(reasons)).join("; ")
}

/// The answer for an address that has nothing left in flight.
impl From<Outcome> for Traffic {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Whole => Self::Idle,
            Outcome::Doubtful(_) => Self::Unknown,
            Outcome::Cut(why) => Self::Cut(why),
        }
    }
}
