//! What the leader counts for its metrics.

use std::collections::BTreeMap;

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
}
