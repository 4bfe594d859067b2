//! A step that applies a service's endpoints to a load balancer.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::balancers::Xds;
use super::{Balancer, Context};
use crate::ids::StepId;
use crate::level::Level;
use crate::route::Abilities;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Router {
    /// In this plan unless written `PLAN/SERVICE`.
    pub service: StepId,
    /// A name in the service's ports; empty for the main one.
    pub port: String,
    pub balancer: Balancer,
    /// `on_node_loss: forget`: its balancer dies with its node. Only the leader reads it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forget_with_node: bool,
    /// Where it serves Prometheus metrics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics_listen: Option<SocketAddr>,
}

impl Router {
    /// Where its clients reach it, if it serves them itself.
    pub fn address(&self) -> Option<SocketAddr> {
        match self.balancer.place() {
            Place::Port(at) | Place::Server(at) => Some(at),
            Place::File { .. } | Place::Remote { .. } => None,
        }
    }

    /// Every address on which its process listens.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        self.address().into_iter().chain(self.metrics_listen)
    }

    /// `service`, and for an `xds` router the rest of its list.
    pub fn services(&self) -> impl Iterator<Item = &StepId> {
        let further =
            if let Balancer::Xds(it) = &self.balancer { &it.further_services[..] } else { &[] };
        [&self.service].into_iter().chain(further)
    }

    pub fn routes(&self, service: &StepId) -> bool {
        self.services().any(|it| it == service)
    }
}

/// What a plan's router takes over from the one before it. It comes with the go, as a variable that
/// the agent reads and does not pass on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    pub former: Option<Former>,
    /// Where the proxy listens whose port it is to take.
    pub port_from: Option<SocketAddr>,
}

impl Succession {
    pub const VARIABLE: &str = "USHER_SUCCESSION";
}

/// The settings of a router that ran as another user or on another node, and so could leave its
/// successor no word of the balancer that it filled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Former {
    pub router: Router,
    pub context: Context,
}

/// What the rest of usher must know of a kind of balancer, apart from its keys.
pub trait BalancerKind {
    fn place(&self) -> Place<'_>;

    /// The key that an agent of this level would not follow, if there is one.
    fn too_new_for(&self, level: Level) -> Option<&'static str>;

    /// What its router says in its hello.
    fn abilities(&self) -> Abilities;

    /// Whether routers on different nodes drive one and the same balancer, so that a router which
    /// moves must not empty it.
    fn is_shared(&self) -> bool {
        false
    }
}

/// Tells a balancer from others of its kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// Built in: the router listens here, and hands the port over to its successor.
    Port(SocketAddr),
    /// The router listens here, and its clients keep their routes while it restarts.
    Server(SocketAddr),
    /// A program on the router's node, known by a file and perhaps a part of it. It takes the
    /// routers of only one service.
    File { what: &'static str, path: &'a str, part: Option<&'a str> },
    /// Reached through settings that can spell one balancer in many ways, such as `via`. Only two
    /// that both set one of the `names` are known to differ, so a successor must find out.
    Remote { via: Option<&'a str>, names: Vec<Option<&'a str>> },
}

/// As in a router's default id, so it must not change.
impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(address) | Self::Server(address) => write!(f, "{address}"),
            Self::File { path, part: None, .. } => f.write_str(path),
            Self::File { path, part: Some(part), .. } => write!(f, "{path}:{part}"),
            Self::Remote { via, names } => {
                let parts: Vec<&str> = [via].into_iter().chain(names).flatten().copied().collect();
                f.write_str(&parts.join("/"))
            }
        }
    }
}

impl Balancer {
    pub fn place(&self) -> Place<'_> {
        self.settings().place()
    }

    pub fn is_shared(&self) -> bool {
        self.settings().is_shared()
    }

    pub fn abilities(&self) -> Abilities {
        self.settings().abilities()
    }

    /// Takes the rest of a list of services, or else says why it cannot.
    pub fn also_route(&mut self, first: &StepId, rest: Vec<StepId>) -> Result<(), String> {
        let Self::Xds(settings) = self else {
            let why = "only an `xds` router takes several services";
            return if rest.is_empty() { Ok(()) } else { Err(why.to_owned()) };
        };
        if rest.len() >= Xds::SERVICES {
            return Err(format!("a router takes at most {} services", Xds::SERVICES));
        }
        let is_repeated =
            |(index, it): &(usize, &StepId)| *it == first || rest[..*index].contains(it);
        if let Some((_, service)) = rest.iter().enumerate().find(is_repeated) {
            return Err(format!("{service} is listed twice"));
        }
        settings.further_services = rest;
        Ok(())
    }

    /// Where it listens, if it is built in.
    pub fn listens(&self) -> Option<SocketAddr> {
        if let Place::Port(address) = self.place() { Some(address) } else { None }
    }

    /// Whether a router for `other` takes over what a router for `self` leaves behind.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.place() == other.place()
    }

    /// Whether both are remote, and only a router can tell if they are one.
    pub fn may_be_same(&self, other: &Self) -> bool {
        let (Place::Remote { names, .. }, Place::Remote { names: others, .. }) =
            (self.place(), other.place())
        else {
            return false;
        };
        self.kind() == other.kind()
            && names.into_iter().zip(others).all(|(a, b)| a.zip(b).is_none_or(|(a, b)| a == b))
    }
}

/// Defines [`Balancer`] from its kinds: for each its help, its key in a router, and its struct.
macro_rules! balancers {
    ($($(#[doc = $doc:literal])+ $name:literal => $kind:ident,)+) => {
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum Balancer {
            $($(#[doc = $doc])+ #[serde(rename = $name)] $kind($kind),)+
        }

        impl Balancer {
            /// Each is a [`Section`](crate::keys::Shape::Section).
            pub const KINDS: &[$crate::keys::Key] = &[$($crate::keys::Key {
                name: $name,
                doc: concat!($($doc),+),
                ..$crate::keys::Shape::Section(&$kind::SECTION).optional()
            }),+];

            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => $name,)+
                }
            }

            pub fn settings(&self) -> &dyn BalancerKind {
                match self {
                    $(Self::$kind(settings) => settings,)+
                }
            }
        }
    };
}
pub(super) use balancers;
