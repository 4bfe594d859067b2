//! How a service goes from one release to the next.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Command;
use crate::keys::{Rule, keys};
use crate::route::Endpoint;
use crate::textual::as_text;

keys! {
    /// As written: the budget's defaults depend on whether a spare node exists at the time.
    pub struct Rollout("`rollout`", "{surge: 1, max_unavailable: 0}") {
        /// Instances above the replica count. Default: 1.
        pub surge: Option<Amount> = Amount.optional(),
        /// Instances below the replica count. Default: 0.
        pub max_unavailable: Option<Amount> = Amount.optional(),
        /// Routers that see answers compare new instances with old ones throughout an upgrade.
        #[serde(default)]
        pub judge: bool = Flag.or("true"),
        /// With traffic, old instances stay until the new ones have answered 50 requests, or for this long.
        #[serde(default = "Rollout::watch")]
        pub watch: Duration = Duration.or("5s"),
        /// A share of failed requests that fails a release, whatever the old one's is.
        pub max_errors: Option<Share> = Checked(Share::OF_ERRORS).optional(),
        /// Steps that an upgrade takes before the rest roll. A number or a percentage is a step with so many `instances`.
        #[serde(default)]
        pub canary: Vec<CanaryStep> = List(&Abridged(&CanaryStep::SECTION)).optional(),
        /// Bounds a pause, and the wait for a promotion or for requests.
        #[serde(default = "Rollout::hold")]
        pub hold: Duration = PositiveDuration.or("24h"),
    }
}

keys! {
    pub struct CanaryStep("a canary step", "{instances: 1, traffic: 10%, wait: 5m}") {
        /// New instances that serve, as a number or a percentage.
        pub instances: Amount = Amount.or("1"),
        /// Their share of the requests. Default: by head count.
        pub traffic: Option<Share> = Checked(Share::OF_TRAFFIC).optional(),
        /// The step lasts at least so long.
        pub wait: Duration = Duration.or("1m"),
        /// The step lasts until the new instances have answered so many requests.
        pub min_requests: u32 = Count(0, 1_000_000_000).or("0"),
        /// Must exit 0 at the step's end. It gets `$USHER_CANARY_ADDRS`.
        pub check: Option<Command> = Command.optional(),
        /// `manual` waits for `usher promote`.
        pub promote: Promote = Word(&["auto", "manual"]).or("auto"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promote {
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    /// A percentage rounds up.
    pub fn of(self, replicas: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (replicas * percent as usize).div_ceil(100),
        }
    }
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            surge: None,
            max_unavailable: None,
            judge: true,
            watch: Self::watch(),
            max_errors: None,
            canary: Vec::new(),
            hold: Self::hold(),
        }
    }
}

impl Rollout {
    const fn watch() -> Duration {
        Duration::from_secs(5)
    }

    pub const fn hold() -> Duration {
        Duration::from_secs(24 * 3600)
    }

    /// Whether failed requests can fail a release.
    pub fn heeds_errors(&self) -> bool {
        self.judge || self.max_errors.is_some()
    }

    /// `(surge, max_unavailable)` for so many replicas. `overlap` says whether an old and a new
    /// instance can run together. A percentage rounds up for the surge and down for
    /// `max_unavailable`, but never to a budget in which nothing can move.
    pub fn budget(&self, replicas: usize, overlap: bool) -> (usize, usize) {
        let surge = if overlap { self.surge.map_or(1, |surge| surge.of(replicas)) } else { 0 };
        let least = usize::from(surge == 0);
        let unavailable = match self.max_unavailable {
            None => least,
            Some(Amount::Count(count)) => count as usize,
            Some(Amount::Percent(0)) => 0,
            Some(Amount::Percent(percent)) => (replicas * percent as usize / 100).max(least),
        };
        (surge, unavailable)
    }
}

impl CanaryStep {
    /// With every other key at its default.
    pub fn new(instances: Amount) -> Self {
        let (wait, promote) = (Duration::from_secs(60), Promote::Auto);
        Self { instances, traffic: None, wait, min_requests: 0, check: None, promote }
    }

    /// How many of so many replicas are new in this step.
    pub fn count(&self, replicas: usize) -> usize {
        self.instances.of(replicas).max(1).min(replicas)
    }
}

/// A percentage below 100, in hundredths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u16);

as_text!(Share);

impl Share {
    const OF_ERRORS: Rule = Rule {
        what: "a percentage below 100%",
        check: |text| Ok(text.parse::<Self>()?.to_string()),
    };
    const OF_TRAFFIC: Rule = Rule {
        what: "a share that a router can give, above 0% and below 100%",
        check: |text| match text.parse::<Self>()? {
            Self(0) => Err("write a percentage such as `10%`".to_owned()),
            share => Ok(share.to_string()),
        },
    };

    /// From 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }

    /// The weight at which `new` instances get this share, beside `old` ones of the usual weight.
    pub fn weight(self, new: usize, old: usize) -> u32 {
        let ratio = self.fraction() * old as f64 / ((1.0 - self.fraction()) * new as f64);
        (ratio * f64::from(Endpoint::USUAL_WEIGHT)).round().clamp(1.0, 1e6) as u32
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        let hundredths = percent.map(|percent| percent * 100.0);
        let exact = |it: &f64| (it - it.round()).abs() < 1e-6 && (0.0..9999.5).contains(it);
        let help = "write a percentage with at most two decimals, such as `10%` or `0.5%`";
        hundredths.filter(exact).map(|it| Self(it.round() as u16)).ok_or_else(|| help.to_owned())
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}
