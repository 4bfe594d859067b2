//! Every decision of the leader: runs, placement, rollouts, the drain barrier and leases.
//!
//! [`Fleet`] does no I/O and reads no clock. Its driver feeds it [`Input`]s, takes a [`Batch`] with
//! [`Fleet::flush`], stores the batch's writes and only then carries out its effects. If the writes
//! cannot be stored, the driver throws the fleet away and loads it again.
//!
//! An input only records a fact and marks what it touches. The flush then looks at each marked step,
//! action and node afresh, so a new leader needs no code of its own to carry on: it marks everything.

mod agents;
mod api;
mod barrier;
mod cordon;
mod endpoints;
mod fleet;
mod leases;
mod nodes;
pub mod record;
mod replicas;
mod reports;
mod resources;
mod routers;
mod run;
mod table;
mod tables;
#[cfg(test)]
mod tests;
mod timers;
mod units;
pub mod view;
mod wait;
mod work;

pub use self::api::*;
pub use self::fleet::Fleet;
pub use self::tables::{LoadError, restored};
pub use self::wait::{RouterStep, Wait};
