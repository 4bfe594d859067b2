//! Each kind of router, defined once. Its keys in a plan, their schema and diff, the flags of
//! `usher router run`, and what is stored and sent to an agent all follow from this file.

use std::net::SocketAddr;
use std::time::Duration;

use super::router::{BalancerKind, Place, balancers};
use super::{Command, Network, format1};
use crate::ids::StepId;
use crate::keys::{Rule, keys};
use crate::level::Level;
use crate::route::Abilities;

balancers! {
    /// The built-in proxy: HTTP/1.1, h2c and WebSockets.
    "http" => Http,
    /// The built-in proxy for any protocol over TCP, such as a database's.
    "tcp" => Tcp,
    /// A backend of HAProxy, through its runtime socket.
    "haproxy" => Haproxy,
    /// An upstream of nginx, through a file and reloads.
    "nginx" => Nginx,
    /// Any load balancer, through commands that get $USHER_ENDPOINT.
    "exec" => Exec,
    /// A Kubernetes Service without a selector.
    "kubernetes" => Kubernetes,
    /// An xDS server, for Envoy and for gRPC clients that dial xds:///PLAN/SERVICE.
    "xds" => Xds,
}

keys! {
    pub struct Http("an `http` router", "{listen: \"0.0.0.0:8080\"}") {
        /// Where to take requests, as IP:PORT.
        pub listen: SocketAddr = Checked(LISTEN).required().shown_as("IP:PORT"),
        /// The addresses or networks whose X-Forwarded-* and Forwarded are kept.
        #[serde(default = "format1::trusted_proxies")]
        pub trusted_proxies: Vec<Network> =
            List(&Checked(NETWORK)).or("127.0.0.1, ::1").shown_as("NETWORKS"),
    }
}

impl BalancerKind for Http {
    fn place(&self) -> Place<'_> {
        Place::Port(self.listen)
    }

    fn abilities(&self) -> Abilities {
        Abilities::ALL
    }

    fn too_new_for(&self, level: Level) -> Option<&'static str> {
        (level < Level(1) && self.trusted_proxies != format1::trusted_proxies())
            .then_some("http.trusted_proxies")
    }
}

keys! {
    pub struct Tcp("a `tcp` router", "{listen: \"127.0.0.1:5432\"}") {
        /// Where to take connections, as IP:PORT.
        pub listen: SocketAddr = Checked(LISTEN).required().shown_as("IP:PORT"),
        /// Closes a connection to a draining instance after so long a silence. Default: never.
        pub idle: Option<Duration> = PositiveDuration.optional(),
    }
}

impl BalancerKind for Tcp {
    fn place(&self) -> Place<'_> {
        Place::Port(self.listen)
    }

    /// A connection that was accepted says nothing of the answers on it.
    fn abilities(&self) -> Abilities {
        Abilities { counts: false, weights: true }
    }

    fn too_new_for(&self, level: Level) -> Option<&'static str> {
        (level < Level(1)).then_some("tcp")
    }
}

pub const LISTEN: Rule = Rule {
    what: "an IP address and a port",
    check: |text| {
        let address = text.trim().replacen("localhost:", "127.0.0.1:", 1);
        let port: u16 = text.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(8080);
        address.parse::<SocketAddr>().map(|it| it.to_string()).map_err(|_| {
            format!(
                "write \"127.0.0.1:{port}\" for this node alone, or \"0.0.0.0:{port}\" for everyone"
            )
        })
    },
};

const NETWORK: Rule = Rule {
    what: "an address or a network",
    check: |text| text.parse::<Network>().map(String::from).map_err(String::from),
};

keys! {
    pub struct Haproxy(
        "a `haproxy` router",
        "{socket: /run/haproxy/admin.sock, backend: web, server_file: /etc/haproxy/haproxy.cfg}"
    ) {
        /// The stats socket, with `level admin`.
        pub socket: String = Path.required(),
        /// The backend to add servers to.
        pub backend: String = Checked(HAPROXY_BACKEND).required().shown_as("NAME"),
        /// The master's socket (haproxy -W -S), to see requests in old workers after a reload.
        pub master_socket: Option<String> = Path.optional(),
        /// Options for each server, such as "check maxconn 100".
        pub server_options: Option<String> = Checked(HAPROXY_OPTIONS).optional(),
        /// The configuration file with the backend, where the servers are kept for a reload.
        pub server_file: Option<String> = Path.or_none(
            "HAProxy would answer 503 after each reload",
            "the configuration file that holds the backend, such as /etc/haproxy/haproxy.cfg",
        ),
    }
}

impl BalancerKind for Haproxy {
    fn place(&self) -> Place<'_> {
        Place::File { what: "HAProxy backend", path: &self.socket, part: Some(&self.backend) }
    }

    fn abilities(&self) -> Abilities {
        Abilities::ALL
    }

    fn too_new_for(&self, _: Level) -> Option<&'static str> {
        None
    }
}

pub const HAPROXY_BACKEND: Rule = Rule {
    what: "a backend's name",
    check: |name| match name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
        true => Ok(name.to_owned()),
        false => Err("HAProxy allows letters, digits, -, _, . and :".to_owned()),
    },
};

pub const HAPROXY_OPTIONS: Rule = Rule {
    what: "options of one server",
    check: |text| match text.chars().find(|&c| c.is_control() || ";\\#<\"'".contains(c)) {
        None => Ok(text.to_owned()),
        Some(';') => Err("remove the `;`, at which HAProxy starts another command".to_owned()),
        Some(c) => Err(format!("remove the {c:?}: write plain words, as in `check inter 2s`")),
    },
};

