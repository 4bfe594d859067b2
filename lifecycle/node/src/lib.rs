//! Every decision that an agent makes, as a state machine with no I/O, clock or RNG.
//!
//! A driver builds a [`Node`] from the journal, passes it each [`Event`], and sends [`Event::Tick`]
//! at [`Node::wake_at`]. Of the [`Effects`] that come back it makes the writes durable first, and
//! only then takes the actions, in order. It may crash at any point in between.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod effect;
mod event;
mod leave;
mod link;
mod node;
mod orders;
mod record;
mod rivals;
#[cfg(test)]
mod tests;
mod unit;

pub use effect::{Action, Effects, Hangup, Launch, Outcome, Role, Scope, Write};
pub use event::{CheckId, Event, Found, ProcessId};
pub use node::{Config, Node};
pub use record::{Identity, Record};
