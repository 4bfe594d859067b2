//! Nodes, routers and leases. When each was last heard from is not stored.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_model::ids::{LeaseName, NodeName, Nonce, RouterId, StepId, Token, UnitId};
use usher_model::level::Level;
use usher_model::route::{Abilities, Endpoint};
use usher_model::spec::{Drain, Labels};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::Unit;

use crate::named::named;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub journal: Nonce,
    pub address: IpAddr,
    pub labels: Labels,
    /// Set for a `usher exec`.
    pub guest: Option<Drain>,
    /// What its agent can do. Format 1 has none, as its agents have none.
    #[serde(default)]
    pub level: Level,
    pub presence: Presence,
    /// From `usher node drain` until `usher node resume`.
    pub cordon: Option<Cordon>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Up,
    /// Its agent got SIGTERM.
    Leaving,
    /// Its agent stopped everything and exited.
    Left,
    /// Its lease expired.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    pub state: CordonState,
    pub force: bool,
    pub deadline: Duration,
    pub started: WallTime,
    pub trace: Option<Trace>,
    pub parent_span: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CordonState {
    Draining,
    Drained,
    /// It takes no new work, and keeps what it still runs.
    Failed(String),
}

named! {
    /// A node's presence and its cordon together. The last three are only ever a wait's reason.
    pub enum NodeState {
        Up = "up",
        Draining = "draining",
        Drained = "drained",
        /// Its drain failed.
        Cordoned = "cordoned",
        Leaving = "leaving",
        Left = "left",
        Lost = "lost",
        Silent = "silent",
        NotConnected = "not connected",
        Forgotten = "forgotten",
    }
}

impl Node {
    /// Whether its lease is running.
    pub fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Up | Presence::Leaving)
    }

    pub fn takes_work(&self) -> bool {
        self.presence == Presence::Up && self.cordon.is_none() && self.guest.is_none()
    }

    pub fn is_draining(&self) -> bool {
        self.cordon.as_ref().is_some_and(|cordon| cordon.state == CordonState::Draining)
    }

    pub fn state(&self) -> NodeState {
        match (self.presence, self.cordon.as_ref().map(|cordon| &cordon.state)) {
            (Presence::Lost, _) => NodeState::Lost,
            (Presence::Left, _) => NodeState::Left,
            (Presence::Leaving, _) => NodeState::Leaving,
            (Presence::Up, None) => NodeState::Up,
            (Presence::Up, Some(CordonState::Draining)) => NodeState::Draining,
            (Presence::Up, Some(CordonState::Drained)) => NodeState::Drained,
            (Presence::Up, Some(CordonState::Failed(_))) => NodeState::Cordoned,
        }
    }
}

/// A router that every drain of its service waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Router {
    pub id: RouterId,
    pub service: StepId,
    pub port: String,
    pub kind: String,
    pub transient: bool,
    pub registered: WallTime,
    #[serde(default)]
    pub abilities: Abilities,
    /// The unit that last spoke for it, if that is a proxy which can hand its port over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<UnitId>,
    /// The port that its plan is about to give it. New instances that lack `port` are routed there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_port: Option<String>,
    /// The instances that lack `port`, each with the port at which its clients had it before.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_ports: BTreeMap<UnitId, String>,
}

impl Router {
    /// Whether its clients hold the routes, and carry them over to a successor for another port.
    pub(crate) fn is_xds(&self) -> bool {
        self.kind == "xds"
    }

    /// The name of the port at which it routes this endpoint, if it does.
    pub(crate) fn port_of(&self, endpoint: &Endpoint) -> Option<&String> {
        let names = [&self.port].into_iter().chain(self.former_ports.get(&endpoint.unit));
        names.chain(&self.next_port).find(|name| endpoint.ports.contains_key(*name))
    }

    /// Of the instances that it routes, those that lack `port`, each with the port that they keep.
    pub(crate) fn ports_kept<'a>(
        &self,
        units: impl Iterator<Item = &'a Unit>,
        port: &str,
    ) -> BTreeMap<UnitId, String> {
        if self.port == port && self.former_ports.is_empty() && self.next_port.is_none() {
            return BTreeMap::new();
        }
        let endpoints = units.filter_map(|unit| unit.endpoint.as_ref());
        let lacking = endpoints.filter(|it| !it.ports.contains_key(port));
        lacking.filter_map(|it| Some((it.unit.clone(), self.port_of(it)?.clone()))).collect()
    }

    /// The endpoints as it is sent them: a former or next port goes by the name of its present one.
    pub(crate) fn adapt(&self, mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
        for endpoint in &mut endpoints {
            if let Some(other) = self.port_of(endpoint).filter(|name| **name != self.port) {
                endpoint.ports.insert(self.port.clone(), endpoint.ports[other]);
            }
        }
        endpoints
    }

    /// Whether it is its own balancer, so that nothing outlives its process.
    pub(crate) fn is_built_in(&self) -> bool {
        matches!(&*self.kind, "http" | "tcp")
    }

    /// Whether it is a proxy that has handed its port to one of another service. It takes no new
    /// requests, and says nothing more.
    pub(crate) fn is_remnant(&self) -> bool {
        let is_last = |unit: &UnitId| self.id.as_str().ends_with(&format!("/{}", unit.serial));
        self.unit.as_ref().is_some_and(is_last)
    }
}

/// The certificates that were issued to one holder up to some time are refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// `ROLE/NAME`.
    pub holder: String,
    pub issued_until: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub name: LeaseName,
    pub holder: Holder,
    pub token: Token,
    pub ttl: Duration,
    pub granted: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Client { name: String, claim: Nonce },
    Singleton(UnitId),
}

impl Holder {
    pub(crate) fn has_claim(&self, shown: Nonce) -> bool {
        matches!(self, Self::Client { claim, .. } if *claim == shown)
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Client { name, .. } => f.write_str(name),
            Self::Singleton(unit) => unit.fmt(f),
        }
    }
}