keys! {
    pub struct Nginx("an `nginx` router", "{upstream_file: web.conf, pid_file: /run/nginx.pid}") {
        /// The file of servers that usher writes and nginx includes.
        pub upstream_file: String = Path.required(),
        /// The pid file of nginx's master process.
        pub pid_file: String = Path.required(),
        /// Added to each server line, with max_fails=0 unless this sets it.
        #[serde(default = "format1::nginx_options")]
        pub server_options: String = Checked(NGINX_OPTIONS).or("max_fails=0"),
    }
}

impl BalancerKind for Nginx {
    fn place(&self) -> Place<'_> {
        Place::File { what: "nginx upstream", path: &self.upstream_file, part: None }
    }

    fn abilities(&self) -> Abilities {
        Abilities { counts: false, weights: true }
    }

    fn too_new_for(&self, level: Level) -> Option<&'static str> {
        (level < Level(1) && self.server_options != format1::nginx_options())
            .then_some("nginx.server_options")
    }
}

/// By nginx's own default, one failed request takes a server out for ten seconds, whatever its
/// probe says.
const NGINX_OPTIONS: Rule = Rule {
    what: "options of one server",
    check: |text| {
        if text.contains(|c: char| ";{}#\"'\\$".contains(c)) {
            return Err("write plain words, such as `weight=2 max_conns=100`, with no `;`".into());
        }
        let mut words: Vec<&str> = text.split_whitespace().collect();
        if words.iter().any(|word| matches!(*word, "down" | "backup")) {
            return Err("with `down` or `backup` no instance would get requests; remove it".into());
        }
        if !words.iter().any(|word| word.starts_with("max_fails=")) {
            words.push("max_fails=0");
        }
        Ok(words.join(" "))
    },
};

keys! {
    pub struct Exec("an `exec` router", "{add: ./lb add, remove: ./lb remove}") {
        /// Adds $USHER_ENDPOINT.
        pub add: Command = Command.required(),
        /// Stops new requests to $USHER_ENDPOINT.
        pub remove: Command = Command.required(),
        /// Exits 0 once nothing is in flight to $USHER_ENDPOINT. Without it, drains are assumed.
        pub drained: Option<Command> = Command.optional(),
        /// Prints the endpoints that get new requests, one a line, so that drift is repaired.
        pub list: Option<Command> = Command.optional(),
        /// Whether its routers on all nodes drive one balancer. Required with `replicas: all`.
        #[serde(default = "format1::shared")]
        pub shared: bool = Flag.or("true").without_flag(),
    }
}

impl BalancerKind for Exec {
    fn place(&self) -> Place<'_> {
        Place::Remote { via: None, names: Vec::new() }
    }

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    fn too_new_for(&self, _: Level) -> Option<&'static str> {
        None
    }

    fn is_shared(&self) -> bool {
        self.shared
    }
}

keys! {
    pub struct Kubernetes("a `kubernetes` router", "{namespace: shop, name: web}") {
        /// The Service's namespace. Default: the context's.
        pub namespace: Option<String> = Checked(KUBERNETES_NAME).optional().shown_as("NAME"),
        /// The Service's name. Default: the usher service's.
        pub name: Option<String> = Checked(KUBERNETES_NAME).optional().shown_as("NAME"),
        /// The port on which pods reach the Service. Default: the service's port if the router's
        /// plan fixes it, else the one that the Service has, else 80.
        pub service_port: Option<u16> = Count(1, 65535).optional().shown_as("PORT"),
        /// A kubeconfig file. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.
        pub kubeconfig: Option<String> = Path.optional(),
        /// A context in the kubeconfig. Default: its current one.
        pub context: Option<String> = Line.optional().shown_as("NAME"),
    }
}

impl BalancerKind for Kubernetes {
    fn place(&self) -> Place<'_> {
        let names = vec![self.namespace.as_deref(), self.name.as_deref()];
        Place::Remote { via: self.context.as_deref(), names }
    }

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    fn too_new_for(&self, _: Level) -> Option<&'static str> {
        None
    }

    fn is_shared(&self) -> bool {
        true
    }
}

/// Of a namespace or a Service.
pub const KUBERNETES_NAME: Rule = Rule {
    what: "a Kubernetes name",
    check: |name| {
        let valid = (1..=63).contains(&name.len())
            && name.trim_matches('-') == name
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let help = "use up to 63 lower-case letters, digits and `-`, with no `-` at either end";
        valid.then(|| name.to_owned()).ok_or_else(|| help.to_owned())
    },
};

keys! {
    pub struct Xds("an `xds` router", "{listen: \"127.0.0.1:7490\", bootstrap_file: xds.json}") {
        /// Where clients connect, as IP:PORT. Beyond loopback it needs mutual TLS or --insecure.
        pub listen: SocketAddr = Checked(LISTEN).required().shown_as("IP:PORT"),
        /// Where to write the file that gRPC clients name in $GRPC_XDS_BOOTSTRAP.
        pub bootstrap_file: Option<String> = Path.optional(),
        /// With mutual TLS, the folder of the clients' certificate, for the bootstrap file.
        pub client_tls_dir: Option<String> = Path.optional().shown_as("DIR"),
        ..
        /// Those after the first in the router's `service`.
        #[serde(default)]
        pub further_services: Vec<StepId>,
    }
}

impl Xds {
    /// The most that one router's `service` may list. Each takes a stream to the leader.
    pub const SERVICES: usize = 32;
}

impl BalancerKind for Xds {
    fn place(&self) -> Place<'_> {
        Place::Server(self.listen)
    }

    fn abilities(&self) -> Abilities {
        Abilities::ALL
    }

    fn too_new_for(&self, level: Level) -> Option<&'static str> {
        (level < Level(1)).then_some("xds")
    }
}
