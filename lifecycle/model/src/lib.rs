//! The words that usher's state machines share: ids, time, checked plans and the messages between
//! coordinator, agents and routers. Nothing here does I/O or reads a clock.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

pub mod agent;
pub mod backoff;
pub mod blob;
pub mod census;
pub mod ids;
pub mod keys;
pub mod level;
mod name;
pub mod order;
pub mod route;
pub mod spec;
pub mod text;
mod textual;
pub mod time;
pub mod trace;
pub mod variables;
