//! What goes into the machine and what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

/// A service's place in the router's list.
pub type ServiceIndex = usize;

/// One connection. Node ids cannot pair a client's streams, as processes may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub u64);

/// One stream, unique across the router's restarts. It is part of each version that the stream
/// carries, so a client that comes back says who it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

impl StreamId {
    /// Stands for clients that cannot be told apart. No stream has it.
    pub const OTHERS: Self = Self(0);
}

/// A service's endpoints, as its clients are given them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// With their weights.
    pub serving: BTreeMap<SocketAddr, u32>,
    /// These stay listed, because Envoy does not report calls to an endpoint that it has lost.
    pub draining: BTreeSet<SocketAddr>,
}

impl Listing {
    pub(crate) fn serves(&self, address: &SocketAddr) -> bool {
        self.serving.contains_key(address)
    }

    pub fn has(&self, address: &SocketAddr) -> bool {
        self.serves(address) || self.draining.contains(address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &SocketAddr> {
        self.serving.keys().chain(&self.draining)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// For people.
    pub name: String,
    pub is_envoy: bool,
    /// Why its reports prove nothing. It follows the name in a sentence.
    pub flaw: Option<&'static str>,
}

/// From a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heard {
    Profile(Profile),
    /// A discovery stream wants these services' endpoints, and no others.
    Wants {
        stream: StreamId,
        services: BTreeSet<ServiceIndex>,
        /// The stream that it had endpoints from before, if it had any.
        earlier: Option<StreamId>,
    },
    Answer {
        stream: StreamId,
        nonce: u64,
        answer: Answer,
    },
    /// Envoy waits for endpoints again after it has taken a cluster.
    Repeat(StreamId),
    /// A stream for load reports has opened.
    Reporter(StreamId),
    Report(StreamId, Report),
    /// The client has ended a stream of either kind.
    Ended(StreamId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused(String),
}

/// The services that a load report names, each with the endpoints that it has figures for.
pub type Report = BTreeMap<ServiceIndex, BTreeMap<SocketAddr, Load>>;

/// One endpoint's calls since the report before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Always 0 from some clients.
    pub issued: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub in_progress: u64,
}

impl Load {
    pub(crate) fn is_quiet(&self) -> bool {
        *self == Self::default()
    }
}

/// How a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// By the client's side, as when its process ends.
    Closed,
    /// In any other way, so the client may well run on.
    Lost,
}

/// To a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Offer {
        stream: StreamId,
        nonce: u64,
        listings: Vec<(ServiceIndex, Arc<Listing>)>,
    },
    /// Ask for a load report each [`INTERVAL`](crate::INTERVAL).
    Ask(StreamId),
    /// Ask Envoy for no more reports. It is slow to open a stream again.
    Hush(StreamId),
    /// End a stream of reports. The client opens another, and sends nothing there until it is asked.
    Close(StreamId),
}

/// A change to the list of those who may hold endpoints, which must outlive the process. Store it
/// before carrying out any later [`Order`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Holds(ServiceIndex, StreamId, String),
    Gone(ServiceIndex, StreamId),
}

/// Where the clients stand on an endpoint that drains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// None has a call there, or will make one.
    Clear,
    Busy,
    /// All but these have let go. Each is a sentence that names a client.
    Doubtful(Vec<String>),
}

/// A service's calls since they were last read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// It has had no client for [`IDLE_AFTER`](usher_model::route::IDLE_AFTER).
    pub idle: bool,
    /// Clients have yet to be asked for reports, so each needs a [`step`](crate::Audience::step).
    pub begins: bool,
    /// Only `succeeded` and `failed` are summed.
    pub loads: BTreeMap<SocketAddr, Load>,
}
