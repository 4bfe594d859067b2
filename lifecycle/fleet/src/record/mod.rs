//! What the leader stores, as JSON. A change that an older or newer usher could misread needs a new
//! store format.

mod action;
mod event;
pub(crate) mod format1;
mod peer;
mod plan;
mod run;
mod step;
mod trial;
mod unit;

pub use self::action::{
    Action, ActionId, ActionState, Attempt, DrainId, LateDrain, StepKind, Waited,
};
pub use self::event::{DrainOutcome, DrainReport, Event, EventKind, RouterTimes};
pub use self::peer::{
    Cordon, CordonState, Holder, Lease, Node, NodeState, Presence, Revocation, Router,
};
pub(crate) use self::plan::foreign_needs;
pub use self::plan::{ForeignNeeds, PlanRecord, PlanRevision, PlanState, RevisionId};
pub use self::run::{Failure, Phase, Run, RunId, RunKind, RunOutcome};
pub use self::step::{Addresses, Installed, Progress, Remains, ResourceCopy, Rolling, Template};
pub(crate) use self::trial::ENOUGH;
pub use self::trial::{Answers, CanaryNumber, Finding, Hang, Leg, Trial, TrialStage};
pub(crate) use self::unit::CRASH_LOOP;
pub use self::unit::{
    Cause, CountedDrain, Displaced, Draining, Go, Life, Past, Reloading, Role, TaskKind, Unit,
};

/// Parses an id that ends in `/NUMBER`.
fn numbered<T: std::str::FromStr, N: std::str::FromStr>(text: &str) -> Option<(T, N)> {
    let (owner, number) = text.rsplit_once('/')?;
    owner.parse().ok().zip(number.parse().ok())
}
