//! An xDS server's decisions: what to send each client, and when an endpoint has been drained.
//!
//! A client's ACK does not mean that its calls have ended, nor even that it has stopped making them.
//! So an endpoint is drained only once every client that may have had it has
//!
//! 1. accepted a listing in which it is marked as draining, and
//! 2. reported a period, begun after that, in which it had no call there.
//!
//! Updates and load reports travel on two streams with no order between them. A period is known to
//! have begun after the ACK only if the report before it, or the request for reports, came after.
//!
//! [`Audience`] does no I/O and reads no clock. It assumes that a client acts on an update within
//! [`INTERVAL`] of its ACK, and that one which closes its connection and is not back within [`RETURN`]
//! has ended.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod absentee;
mod audience;
mod client;
mod message;
mod planted;
mod reporter;
mod service;
mod subscription;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::audience::Audience;
pub use self::message::{
    Answer, ClientId, Counts, Departure, Entry, Heard, Listing, Load, Order, Profile, Report,
    ServiceIndex, StreamId, Verdict,
};

/// The period that load reports are asked to cover. gRPC's C core makes it a second.
pub const INTERVAL: Duration = Duration::from_millis(250);

/// How long Envoy may hold a request while it connects. Its reports leave such a request out.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a client that has closed its connection gets to come back.
pub const RETURN: Duration = Duration::from_secs(3);

/// How long a drain waits for a client that says nothing. Envoy takes 5 s to open a stream again.
pub const PATIENCE: Duration = Duration::from_secs(10);
