//! A router's decisions: what to apply to its load balancer, and what it may then confirm.
//!
//! [`Router`] does no I/O and reads no clock. Its driver keeps a stream to the leader, makes the
//! [`Call`]s on the balancer, feeds back what happens as [`Input`]s, and sends [`Input::Tick`] at
//! [`Router::wake_at`].
//!
//! Every confirmation rests on calls that began after the snapshot of the stream that carries it.
//! The balancer is driven whether or not there is a stream.
//!
//! [`Hangs`] decides, for a balancer inside the router's process, which instances answer nothing.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod balancer;
mod drains;
mod hangs;
mod link;
mod looks;
mod message;
mod router;
mod routes;
mod set;
#[cfg(test)]
mod tests;

pub use self::balancer::{Fault, InFlight, Profile, Reading, Tally, Targets, Traffic};
pub use self::hangs::{Hangs, Sample};
pub use self::message::{Call, Effect, Hangup, Input, Notice, Outcome};
pub use self::router::Router;
pub use self::set::{Lineage, Set};
