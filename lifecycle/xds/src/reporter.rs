//! One stream of load reports. It is asked for reports only while they are needed, so that an idle
//! client costs nothing.

use std::time::Duration;

use usher_model::time::Time;

use crate::planted::Bug;
use crate::{Order, StreamId};

/// gRPC's C core sends one report of zeros and then none, until it has calls or a new stream. So a
/// stream that is silent for so long after such a report is closed.
const SILENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default)]
pub(crate) struct Reporter {
    asked: bool,
    /// Its next report is made after this time: that of its last report, or of the first request.
    mark: Option<Time>,
    /// Whether its last report since it was asked had only zeros. `None` before the first.
    was_quiet: Option<bool>,
}

/// What reports are needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Counts,
    Proof,
}

/// The time that a report covers.
pub(crate) struct Period {
    /// It covers a whole interval that began no earlier.
    pub start: Time,
    /// It also has all calls from the time when no reports were asked for.
    pub has_backlog: bool,
}

impl Reporter {
    /// `None` if it has never been asked, and so nothing is known of the report's age.
    pub fn report(&mut self, now: Time, is_quiet: bool) -> Option<Period> {
        let start = std::mem::replace(self.mark.as_mut()?, now);
        Some(Period { start, has_backlog: self.was_quiet.replace(is_quiet).is_none() })
    }

    pub fn step(&mut self, now: Time, id: StreamId, need: Need, is_envoy: bool) -> Option<Order> {
        let is_needed = need != Need::Nothing;
        if std::mem::replace(&mut self.asked, is_needed) == is_needed {
            return self.wake_at(need, is_envoy).filter(|at| *at <= now).map(|_| Order::Close(id));
        }
        self.was_quiet = None;
        if is_needed {
            self.mark.get_or_insert(now);
            Some(Order::Ask(id))
        } else if is_envoy {
            Some(Order::Hush(id))
        } else {
            Some(Order::Close(id))
        }
    }

    pub fn wake_at(&self, need: Need, is_envoy: bool) -> Option<Time> {
        let may_be_silent = self.was_quiet == Some(true) && !is_envoy && !Bug::NoNudge.is_planted();
        self.mark.filter(|_| need == Need::Proof && may_be_silent).map(|mark| mark + SILENCE)
    }
}
