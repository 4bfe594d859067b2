//! HAProxy, driven through its runtime socket.
//!
//! An endpoint is a dynamic server. To withdraw it is to get it into maintenance, and it is deleted
//! once its drain is over. Nothing that is sent to the socket comes from the network but addresses,
//! and those are printed from their parsed form.

mod backend;
mod config;
mod converge;
mod counter;
mod drains;
mod exit;
mod layout;
mod section;
mod server_file;
mod servers;
mod socket;
mod streams;
#[cfg(test)]
mod tests;
mod weights;
mod workers;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use usher_client::route::{Balancer, Counter, Fault, InFlight, Pending, Profile, Targets, Traffic};
use usher_model::spec::balancers::{HAPROXY_BACKEND, HAPROXY_OPTIONS, Haproxy as Settings};
use usher_model::time::Time;
use usher_process::procfs::Identity;
use usher_telemetry::clock;

use self::backend::{
    Backend, Sessions, Sight, named_address, server_name, worker_pid, worker_start,
};
use self::config::{Config, PERSISTS};
use self::counter::Statistics;
use self::drains::Drains;
use self::section::Section;
use self::server_file::ServerFile;
use self::servers::Servers;
use self::socket::{Socket, excerpt};
use self::weights::Weighing;
use self::workers::{Current, HIDDEN, Workers};
use crate::outcome::Outcome;
use crate::repairs::Repairs;

