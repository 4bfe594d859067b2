//! A step that applies a service's endpoints to a load balancer.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Command, Network, format1};
use crate::ids::StepId;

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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Balancer {
    Http {
        listen: SocketAddr,
        /// The peers whose `X-Forwarded-*` and `Forwarded` are kept.
        #[serde(default = "format1::trusted_proxies")]
        trusted_proxies: Vec<Network>,
    },
    Haproxy {
        socket: String,
        backend: String,
        master_socket: Option<String>,
        server_options: Option<String>,
        server_file: Option<String>,
    },
    Nginx {
        upstream_file: String,
        pid_file: String,
        /// Added to each `server` line.
        #[serde(default = "format1::nginx_options")]
        server_options: String,
    },
    Exec {
        add: Command,
        remove: Command,
        drained: Option<Command>,
        list: Option<Command>,
    },
    Kubernetes {
        namespace: Option<String>,
        name: Option<String>,
        /// The port of the Kubernetes Service itself.
        service_port: Option<u16>,
        kubeconfig: Option<String>,
        context: Option<String>,
    },
    /// `exec.shared: false`: each node has one of its own. Only the leader reads that, and an agent
    /// is given what is inside.
    PerNode(Box<Balancer>),
}

impl Balancer {
    /// The `server_options` of an nginx router, from what the user wrote. By nginx's own default, one
    /// failed request takes a server out for ten seconds, whatever its probe says.
    pub fn nginx_options(written: &str) -> Result<String, &'static str> {
        if written.contains(|c: char| c.is_control() || ";{}#\"'\\$".contains(c)) {
            return Err("write plain words, such as `weight=2 max_conns=100`, with no `;`");
        }
        let mut words: Vec<&str> = written.split_whitespace().collect();
        if words.iter().any(|word| matches!(*word, "down" | "backup")) {
            return Err("with `down` or `backup` no instance would get requests; remove it");
        }
        if !words.iter().any(|word| word.starts_with("max_fails=")) {
            words.push("max_fails=0");
        }
        Ok(words.join(" "))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http { .. } => "http",
            Self::Haproxy { .. } => "haproxy",
            Self::Nginx { .. } => "nginx",
            Self::Exec { .. } => "exec",
            Self::Kubernetes { .. } => "kubernetes",
            Self::PerNode(inner) => inner.kind(),
        }
    }

    /// What one router drives.
    pub fn driven(&self) -> &Self {
        if let Self::PerNode(inner) = self { inner } else { self }
    }

    /// Whether routers on different nodes drive one and the same balancer, so that a router which
    /// moves must not empty it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Exec { .. } | Self::Kubernetes { .. })
    }

    /// Whether a router for `other` takes over what a router for `self` leaves behind.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self.driven(), other.driven()) {
            (
                Self::Haproxy { socket, backend, .. },
                Self::Haproxy { socket: s, backend: b, .. },
            ) => (socket, backend) == (s, b),
            (Self::Nginx { upstream_file, .. }, Self::Nginx { upstream_file: f, .. }) => {
                upstream_file == f
            }
            (Self::Http { listen, .. }, Self::Http { listen: l, .. }) => listen == l,
            (Self::Exec { .. }, Self::Exec { .. }) => true,
            (
                Self::Kubernetes { namespace, name, context, .. },
                Self::Kubernetes { namespace: ns, name: n, context: c, .. },
            ) => (namespace, name, context) == (ns, n, c),
            _ => self == other,
        }
    }
}
