//! Every decision of the leader: runs, placement, rollouts, the drain barrier and leases.
//!
//! [`Fleet`] does no I/O and reads no clock. Its driver feeds it [`Input`]s, takes a [`Batch`] with
//! [`Fleet::flush`], stores the batch's writes and only then carries out its effects. If the writes
//! cannot be stored, the driver throws the fleet away and loads it again.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | Owners with private fields. Their transitions are the only writes. |
//! | `input` | Records what an agent, a router or an operator said. |
//! | `decide` | Functions from the read-only state to moves and waits, for one subject at a time. |
//! | `act` | Carries out moves: transitions, with the events and orders that go with them. |
//! | `judge` | The statistics by which a release is found bad. |
//! | `track`, `agenda` | Note what each decision read, and decide it again when that changes. |
//! | `standby` | Follows the leader's writes, and does most of a takeover beforehand. |
//! | `view` | Answers to questions. |

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod act;
mod agenda;
mod api;
mod decide;
mod fleet;
mod input;
mod judge;
mod named;
pub mod planted;
mod readers;
pub mod record;
mod standby;
mod state;
#[cfg(test)]
mod tests;
mod track;
pub mod view;
mod wait;
mod work;

pub use self::api::*;
pub use self::fleet::Fleet;
pub use self::standby::Standby;
pub use self::state::{LoadError, State, restored};
pub use self::wait::{CanaryWait, Lack, RouterStep, Wait};
