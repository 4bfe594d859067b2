//! What goes into the machine and what comes out.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use usher_model::agent::Refusal;
use usher_model::ids::{ClusterId, Epoch};
use usher_model::route::{Confirmation, Pending, Update};
use usher_model::trace::Span;

use crate::{Fault, InFlight, Reading, Targets};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A new stream is open, and has carried [`Router::hello`](crate::Router::hello).
    Connected,
    Update(Update),
    /// The stream broke.
    Disconnected,
    /// Answers [`Call::Apply`].
    Applied(Result<Pending, Fault>),
    /// Answers [`Call::Inspect`].
    Inspected(Result<InFlight, Fault>),
    /// Answers [`Call::Release`].
    Released(Result<(), Fault>),
    /// Answers [`Effect::Count`].
    Counted(Result<Reading, Fault>),
    /// What now keeps the balancer from seeing requests in flight, or empty.
    Doubt(String),
    /// The balancer may have drifted, or an address may have fallen idle.
    Changed,
    /// Retire without being told to: the balancer ends with this process.
    Leave,
    /// Time has passed.
    Tick,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Confirm(Confirmation),
    /// Close the stream, deliver nothing more from it, and open another after a pause.
    Hangup(Hangup),
    /// Only an `Inspect` can still be under way. Drop it, and never deliver its answer.
    Call(Call),
    /// Read the counts. This goes on beside the calls, and no other follows before its answer.
    Count,
    Span(Span),
    Notice(Notice),
    /// Close the stream. The machine does nothing more.
    Finish(Outcome),
}

/// One call on the balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// With the only addresses at which they differ from the last targets, if those were applied.
    Apply(Arc<Targets>, Option<BTreeSet<SocketAddr>>),
    /// Ask what is in flight to these addresses.
    Inspect(BTreeSet<SocketAddr>),
    /// Hold none of the endpoints.
    Release,
}

/// Why a router gives up a stream. It keeps its last endpoints.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Refused(Refusal),
    #[error("the coordinator leads in epoch {met}, but epoch {known} has already begun")]
    Deposed { met: Epoch, known: Epoch },
    #[error("the coordinator has stopped answering")]
    Silent,
    #[error("the coordinator sent a message out of order")]
    OutOfOrder,
}

/// For the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A stream has brought its snapshot.
    Following {
        cluster: ClusterId,
        epoch: Epoch,
    },
    /// Not repeated while it stays the same.
    Fault(Fault),
    Recovered,
    /// The service has endpoints, but none with the router's port. Said when that begins.
    NoSuchPort,
    Retiring,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The balancer is empty and the router is off the record.
    Unregistered,
    /// It was never accepted, and trying again would not help.
    Refused(Refusal),
}
