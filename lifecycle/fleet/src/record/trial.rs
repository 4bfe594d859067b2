//! A release on trial: how far it has got, and what was found.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use usher_model::agent::Ending;
use usher_model::ids::{NodeName, RouterId, UnitId};
use usher_model::spec::Share;
use usher_model::time::WallTime;

use crate::named::named;

/// So many answers say something about a release.
pub(crate) const ENOUGH: u64 = 50;

/// An upgrade of a service that is judged, or has canary steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// An index into `rollout.canary`. Past its end, the rest roll.
    pub step: usize,
    pub stage: TrialStage,
    /// In a canary step, the slots that get the new release. The others keep the old one.
    pub slots: BTreeSet<u32>,
    /// `usher promote` has been given for this step.
    pub promoted: bool,
}

named! {
    pub enum TrialStage {
        /// The step's new instances do not all serve yet.
        Starting = "starting",
        /// For `wait` and `min_requests`; or with no canary, for `rollout.watch`.
        Watching = "watching",
        Checking = "checking",
        /// For `usher promote`.
        Promotion = "promotion",
        /// Nothing but the budget holds the old instances back. The judge still looks on.
        Rolling = "rolling",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answers {
    /// With those that failed.
    pub requests: u64,
    pub errors: u64,
}

impl Answers {
    pub(crate) fn good(self) -> u64 {
        self.requests.saturating_sub(self.errors)
    }

    pub(crate) fn error_rate(self) -> f64 {
        self.errors as f64 / self.requests.max(1) as f64
    }
}

impl AddAssign for Answers {
    fn add_assign(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors.min(other.requests));
    }
}

impl fmt::Display for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.errors, self.requests)
    }
}

/// One canary step, or the rolling of the rest. Its counts begin anew with each leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leg {
    /// `None` for the rolling of the rest.
    pub canary: Option<CanaryNumber>,
    /// New instances that served at its end.
    pub instances: usize,
    pub traffic: Option<Share>,
    pub started: WallTime,
    pub ended: WallTime,
    pub new: Answers,
    pub old: Answers,
    /// A router had clients of the service by its end, whether or not it could count their requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_use: bool,
    pub finding: Finding,
    /// The first few of the service's routers that cannot see answers.
    pub unjudged: Vec<RouterId>,
    /// How its `check` ended, with output that viewers must not see.
    pub check: Option<Ending>,
}

/// Counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryNumber {
    pub number: usize,
    pub of: usize,
}

impl fmt::Display for CanaryNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "canary step {} of {}", self.number, self.of)
    }
}

named! {
    pub enum Finding {
        /// The new instances answered enough requests, and the judge found nothing.
        Passed = "passed",
        /// They answered too few.
        Inconclusive = "inconclusive",
        /// `judge` is off, or no router sees answers.
        Unjudged = "not judged",
        Bad = "bad",
        /// The run halted for another reason.
        CutShort = "cut short",
    }
}

/// The evidence of an instance whose `live` probe failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hang {
    pub unit: UnitId,
    pub node: NodeName,
    pub time: WallTime,
    pub why: String,
    /// How `diagnose` ended, with output that viewers must not see.
    pub diagnosis: Option<Ending>,
}
