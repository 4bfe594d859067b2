//! Orders for our servers in the current worker.
//!
//! Most answers are prose whether an order works or not, and a reload may come at any moment. So the
//! caller looks again after each order, and believes only that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use usher_client::route::Fault;

use super::backend::{Server, server_name};
use super::socket::{Socket, excerpt};

/// Stands in for an endpoint in the check of the options. It never leaves maintenance.
const PLACEHOLDER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

const DYNAMIC: &str =
    "use `balance roundrobin`, `leastconn` or `random`, or `hash-type consistent`";

/// So many orders fit on a line, within HAProxy's default buffer of 16 KiB.
const ORDERS_TO_A_LINE: usize = 50;

#[derive(Debug)]
pub(super) struct Servers {
    pub socket: Socket,
    pub backend: String,
    /// Empty, or with a leading space.
    pub options: String,
}

impl Servers {
    pub fn name(&self, address: SocketAddr) -> String {
        format!("{}/{}", self.backend, server_name(address))
    }

    /// Adds a server, in maintenance. The inner error is HAProxy's refusal.
    pub async fn add(&self, address: SocketAddr) -> Result<Result<(), String>, Fault> {
        let Self { socket, backend, options } = self;
        // HAProxy 2.6 gives a new server no dynamic cookie. The second order gives every server its
        // own, and does nothing where there is no `dynamic-cookie-key`.
        let name = self.name(address);
        let line = format!(
            "add server {name} {address}{options}; enable dynamic-cookie backend {backend}"
        );
        let answer = socket.ask(&line).await?.text;
        if answer.contains("New server registered") {
            return Ok(Ok(()));
        }
        let advice = if answer.contains("dynamic load balancing") {
            DYNAMIC
        } else {
            "check server_options against what `add server` takes"
        };
        let answer = excerpt(&answer).trim_end_matches('.');
        Ok(Err(format!("HAProxy adds no server to backend {backend}: {answer}; {advice}")))
    }

    /// Whether HAProxy takes a server with our options, as [`Self::add`] tells.
    pub async fn try_options(&self) -> Result<Result<(), String>, Fault> {
        self.delete(PLACEHOLDER).await?;
        let added = self.add(PLACEHOLDER).await?;
        self.delete(PLACEHOLDER).await?;
        Ok(added)
    }

    /// Undoes whatever keeps a server out of service, except for its checks' own findings. Returns
    /// whether there was anything to undo.
    pub async fn enable(&self, address: SocketAddr, server: &Server) -> Result<bool, Fault> {
        let (name, mut orders) = (self.name(address), Vec::new());
        if server.address != Some(address) {
            orders.push(format!("set server {name} addr {} port {}", address.ip(), address.port()));
        }
        // An agent that is enabled decides the state.
        if !server.is_ready() && !server.agent.is_enabled() {
            // A dynamic server's checks are configured by its options, but start switched off.
            orders.extend(server.health.is_configured().then(|| format!("enable health {name}")));
            orders.push(format!("set server {name} state ready"));
        }
        if server.agent.is_configured() && !server.agent.is_enabled() {
            // HAProxy 2.6 starts a dynamic server's agent as failed, which only the word `up` would end.
            orders.push(format!("enable agent {name}; set server {name} agent up"));
        }
        if orders.is_empty() {
            // With no check, nothing would undo a `health down`, or one from a server-state file.
            // HAProxy refuses this for a server that tracks another.
            if server.is_down() && !server.health.is_enabled() && !server.agent.is_enabled() {
                self.socket.ask(&format!("set server {name} health up")).await?;
            }
            return Ok(false);
        }
        self.socket.ask(&orders.join("; ")).await?;
        tracing::info!(%address, "enabled a server");
        Ok(true)
    }

    /// Stops a server's checks, and sets its state if one is given. Returns whether there was anything
    /// to do. An agent could bring the server back, and a failed check could end its requests.
    pub async fn withdraw(
        &self,
        address: SocketAddr,
        server: &Server,
        state: Option<&str>,
    ) -> Result<bool, Fault> {
        let name = self.name(address);
        let orders = [
            server.agent.is_enabled().then(|| format!("disable agent {name}")),
            server.health.is_enabled().then(|| format!("disable health {name}")),
            state.map(|state| format!("set server {name} state {state}")),
        ];
        let orders: Vec<String> = orders.into_iter().flatten().collect();
        if orders.is_empty() {
            return Ok(false);
        }
        self.socket.ask(&orders.join("; ")).await?;
        if server.is_ready() {
            tracing::info!(%address, "withdrew a server");
        }
        Ok(true)
    }

    /// Sets these weights, on few lines so that the shares are never far off. The inner error is
    /// HAProxy's refusal.
    pub async fn weigh(&self, weights: &[(SocketAddr, u32)]) -> Result<Result<(), Fault>, Fault> {
        for weights in weights.chunks(ORDERS_TO_A_LINE) {
            let order =
                |&(at, weight): &(_, u32)| format!("set server {} weight {weight}", self.name(at));
            let line = weights.iter().map(order).collect::<Vec<_>>().join("; ");
            if self.socket.ask(&line).await?.text.contains("static LB algorithm") {
                return Ok(Err(Fault(format!(
                    "HAProxy changes no weight in backend {}, whose algorithm is static; {DYNAMIC}",
                    self.backend
                ))));
            }
        }
        Ok(Ok(()))
    }

    /// Returns whether HAProxy has agreed.
    pub async fn delete(&self, address: SocketAddr) -> Result<bool, Fault> {
        let answer = self.socket.ask(&format!("del server {}", self.name(address))).await?;
        Ok(answer.text.contains("Server deleted"))
    }
}
