//! HAProxy, driven through its runtime socket.
//!
//! An endpoint is a dynamic server. To withdraw it is to get it into maintenance, and it is deleted
//! once its drain is over. Nothing that is sent to the socket comes from the network but addresses,
//! and those are printed from their parsed form.

mod backend;
mod config;
mod drains;
mod exit;
mod layout;
mod section;
mod server_file;
mod servers;
mod socket;
#[cfg(test)]
mod tests;
mod workers;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use usher_client::route::{Balancer, Fault, InFlight, Pending, Profile, Targets, Traffic};
use usher_process::procfs::Identity;
use usher_telemetry::clock;

use self::backend::{Backend, Sessions, Sight, named_address, worker_pid, worker_start};
use self::config::Config;
use self::drains::Drains;
use self::section::Section;
use self::server_file::ServerFile;
use self::servers::Servers;
use self::socket::{Socket, excerpt};
use self::workers::{Current, Workers};
use crate::outcome::Outcome;
use crate::repairs::Repairs;

const NO_BACKEND: &str = "Can't find backend";

/// Bounds the looks of one apply. A change takes up to three, and a reload may undo it.
const ROUNDS: usize = 8;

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
    servers: Servers,
    server_file: Option<ServerFile>,
    workers: Workers,
    /// As it was when this worker was first seen.
    config: Option<(Identity, Config)>,
    /// The current worker, once it has been seen to have no other beside it.
    lone_worker: Option<Identity>,
    drains: Drains,
    /// The serving addresses that have passed HAProxy's checks. A reload starts those afresh, but
    /// holds no request back meanwhile.
    proven: BTreeSet<SocketAddr>,
    /// A draining address that stays in service, because no other gets requests yet.
    stand_in: Option<SocketAddr>,
    pending: Pending,
    repairs: Repairs,
    set_up: SetUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SetUp {
    Unchecked,
    /// HAProxy takes no server with our options, and might not start with them in the server file.
    Refused,
    Checked,
}