const NO_BACKEND: &str = "Can't find backend";
/// Between tries to delete a server, as each lists all of HAProxy's requests.
const TIDY_PAUSE: Duration = Duration::from_secs(1);
/// How many workers in a row may seem to end just after they answer, before they count as out of sight.
const VANISHINGS: usize = 3;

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
    weighing: Weighing,
    repairs: Repairs,
    next_tidy: Option<Time>,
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
    /// Checks the text that it sends to HAProxy again, as the first release stored more than is safe.
    ///
    /// `marker` is a file of the router's own, which exists while it has changed the servers' weights.
    pub fn new(settings: &Settings, marker: Option<PathBuf>) -> Result<Self, Fault> {
        let Settings { socket, backend, master_socket, server_options, server_file } = settings;
        let options = server_options.as_deref().unwrap_or_default().trim();
        for (rule, text) in [(HAPROXY_BACKEND, backend.as_str()), (HAPROXY_OPTIONS, options)] {
            (rule.check)(text)
                .map_err(|help| Fault(format!("{text:?} cannot be {}: {help}", rule.what)))?;
        }
        // With `disabled`, a reload would start with every server in maintenance.
        let words = options.split_whitespace().filter(|word| *word != "disabled");
        let options: String = words.flat_map(|word| [" ", word]).collect();
        let backend = backend.to_owned();
        Ok(Self {
            server_file: server_file.as_deref().map(|path| ServerFile {
                path: path.into(),
                section: Section { backend: backend.clone(), options: options.clone() },
            }),
            weighing: Weighing::new(&options, marker),
            servers: Servers { socket: Socket::runtime(socket), backend, options },
            workers: Workers::new(master_socket.as_deref().map(Socket::master)),
            config: None,
            lone_worker: None,
            drains: Drains::default(),
            proven: BTreeSet::new(),
            stand_in: None,
            pending: Pending::new(),
            repairs: Repairs::default(),
            next_tidy: None,
            set_up: SetUp::Unchecked,
        })
    }

    /// Reads the backend, and notes what that shows of the worker and of the drains.
    async fn look(&mut self, with_sessions: bool) -> Result<Look, Fault> {
        let mut look = self.read(with_sessions, &BTreeSet::new()).await?;
        let retries =
            |look: &Look, name: &str| Some((look.current.id, look.sessions.retries(name)));
        let mut retried = streams::retried(&look.backend, &look.sessions);
        retried.retain(|name| {
            let drain = named_address(name).and_then(|address| self.drains.get(address));
            drain.is_some_and(|drain| drain.retries_ended != retries(&look, name))
        });
        if !retried.is_empty() {
            look = self.read(true, &retried).await?;
        }
        for (address, drain) in self.drains.iter().filter(|_| with_sessions) {
            let (name, sight) = (server_name(address), look.backend.sight(address, &look.sessions));
            if retried.contains(&name) && !sight.may_reach() {
                drain.retries_ended = retries(&look, &name);
            }
            if sight != Sight::NONE {
                drain.note(look.current.id, sight);
            }
        }
        Ok(look)
    }

    /// The sessions take in the streams of the servers in `closely`.
    async fn read(
        &mut self,
        with_sessions: bool,
        closely: &BTreeSet<String>,
    ) -> Result<Look, Fault> {
        let asked = clock::now().time;
        let mut look = self.ask(with_sessions, closely).await?;
        // Its answer cannot be tied to a process, and its successor's is the one that counts.
        for _ in 0..VANISHINGS {
            if self.workers.has_vanished(look.current) {
                look = self.ask(with_sessions, closely).await?;
            }
        }
        self.workers.forget_ended(|worker| self.drains.involve(worker));
        self.workers.remember(look.current, &look.backend, asked, &look.config);
        Ok(look)
    }

    async fn ask(
        &mut self,
        with_sessions: bool,
        closely: &BTreeSet<String>,
    ) -> Result<Look, Fault> {
        let Servers { socket, backend: name, .. } = &self.servers;
        let mut line = format!(
            "show cli level; show info; show env HAPROXY_CFGFILES; show servers state {name}"
        );
        // In this order, a whole table shows that the list of streams is whole too.
        let more = [(!closely.is_empty(), streams::COMMAND), (with_sessions, Sessions::COMMAND)];
        line.extend(more.into_iter().filter(|it| it.0).flat_map(|(_, command)| ["; ", command]));
        let answer = socket.ask_keeping(&line, |it| streams::concerns(it, closely)).await?;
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
        let mut sessions = match with_sessions {
            true => Sessions::parse(text, name).ok_or_else(unreadable)?,
            false => Sessions::default(),
        };
        streams::note(text, name, &mut sessions);
        let current = Current::new(pid, worker_start(text).unwrap_or_default(), answer.is_near);
        let config = self.config_of(current, text);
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

    /// Deletes our servers that are of no more use. Returns whether all are gone.
    ///
    /// HAProxy refuses while one has an idle connection; that is harmless, and a later call tries again.
    /// But it may agree while a request still points at one, and then crash.
    async fn tidy(&mut self, targets: &Targets) -> Result<bool, Fault> {
        let spent = |Look { backend, sessions, .. }: &Look| -> BTreeSet<String> {
            let left = backend.ours().into_iter().filter(|(at, _)| !targets.has(at));
            let left = left.filter(|(_, it)| it.is_withdrawn() && sessions.is_unused(&it.name));
            left.map(|(_, server)| server.name.clone()).collect()
        };
        let look = self.look(true).await?;
        let mut left = look.backend.ours().keys().filter(|at| !targets.has(at)).count();
        let suspects = spent(&look);
        if !suspects.is_empty() {
            let unused = spent(&self.read(true, &suspects).await?);
            for address in unused.intersection(&suspects).filter_map(|name| named_address(name)) {
                left -= usize::from(self.servers.delete(address).await?);
            }
            self.next_tidy = (left > 0).then(|| clock::now().time + TIDY_PAUSE);
        }
        Ok(left == 0)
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
            tracing::warn!("{HIDDEN}: drains will end as `assumed`");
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

    fn follows_weights(&self) -> bool {
        true
    }

    fn counter(&self) -> Option<Box<dyn Counter>> {
        let Servers { socket, backend, .. } = &self.servers;
        Some(Box::new(Statistics::new(socket.clone(), backend.clone())))
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        self.weighing.follow(targets);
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
        let is_due = self.next_tidy.is_none_or(|time| clock::now().time >= time);
        if is_due && backend.ours().keys().any(|address| !targets.has(address)) {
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
            } else {
                drain.outcome.add(Outcome::doubtful_if(config.persists, PERSISTS));
                drain.outcome.add(Outcome::doubtful_if(!sees_all, HIDDEN));
                drain.outcome.into()
            };
            in_flight.insert(address, traffic);
        }
        self.lone_worker = others.is_empty().then_some(current.id);
        Ok(in_flight)
    }

    fn doubt(&self) -> String {
        self.drains.doubts()
    }

    async fn release(&mut self) -> Result<(), Fault> {
        let nothing = Targets::default();
        self.apply(&nothing).await?;
        if !self.tidy(&nothing).await? {
            tracing::warn!(
                "some servers still have connections, and stay in maintenance until HAProxy reloads"
            );
        }
        Ok(())
    }
}
