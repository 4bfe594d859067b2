//! What the machine asks of a load balancer, and what it hears back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use usher_model::route::Endpoint;

/// What a balancer should hold. No address is in both maps: one that a successor has taken serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Targets {
    /// These get new requests, and nothing else does.
    pub serving: BTreeMap<SocketAddr, Endpoint>,
    /// These get no new requests, but their processes still run and may be answering some.
    pub draining: BTreeMap<SocketAddr, Endpoint>,
}

impl Targets {
    /// Whether the address is serving or draining.
    pub fn has(&self, address: &SocketAddr) -> bool {
        self.serving.contains_key(address) || self.draining.contains_key(address)
    }

    /// Takes from `newer` what it has at these addresses.
    pub fn follow(&mut self, newer: &Self, changed: &BTreeSet<SocketAddr>) {
        for (own, new) in
            [(&mut self.serving, &newer.serving), (&mut self.draining, &newer.draining)]
        {
            for address in changed {
                own.remove(address);
                own.extend(new.get(address).map(|endpoint| (*address, endpoint.clone())));
            }
        }
    }
}

/// What a balancer has under way to an address that gets no new requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Nothing is in flight or queued, and no connection is left that could carry a request.
    Idle,
    /// Something is, so ask again.
    Busy,
    /// Nothing is left, but something in the balancer, which this names, may have ended requests
    /// before they had ended by themselves. The drain is `forced`.
    Cut(&'static str),
    /// The balancer cannot tell. The drain can at best be `assumed`.
    Unknown,
}

/// An answer for each address that was asked about. One that is left out counts as busy.
pub type InFlight = BTreeMap<SocketAddr, Traffic>;

/// What became of the requests to one address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that got the head of an answer, or failed without one.
    pub requests: u64,
    /// A 5xx, a gRPC status that blames the server, or a connection that failed or was cut. An answer
    /// that breaks off may have been among the `requests` of an earlier reading.
    pub errors: u64,
    /// The balancer has withdrawn it for answering nothing.
    pub silent: bool,
    /// The requests that it holds now with no answer, or that were given up since its last answer.
    pub unanswered: u64,
}

/// A balancer's counts since they were last read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The service has had no request for [`IDLE_AFTER`](usher_model::route::IDLE_AFTER).
    pub idle: bool,
    pub tallies: BTreeMap<SocketAddr, Tally>,
}

/// Why a balancer cannot be driven or read. `usher status` shows the text, so it says what failed,
/// on what, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// What a kind of balancer can see, and how often it has to be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// For people: `haproxy`, `client` and so on.
    pub kind: &'static str,
    /// It never sees requests in flight, and is never asked about them.
    pub blind: bool,
    /// How often to apply the same targets again, to repair drift. `None` if it cannot drift.
    pub drift_check: Option<Duration>,
    /// The longest pause between questions about a busy address; the first pauses are shorter.
    /// `None` if it tells when an address falls idle.
    pub poll: Option<Duration>,
}