/// One look at the current worker.
struct Look {
    current: Current,
    backend: Backend,
    /// Empty unless they were asked for.
    sessions: Sessions,
    config: Config,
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
        // With `disabled`, a reload would start with every server in maintenance.
        let words = options.split_whitespace().filter(|word| *word != "disabled");
        let options: String = words.flat_map(|word| [" ", word]).collect();
        let backend = backend.to_owned();
        Ok(Self {
            server_file: server_file.map(|path| ServerFile {
                path: path.into(),
                section: Section { backend: backend.clone(), options: options.clone() },
            }),
            servers: Servers { socket: Socket::runtime(socket), backend, options },
            workers: Workers::new(master_socket.map(Socket::master)),
            config: None,
            lone_worker: None,
            drains: Drains::default(),
            proven: BTreeSet::new(),
            stand_in: None,
            pending: Pending::new(),
            repairs: Repairs::default(),
            set_up: SetUp::Unchecked,
        })
    }

    /// Reads the backend, and notes what that shows of the worker and of the drains.
    async fn look(&mut self, with_sessions: bool) -> Result<Look, Fault> {
        let Servers { socket, backend: name, .. } = &self.servers;
        let more = if with_sessions { format!("; {}", Sessions::COMMAND) } else { String::new() };
        let asked = clock::now().time;
        let answer = socket
            .ask(&format!(
                "show cli level; show info; show env HAPROXY_CFGFILES; show servers state {name}{more}"
            ))
            .await?;
        let text = answer.text.trim_start();
        let unreadable = || {
            Fault(format!(
                "cannot make sense of the answer from {socket} ({}); is it a `stats socket` of HAProxy 2.6 or later?",
                excerpt(text)
            ))
        };
        let pid = worker_pid(text).ok_or_else(unreadable)?;
        if !text.starts_with("admin\n") {
            return Err(Fault(format!(
                "HAProxy's socket {socket} has level {}: add `level admin` to its `stats socket` line",
                excerpt(text)
            )));
        }
        if text.lines().any(|line| line.starts_with(NO_BACKEND)) {
            return Err(Fault(format!(
                "the HAProxy at {socket} has no backend {name}: add `backend {name}` to its configuration, \
                 or correct the router's `backend`"
            )));
        }
        let backend = Backend::parse(text).ok_or_else(unreadable)?;
        let sessions = match with_sessions {
            true => Sessions::parse(text, name).ok_or_else(unreadable)?,
            false => Sessions::default(),
        };
        let current = Current::new(pid, worker_start(text).unwrap_or_default(), answer.is_near);
        let config = self.config_of(current, text);
        self.workers.forget_ended(|worker| self.drains.involve(worker));
        self.workers.remember(current, &backend, asked, &config);
        for (address, drain) in self.drains.iter().filter(|_| with_sessions) {
            match backend.sight(address, &sessions) {
                Sight::NONE => {}
                sight => drain.note(current.id, sight),
            }
        }
        Ok(Look { current, backend, sessions, config })
    }

    fn config_of(&mut self, current: Current, answer: &str) -> Config {
        if let Some((_, config)) = self.config.as_ref().filter(|(of, _)| *of == current.id) {
            return config.clone();
        }
        let files = answer.lines().find_map(|line| line.strip_prefix("HAPROXY_CFGFILES="));
        let files = files.into_iter().flat_map(|files| files.split(';'));
        let files: Vec<_> = files.map(|file| current.locate(file)).collect();
        let own = self.server_file.as_ref().map(|file| &*file.path);
        let config = Config::read(&files, own, &self.servers.backend, &self.servers.options);
        if self.config.as_ref().is_none_or(|(_, last)| *last != config) {
            config.warn();
        }
        self.config = Some((current.id, config.clone()));
        config
    }

    /// Brings the current worker and the server file into line.
    async fn converge(&mut self, targets: &Targets) -> Result<Backend, Fault> {
        let mut refused = Pending::new();
        for round in 0..ROUNDS {
            let is_steady =
                targets.draining.is_empty() && self.proven.iter().eq(targets.serving.keys());
            let look = self.look(!is_steady).await?;
            if self.put_in(targets, &look, &mut refused).await? {
                continue;
            }
            self.judge(targets, &look, &refused);
            // First, so that no later reload brings a withdrawn server back. If it fails, requests
            // still go to the right place, but nothing is confirmed.
            let saved = self.save(targets).await;
            let ours = look.backend.ours().into_keys();
            let leaving =
                ours.filter(|at| !targets.serving.contains_key(at) && Some(*at) != self.stand_in);
            if !self.take_out(&leaving.collect(), &look).await? {
                self.repairs.applied(targets, round > 0 && is_steady);
                return saved.map(|()| look.backend);
            }
        }
        Err(Fault(format!(
            "the servers of backend {} keep changing back; is another router driving it?",
            self.servers.backend
        )))
    }

    /// Adds and enables the serving addresses. Returns whether that took any order.
    async fn put_in(
        &mut self,
        targets: &Targets,
        look: &Look,
        refused: &mut Pending,
    ) -> Result<bool, Fault> {
        let (ours, mut changed) = (look.backend.ours(), false);
        for &address in targets.serving.keys() {
            match ours.get(&address) {
                Some(server) => changed |= self.servers.enable(address, server).await?,
                None if refused.contains_key(&address) => {}
                None => {
                    self.workers.remember_one(look.current, address);
                    refused
                        .extend(self.servers.add(address).await?.err().map(|why| (address, why)));
                    changed = true;
                }
            }
        }
        Ok(changed)
    }

    /// Finds the serving addresses that get no requests, and a stand-in if that is all of them.
    fn judge(&mut self, targets: &Targets, look: &Look, refused: &Pending) {
        let ours = look.backend.ours();
        let why_not = |address: &SocketAddr| {
            let Some(server) = ours.get(address) else { return refused.get(address).cloned() };
            let results = look.sessions.results(&server.name);
            let is_new = !self.proven.contains(address) && results.contains(&"INI");
            let why = server.obstacle().or(is_new.then_some("its first check has not ended"))?;
            let results = match &*results {
                [] => String::new(),
                results => format!(" ({})", results.join(", ")),
            };
            Some(format!("HAProxy holds {} back: {why}{results}", self.servers.name(*address)))
        };
        let serving = targets.serving.keys();
        self.pending = serving.clone().filter_map(|at| Some((*at, why_not(at)?))).collect();
        self.proven = serving.filter(|at| !self.pending.contains_key(at)).copied().collect();
        let works = |at: &SocketAddr| ours.get(at).is_some_and(|it| it.obstacle().is_none());
        let is_needed = self.proven.is_empty() && !self.pending.is_empty();
        self.stand_in = targets.draining.keys().copied().find(works).filter(|_| is_needed);
        let why = "it is the last server that HAProxy sends requests to";
        self.pending.extend(self.stand_in.map(|address| (address, why.to_owned())));
    }

    /// Takes each of these servers a step towards maintenance. Returns whether that took any order.
    async fn take_out(
        &mut self,
        addresses: &BTreeSet<SocketAddr>,
        look: &Look,
    ) -> Result<bool, Fault> {
        let mut changed = false;
        for (address, server) in
            look.backend.ours().into_iter().filter(|(at, _)| addresses.contains(at))
        {
            let state = match (self.drains.get(address), look.sessions.counts(&server.name)) {
                _ if server.is_withdrawn() => None,
                (Some(drain), Some(counts)) => {
                    let closes =
                        drain.closes(look.current.id, !server.is_ready(), counts, &look.config);
                    if closes { Some("maint") } else { server.is_ready().then_some("drain") }
                }
                // Its instance has failed or gone.
                _ => Some("maint"),
            };
            changed |= self.servers.withdraw(address, server, state).await?;
        }
        Ok(changed)
    }

    async fn save(&self, targets: &Targets) -> Result<(), Fault> {
        let stand_in = self.stand_in.filter(|address| targets.draining.contains_key(address));
        match self.server_file.as_ref().filter(|_| self.set_up != SetUp::Refused) {
            Some(file) => {
                file.keep(targets.serving.keys().copied().chain(stand_in).collect()).await
            }
            None => Ok(()),
        }
    }

    /// Deletes our servers that are of no more use. HAProxy refuses while one has a connection, even
    /// an idle one; that is harmless, and a later call tries again. Returns whether all are gone.
    async fn tidy(&mut self, targets: &Targets) -> Result<bool, Fault> {
        let Look { backend, sessions, .. } = self.look(true).await?;
        let mut all_gone = true;
        for (address, server) in backend.ours().into_iter().filter(|(at, _)| !targets.has(at)) {
            all_gone &= sessions.is_idle(&server.name) && self.servers.delete(address).await?;
        }
        Ok(all_gone)
    }

    /// Finds now what would otherwise show only at the first endpoint or the first drain.
    async fn check_set_up(&mut self) -> Result<(), Fault> {
        if self.set_up == SetUp::Checked {
            return Ok(());
        }
        let current = self.look(false).await?.current;
        let tried = self.servers.try_options().await?;
        self.set_up = if tried.is_ok() { SetUp::Unchecked } else { SetUp::Refused };
        tried.map_err(Fault)?;
        self.workers.listed(current).await?;
        let is_hidden =
            current.process.is_none() || (current.master().is_none() && self.server_file.is_some());
        if is_hidden && !self.workers.has_master_socket() {
            tracing::warn!(
                "without master_socket, some of HAProxy's workers may be out of sight: drains will end as `assumed`"
            );
        }
        self.set_up = SetUp::Checked;
        Ok(())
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
        self.drains.follow(targets.draining.keys().copied().collect());
        // Routes follow the endpoints even where the set-up is faulty.
        let checked = self.check_set_up().await;
        let backend = match self.converge(targets).await {
            Ok(backend) => backend,
            Err(fault) => {
                // An HAProxy that is down is to start with the right servers.
                let _ = self.save(targets).await;
                return checked.and(Err(fault));
            }
        };
        if backend.ours().keys().any(|address| !targets.has(address)) {
            self.tidy(targets).await?;
        }
        checked
    }

    fn pending(&self) -> Pending {
        self.pending.clone()
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let mut look = self.look(true).await?;
        if self.take_out(addresses, &look).await? {
            look = self.look(true).await?;
        }
        let Look { current, backend, sessions, config } = look;
        let foreign = backend
            .servers
            .iter()
            .filter(|one| named_address(&one.name).is_none() && !one.is_withdrawn());
        for server in foreign {
            if let Some(address) = server.address.filter(|address| addresses.contains(address)) {
                return Err(Fault(format!(
                    "HAProxy's server {}/{} still sends requests to {address}, and usher did not add it: \
                     take it out of the configuration",
                    self.servers.backend, server.name
                )));
            }
        }
        let is_busy = |address| backend.sight(address, &sessions).may_reach();
        // The usual answer while a drain waits, and it needs no look at other workers or at `/proc`.
        if self.lone_worker == Some(current.id) && addresses.iter().copied().all(is_busy) {
            return Ok(addresses.iter().map(|&address| (address, Traffic::Busy)).collect());
        }
        let others = self.workers.others(current, &self.servers.backend, &config).await?;
        let has_file = self.server_file.is_some();
        let sees_all = others.is_complete && (others.has_master || !has_file);
        let mut in_flight = InFlight::new();
        for (address, drain) in self.drains.iter().filter(|(at, _)| addresses.contains(at)) {
            let fate = |worker| self.workers.fate(worker);
            let elsewhere = drain.note_others(current.id, &others.sights(address), fate);
            let traffic = if elsewhere || is_busy(address) || (others.is_reloading && has_file) {
                Traffic::Busy
            } else if config.persists || !sees_all {
                drain.outcome.max(Outcome::Doubtful).into()
            } else {
                drain.outcome.into()
            };
            in_flight.insert(address, traffic);
        }
        self.lone_worker = others.is_empty().then_some(current.id);
        Ok(in_flight)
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
