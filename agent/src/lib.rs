//! Drives `usher-node`'s machine: its stream to the leader, its journal, processes and probes.
//!
//! [`Agent`] is a node that takes work. [`Guest`] is the node of `usher exec`, with one command.

mod address;
mod agent;
mod driver;
mod error;
mod folder;
mod guest;
mod journal;
mod logs;

pub use self::address::host_name;
pub use self::agent::{Agent, Config, Controls, Outcome};
pub use self::driver::renewal_bell;
pub use self::error::Error;
pub use self::guest::Guest;
