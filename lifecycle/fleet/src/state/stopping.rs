//! What the leader keeps only in memory about a unit that is being stopped.

use std::collections::BTreeMap;

use usher_model::ids::RouterId;
use usher_model::time::Time;
use usher_model::trace::Trace;

use crate::StreamId;
use crate::record::RouterTimes;

/// What a drain, or a router's retirement, has beyond its record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Barrier {
    pub deadline: Time,
    /// When `drain.settle` will have passed.
    pub settled: Option<Time>,
    /// The stream on which each router said *drained*. That counts only while the stream lasts.
    pub drained: BTreeMap<RouterId, StreamId>,
    pub times: BTreeMap<RouterId, RouterTimes>,
}

/// An agent will stop this instance by the deadline, whatever happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Eviction {
    /// Its drain waits for other instances no longer than this.
    pub latest: Time,
    pub deadline: Time,
    pub min_available: u32,
    /// How many others must serve before a `usher exec` drains, once that is worked out.
    pub relief: Option<usize>,
    pub trace: Option<Trace>,
}
