//! HAProxy, driven through its runtime socket.
//!
//! An endpoint is a dynamic server. To withdraw it is to put it in maintenance, and it is deleted
//! once its drain is over. Nothing that is sent to the socket comes from the network but addresses,
//! and those are printed from their parsed form.

mod backend;
mod section;
mod server_file;
mod socket;
#[cfg(test)]
mod tests;
mod workers;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets, Traffic};

use self::backend::{Backend, Sessions, named_address, server_name, worker_pid};
use self::section::Section;
use self::server_file::ServerFile;
use self::socket::{Socket, excerpt};
use self::workers::{Current, Workers};
use crate::repairs::Repairs;

const NO_BACKEND: &str = "Can't find backend";

/// How often a change is made again because a reload has undone it.
const ROUNDS: usize = 3;

/// Stands in for an endpoint in the check of the set-up. It never leaves maintenance.
const PLACEHOLDER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

/// The keys of a `haproxy` router.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub socket: &'a str,
    pub backend: &'a str,
    pub master_socket: Option<&'a str>,
    pub server_options: Option<&'a str>,
    pub server_file: Option<&'a str>,
}

#[derive(Debug)]
pub struct Haproxy {
    socket: Socket,
    backend: String,
    /// Empty, or with a leading space.
    options: String,
    server_file: Option<ServerFile>,
    workers: Workers,
    repairs: Repairs,
    set_up_is_checked: bool,
}

impl Haproxy {
    /// Refuses text that HAProxy would read as more than a name or a server's options.
    pub fn new(settings: Settings<'_>) -> Result<Self, Fault> {
        let Settings { socket, backend, master_socket, server_options, server_file } = settings;
        if backend.is_empty()
            || !backend.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        {
            return Err(Fault(format!(
                "{backend:?} cannot be the name of an HAProxy backend: use letters, digits and - _ . :"
            )));
        }
        let options = server_options.unwrap_or_default().trim();
        if let Some(c) = options.chars().find(|&c| c.is_control() || ";\\#<\"'".contains(c)) {
            return Err(Fault(format!(
                "server_options has {c:?} in it: write plain words, as in `check inter 2s maxconn 100`"
            )));
        }
        let options: String = options.split_whitespace().flat_map(|word| [" ", word]).collect();
        let backend = backend.to_owned();
        Ok(Self {
            socket: Socket::runtime(socket),
            server_file: server_file.map(|path| ServerFile {
                path: path.into(),
                section: Section { backend: backend.clone(), options: options.clone() },
            }),
            backend,
            options,
            workers: Workers::new(master_socket.map(Socket::master)),
            repairs: Repairs::default(),
            set_up_is_checked: false,
        })
    }

    /// Reads the backend, with `more` appended to the line. Returns the whole answer too.
    async fn read(&mut self, more: &str) -> Result<(Current, Backend, String), Fault> {
        let (socket, name) = (&self.socket, &self.backend);
        let answer = socket
            .ask(&format!("show cli level; show info; show servers state {name}{more}"))
            .await?;
        let Some(pid) = worker_pid(&answer.text) else { return Err(self.unreadable(&answer.text)) };
        if !answer.text.starts_with("admin\n") {
            return Err(Fault(format!(
                "HAProxy's socket {socket} has level {}: add `level admin` to its `stats socket` line",
                excerpt(&answer.text)
            )));
        }
        if answer.text.lines().any(|line| line.starts_with(NO_BACKEND)) {
            return Err(Fault(format!(
                "the HAProxy at {socket} has no backend {name}: add `backend {name}` to its configuration, \
                 or correct the router's `backend`"
            )));
        }
        let backend = Backend::parse(&answer.text).ok_or_else(|| self.unreadable(&answer.text))?;
        let current = Current::new(pid, answer.is_near);
        self.workers.remember(current, &backend);
        Ok((current, backend, answer.text))
    }

    async fn read_with_sessions(&mut self) -> Result<(Current, Backend, Sessions), Fault> {
        let (current, backend, answer) = self.read(&format!("; {}", Sessions::COMMAND)).await?;
        let sessions =
            Sessions::parse(&answer, &self.backend).ok_or_else(|| self.unreadable(&answer))?;
        Ok((current, backend, sessions))
    }

    fn unreadable(&self, answer: &str) -> Fault {
        let (socket, answer) = (&self.socket, excerpt(answer));
        Fault(format!(
            "cannot make sense of the answer from {socket} ({answer}); is it a `stats socket` of HAProxy 2.6 or later?"
        ))
    }

    /// Brings the current worker into line, and returns its backend as it was then seen to be.
    async fn converge(&mut self, targets: &Targets) -> Result<(Current, Backend), Fault> {
        for round in 0..=ROUNDS {
            let (current, backend, _) = self.read("").await?;
            let ours = backend.ours();
            let mut changed = false;
            for &address in targets.serving.keys() {
                match ours.get(&address) {
                    Some(server) if server.address != Some(address) => {
                        let (server, ip, port) =
                            (self.server(address), address.ip(), address.port());
                        // Its answer is prose, whether it works or not. The next round tells.
                        self.socket
                            .ask(&format!("set server {server} addr {ip} port {port}"))
                            .await?;
                    }
                    Some(server) if server.is_ready() => continue,
                    Some(_) => {}
                    None => {
                        self.workers.remember_one(current, address);
                        self.add(address).await?;
                    }
                }
                self.enable(address).await?;
                changed = true;
            }
            for (address, server) in &ours {
                if !targets.serving.contains_key(address) && !server.is_withdrawn() {
                    self.socket
                        .order(&format!("set server {} state maint", self.server(*address)), "")
                        .await?;
                    tracing::info!(%address, "withdrew a server");
                    changed = true;
                }
            }
            if !changed {
                self.repairs.applied(targets, round > 0);
                return Ok((current, backend));
            }
        }
        Err(Fault(format!(
            "the servers of backend {} keep changing back; is another router driving it?",
            self.backend
        )))
    }

