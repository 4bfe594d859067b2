//! The `Route` stream between a router and the leader.
//!
//! A stream delivers in order or breaks. Each new one starts with a hello and a snapshot, and what
//! was confirmed on an earlier one counts for nothing.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{
    ClusterId, Epoch, Incarnation, NodeName, Nonce, Revision, RouterId, StepId, UnitId,
};
use crate::spec::Ports;
use crate::trace::Trace;

/// How often a router sends [`Confirmation::Heartbeat`].
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A router that has sent nothing for this long is silent.
pub const SILENCE: Duration = Duration::from_secs(3);

/// How often a router that counts sends [`Confirmation::Counts`].
pub const LOOK: Duration = Duration::from_millis(100);

/// A service that has had no request through a router for this long is idle there.
pub const IDLE_AFTER: Duration = Duration::from_secs(10);

/// A router that has retired waits so long to be stopped. Then it ends, and its agent starts it again:
/// a restored store does not know of its retirement, and would wait for it for ever.
pub const RETIRED_LIMIT: Duration = Duration::from_secs(30);

/// The reason that usher's own routers give for sending no requests to an instance that hangs.
pub const HUNG: &str = "it answers nothing while its peers do, so it is withdrawn until it does";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub unit: UnitId,
    pub incarnation: Incarnation,
    pub node: NodeName,
    pub address: IpAddr,
    pub ports: Ports,
    /// Set once it must get no new requests. The process still runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining: Option<Withdrawal>,
    /// Its share of requests, relative to the others', from 1 to [`Self::MAX_WEIGHT`]. `None` means
    /// [`Self::USUAL_WEIGHT`]. Only canaries have one, and all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withdrawal {
    pub revision: Revision,
    pub trace: Option<Trace>,
}

impl Endpoint {
    pub const USUAL_WEIGHT: u32 = 1000;
    pub const MAX_WEIGHT: u32 = 1_000_000;

    /// `None` if it has no port of that name; no router of that port has then sent it anything.
    pub fn socket(&self, port: &str) -> Option<SocketAddr> {
        self.ports.get(port).map(|&port| SocketAddr::new(self.address, port))
    }
}

/// One change to a service's endpoints. Revisions rise, with gaps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    pub revision: Revision,
    /// Each replaces any endpoint of the same unit. One may arrive already draining: it left the set
    /// earlier, and requests to it may still be in flight.
    pub changed: Vec<Endpoint>,
    pub removed: Vec<UnitId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub id: RouterId,
    /// Drawn once by each process. One that takes over another's sockets keeps that one's.
    pub process: Nonce,
    pub service: StepId,
    pub port: String,
    /// For people: `haproxy`, `client` and so on.
    pub kind: String,
    /// A client in a user's process, which drops off the record when its lease expires.
    pub transient: bool,
    /// The store that it has followed so far.
    pub cluster: Option<ClusterId>,
    /// Set only by a plan's built-in proxy that can hand its port over: the unit that it runs as.
    pub unit: Option<UnitId>,
    pub abilities: Abilities,
}

/// What a router can do beyond adding and removing endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abilities {
    /// It sees answers, and follows [`Update::Count`].
    pub counts: bool,
    /// It follows [`Endpoint::weight`].
    pub weights: bool,
}

impl Abilities {
    pub const ALL: Self = Self { counts: true, weights: true };
}

/// What became of one endpoint's requests since a router's last report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub unit: UnitId,
    /// Those whose outcome became known, the errors included.
    pub requests: u64,
    /// A 5xx, a gRPC status that blames the server, or a connection that failed or was cut.
    pub errors: u64,
    /// The router has withdrawn it for answering nothing. Repeated in each report while that lasts.
    pub silent: bool,
    /// The requests that it holds now with no answer, or that were given up since its last answer.
    pub unanswered: u64,
}

/// The addresses at which a balancer does not yet do what it was told, each with the reason: one that
/// serves gets no requests, or one that does not serve may still get some.
pub type Pending = BTreeMap<SocketAddr, String>;

/// From a router, after its hello.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Heartbeat,
    /// The balancer sends new requests to all that serve in this revision, and to nothing else,
    /// except for `pending`. `blind` says that it cannot see requests in flight, so no `Drained` need
    /// follow. Clears a fault.
    Applied {
        revision: Revision,
        blind: bool,
        pending: Pending,
    },
    /// Nothing is in flight or queued to this endpoint, withdrawn by this revision.
    Drained {
        unit: UnitId,
        incarnation: Incarnation,
        revision: Revision,
        /// What in the balancer may have ended requests before they had ended by themselves.
        cut: Option<String>,
    },
    /// Answers `Count(true)` at once, with no counts. Then one follows each [`LOOK`], unless it would
    /// be empty. Endpoints with nothing to say are left out.
    Counts {
        /// The service has had no request through this router for [`IDLE_AFTER`].
        idle: bool,
        counts: Vec<Count>,
    },
    /// The balancer cannot be driven or read. The router counts as silent until its next `Applied`.
    Fault(String),
    /// What keeps it from seeing requests in flight, for people, or empty. Each replaces the last.
    Doubt(String),
    /// The balancer holds none of the endpoints and has nothing in flight, and never will again.
    Unregister,
}

/// From the leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The first message, unless it is `Refused`.
    Snapshot {
        cluster: ClusterId,
        epoch: Epoch,
        revision: Revision,
        endpoints: Vec<Endpoint>,
    },
    Delta(Delta),
    /// Start or stop sending `Counts`. Off on each new stream, and only for a router that counts.
    Count(bool),
    /// Answers a heartbeat.
    Alive,
    /// Empty the balancer, wait for requests in flight, and unregister. Then do nothing until stopped.
    Retire,
    /// Answers `Unregister`, and ends the stream.
    Unregistered,
    /// Ends the stream.
    Refused(crate::agent::Refusal),
}
