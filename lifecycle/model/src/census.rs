//! What the leader counts for its metrics.

use std::collections::BTreeMap;

use crate::ids::{PlanName, StepId, StepName};
use crate::time::WallTime;

/// The most sets of labels that one metric has, apart from one for all the rest.
pub const MOST_SERIES: usize = 200;

/// How many there are of each thing in the fleet. Only the leader has one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// By state.
    pub nodes: BTreeMap<&'static str, usize>,
    /// By state.
    pub routers: BTreeMap<&'static str, usize>,
    pub plans: usize,
    pub degraded_plans: usize,
    pub runs_under_way: usize,
    pub endpoints: usize,
    pub drains_under_way: usize,
    pub leases: usize,
    pub mass_silence: bool,
    pub named: Named,
}

/// Each list has at most [`MOST_SERIES`] names, those in the worst trouble first. An entry with no
/// name stands for all the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Named {
    pub plans: Vec<(Option<PlanName>, PlanHealth)>,
    /// With the routers of plans.
    pub services: Vec<(Option<StepId>, ServiceHealth)>,
    /// Each plan's last, the latest first.
    pub failed_runs: Vec<FailedRun>,
    /// Each service's last of each outcome, the latest first.
    pub unclean_drains: Vec<UncleanDrain>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlanHealth {
    pub available: bool,
    pub progressing: bool,
    pub degraded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceHealth {
    pub ready: usize,
    pub desired: usize,
    /// A service has no conditions before it is first installed, nor while it is removed.
    pub available: Option<bool>,
    pub degraded: Option<bool>,
    /// For `usher promote`.
    pub canary_waiting: bool,
    /// Those that route it, and are silent or faulty.
    pub routers_down: usize,
    /// Under this leader.
    pub restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedRun {
    pub plan: PlanName,
    pub step: Option<StepName>,
    pub ended: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UncleanDrain {
    pub service: StepId,
    pub outcome: &'static str,
    pub ended: WallTime,
}