    async fn add(&self, address: SocketAddr) -> Result<(), Fault> {
        let command = format!("add server {} {address}{}", self.server(address), self.options);
        let answer = self.socket.ask(&command).await?.text;
        if answer.contains("New server registered") {
            return Ok(());
        }
        let advice = if answer.contains("dynamic load balancing") {
            "use `balance roundrobin`, `leastconn` or `random`, or `hash-type consistent`"
        } else {
            "check server_options against what `add server` takes"
        };
        let (backend, answer) = (&self.backend, excerpt(&answer).trim_end_matches('.'));
        Err(Fault(format!("HAProxy adds no server to backend {backend}: {answer}; {advice}")))
    }

    async fn enable(&self, address: SocketAddr) -> Result<(), Fault> {
        let server = self.server(address);
        // A dynamic server's checks are configured by its options, but start switched off.
        for (option, check) in [("check", "health"), ("agent-check", "agent")] {
            if self.options.split(' ').any(|word| word == option) {
                self.socket.ask(&format!("enable {check} {server}")).await?;
            }
        }
        self.socket.order(&format!("set server {server} state ready"), "").await?;
        tracing::info!(%address, "enabled a server");
        Ok(())
    }

    /// Deletes our servers that are of no more use. HAProxy refuses while one has a connection, even
    /// an idle one; that is harmless, and a later call tries again. Returns whether all are gone.
    async fn tidy(&mut self, targets: &Targets) -> Result<bool, Fault> {
        let (_, backend, sessions) = self.read_with_sessions().await?;
        let mut all_gone = true;
        for (address, server) in backend.ours().into_iter().filter(|(at, _)| !targets.has(at)) {
            let delete = format!("del server {}", self.server(address));
            all_gone &= sessions.is_idle(&server.name)
                && self.socket.order(&delete, "Server deleted.").await.is_ok();
        }
        Ok(all_gone)
    }

    /// Finds now what would otherwise show only at the first endpoint or the first drain.
    async fn check_set_up(&mut self, current: Current, backend: &Backend) -> Result<(), Fault> {
        self.workers.listed(current).await?;
        if backend.ours().is_empty() {
            self.add(PLACEHOLDER).await?;
            self.tidy(&Targets::default()).await?;
        }
        if !self.workers.has_master() && (current.process.is_none() || self.server_file.is_some()) {
            tracing::warn!(
                "without master_socket, some of HAProxy's workers may be out of sight: drains will end as `assumed`"
            );
        }
        self.set_up_is_checked = true;
        Ok(())
    }

    fn server(&self, address: SocketAddr) -> String {
        format!("{}/{}", self.backend, server_name(address))
    }
}

#[async_trait]
impl Balancer for Haproxy {
    fn profile(&self) -> Profile {
        Profile {
            kind: "haproxy",
            blind: false,
            // Often, because a reload without a server file empties the backend until the next check.
            drift_check: Some(Duration::from_millis(250)),
            // HAProxy 2.6 cannot tell when a server falls idle, and each drain waits half of this.
            poll: Some(Duration::from_millis(20)),
        }
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        // First, so that no later reload brings a withdrawn server back. If it fails, requests still
        // go to the right place, but nothing is confirmed.
        let saved = match &self.server_file {
            Some(file) => file.keep(targets.serving.keys().copied().collect()).await,
            None => Ok(()),
        };
        let (current, backend) = self.converge(targets).await?;
        if !self.set_up_is_checked {
            self.check_set_up(current, &backend).await?;
        }
        if backend.ours().keys().any(|address| !targets.has(address)) {
            self.tidy(targets).await?;
        }
        saved
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let (current, backend, sessions) = self.read_with_sessions().await?;
        let foreign = backend
            .servers
            .iter()
            .filter(|one| named_address(&one.name).is_none() && !one.is_withdrawn());
        for server in foreign {
            if let Some(address) = server.address.filter(|address| addresses.contains(address)) {
                return Err(Fault(format!(
                    "HAProxy's server {}/{} still sends requests to {address}, and usher did not add it: \
                     take it out of the configuration",
                    self.backend, server.name
                )));
            }
        }
        // The usual answer while a drain waits, and it needs no look at other workers or at `/proc`.
        if addresses.iter().all(|&address| backend.may_reach(address, &sessions)) {
            return Ok(addresses.iter().map(|&address| (address, Traffic::Busy)).collect());
        }
        let others = self.workers.others(current, &self.backend, addresses).await?;
        // Only the master can tell that no reload is under way, with the file as it was before.
        let sees_all =
            others.is_complete && (self.workers.has_master() || self.server_file.is_none());
        let traffic = |address: SocketAddr| {
            if backend.may_reach(address, &sessions) || others.busy.contains(&address) {
                Traffic::Busy
            } else if sees_all {
                Traffic::Idle
            } else {
                Traffic::Unknown
            }
        };
        Ok(addresses.iter().map(|&address| (address, traffic(address))).collect())
    }

    async fn release(&mut self) -> Result<(), Fault> {
        let nothing = Targets::default();
        self.apply(&nothing).await?;
        if !self.tidy(&nothing).await? {
            tracing::warn!(
                "some servers still have idle connections, and stay in maintenance until HAProxy reloads"
            );
        }
        Ok(())
    }
}
