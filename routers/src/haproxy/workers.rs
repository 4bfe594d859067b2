//! The workers other than the one that answers the runtime socket.
//!
//! A reload leaves the old worker running until its clients have gone. It keeps its servers as they
//! were, takes no more orders, and sends on even new requests that come on a connection it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use rustix::process::Signal;
use usher_client::route::Fault;
use usher_model::time::Time;
use usher_process::procfs::{Identity, Stat};
use usher_telemetry::clock;

use super::backend::{Backend, Sessions, Sight, worker_pids};
use super::config::{Config, UNREAD};
use super::exit::Exit;
use super::socket::{Socket, excerpt};
use super::streams;
use crate::outcome::Outcome;
use crate::status::Status;

pub(super) const DIED: &str = "HAProxy's worker was killed or crashed during the drain";
pub(super) const HARD_STOP: &str =
    "HAProxy's `hard-stop-after` ran out for an old worker that may have had requests";
pub(super) const HIDDEN: &str =
    "without master_socket, some of HAProxy's workers may be out of sight";
const UNWATCHED: &str = "a worker of HAProxy has ended, and nothing shows how";

#[derive(Debug)]
pub(super) struct Workers {
    master: Option<Socket>,
    /// Only workers that `/proc` shows are here.
    known: BTreeMap<Identity, Known>,
    /// Whether `/proc` showed the last current worker.
    are_in_sight: bool,
}

#[derive(Debug)]
struct Known {
    /// The addresses in its backend when it was last seen as the current worker, and a time before that.
    last_current: Option<(BTreeSet<SocketAddr>, Time)>,
    /// It was seen to live on beside a successor, as it does after a reload.
    was_relieved: bool,
    master: Option<Identity>,
    exit: Option<Exit>,
    config: Config,
}

/// The workers besides the current one.
pub(super) struct Others {
    workers: BTreeMap<Identity, Other>,
    /// Whether there can be no more.
    pub is_complete: bool,
    /// A master is starting a worker, perhaps from the server file as it was before a change.
    pub is_reloading: bool,
    /// With no master, nothing shows that a reload is under way.
    pub has_master: bool,
}

enum Other {
    Read(Backend, Sessions),
    /// It gave no proper answer. It may be exiting, and the next question will tell.
    Silent,
    /// It cannot be asked. With the addresses that it has, if those are known.
    Closed(Option<BTreeSet<SocketAddr>>),
}

impl Others {
    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    /// `None` for a worker that gave no answer.
    pub fn sights(&self, address: SocketAddr) -> BTreeMap<Identity, Option<Sight>> {
        let sight = |other: &Other| match other {
            Other::Read(backend, sessions) => Some(backend.sight(address, sessions)),
            Other::Silent => None,
            Other::Closed(has) => {
                let is_hidden = has.as_ref().is_none_or(|has| has.contains(&address));
                Some(Sight { is_hidden, ..Sight::NONE })
            }
        };
        self.workers.iter().map(|(worker, other)| (*worker, sight(other))).collect()
    }
}

/// The worker that answered the runtime socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Current {
    /// In HAProxy's own PID namespace.
    pub pid: u32,
    /// Tells it from every other worker, even after a restart that gave out the same pid.
    pub id: Identity,
    /// `None` if `/proc` does not show it, as from another container.
    pub process: Option<Stat>,
}

impl Current {
    /// `started` is by HAProxy's own account.
    pub fn new(pid: u32, started: u64, is_near: bool) -> Self {
        let process = haproxy_process(pid).filter(|_| is_near);
        let id = process.map_or(Identity { pid, start_time: started }, |process| process.identity);
        Self { pid, id, process }
    }

    pub fn master(self) -> Option<Identity> {
        Some(haproxy_process(self.process?.parent)?.identity)
    }

    /// Where this process finds a file that HAProxy was given by this name.
    pub fn locate(self, file: &str) -> PathBuf {
        let started_as = self.master().or(self.process.map(|process| process.identity));
        // No process has the pid 0, so a relative name then leads nowhere.
        PathBuf::from(format!("/proc/{}/cwd", started_as.map_or(0, |it| it.pid))).join(file)
    }
}

impl Workers {
    pub fn new(master: Option<Socket>) -> Self {
        Self { master, known: BTreeMap::new(), are_in_sight: false }
    }

    pub fn has_master_socket(&self) -> bool {
        self.master.is_some()
    }

    /// Whether this one seems to have ended since it answered, as a worker may do at a reload.
    pub fn has_vanished(&self, current: Current) -> bool {
        self.are_in_sight && current.process.is_none()
    }

    /// `asked` is a time before the worker answered.
    pub fn remember(&mut self, current: Current, backend: &Backend, asked: Time, config: &Config) {
        self.are_in_sight = current.process.is_some();
        if let Some(process) = current.process {
            self.meet(process, config).last_current = Some((backend.addresses(), asked));
        }
    }

    /// Notes a server before it is added: a reload may come before the worker is read again.
    pub fn remember_one(&mut self, current: Current, address: SocketAddr) {
        let known = self.known.get_mut(&current.id);
        if let Some((addresses, _)) = known.and_then(|known| known.last_current.as_mut()) {
            addresses.insert(address);
        }
    }

    pub fn forget_ended(&mut self, is_needed: impl Fn(Identity) -> bool) {
        self.known.retain(|&worker, _| is_needed(worker) || worker.is_alive());
    }

    fn meet(&mut self, worker: Stat, config: &Config) -> &mut Known {
        self.known.entry(worker.identity).or_insert_with(|| Known {
            last_current: None,
            was_relieved: false,
            master: haproxy_process(worker.parent).map(|master| master.identity),
            exit: Exit::watch(worker.identity),
            config: config.clone(),
        })
    }

    /// How the requests have ended that a worker had until just now. `None` while it has exited and
    /// its master is yet to collect the status.
    pub fn fate(&self, worker: Identity) -> Option<Outcome> {
        let Some(known) = self.known.get(&worker) else {
            return Some(Outcome::Doubtful(UNWATCHED));
        };
        let mut fate = match (known.config.hard_stop_after, &known.last_current) {
            (Some(limit), Some((_, at))) if clock::now().time >= *at + limit => {
                Outcome::Cut(HARD_STOP)
            }
            (Some(_), None) => Outcome::Doubtful(UNWATCHED),
            _ => Outcome::doubtful_if(!known.config.is_whole, UNREAD),
        };
        if !worker.is_alive() {
            let master_lives = known.master.map(Identity::is_alive);
            if master_lives == Some(true) && Identity::of(worker.pid).is_ok_and(|it| it == worker) {
                return None;
            }
            fate.add(match (known.exit.as_ref().and_then(Exit::succeeded), master_lives) {
                (Some(true), _) => Outcome::Whole,
                (Some(false), _) | (None, Some(false)) => Outcome::Cut(DIED),
                (None, Some(true)) => Outcome::doubtful_if(known.config.limits_reloads, UNWATCHED),
                (None, None) => Outcome::doubtful_if(!known.was_relieved, UNWATCHED),
            });
        }
        Some(fate)
    }

    /// The pids of all workers, if there is a master socket to ask.
    ///
    /// A master does not answer while it reloads, so this covers a worker that is being started
    /// from an earlier `server_file`.
    pub async fn listed(&self, current: Current) -> Result<Vec<u32>, Fault> {
        let Some(master) = &self.master else { return Ok(Vec::new()) };
        let answer = master.ask("show proc").await?.text;
        let Some(pids) = worker_pids(&answer) else {
            return Err(Fault(format!(
                "{master} lists no workers ({}); master_socket must be the path given to `haproxy -S`",
                excerpt(&answer)
            )));
        };
        if !pids.contains(&current.pid) {
            return Err(Fault(format!(
                "{master} does not list the worker that answers the runtime socket; \
                 unless HAProxy has just reloaded, the two sockets belong to different HAProxies"
            )));
        }
        Ok(pids)
    }

    pub async fn others(
        &mut self,
        current: Current,
        backend: &str,
        config: &Config,
    ) -> Result<Others, Fault> {
        let listed = self.listed(current).await?;
        let mut workers = BTreeMap::new();
        if let Some(master) = self.master.clone() {
            for &pid in listed.iter().filter(|&&pid| pid != current.pid) {
                let process = current.process.and_then(|_| haproxy_process(pid));
                let worker = process.map_or(Identity { pid, start_time: 0 }, |it| it.identity);
                // Before it is asked, as it may end at once afterwards.
                if let Some(process) = process {
                    self.meet(process, config);
                }
                workers.insert(worker, read(&master, pid, backend).await.unwrap_or(Other::Silent));
            }
        }
        // Before the look at its children, so that a worker which it is starting shows in one of them.
        let master = current.master().filter(|_| self.master.is_none());
        let is_reloading = master.is_some_and(|master| Status::of(master.pid).blocks(Signal::USR2));
        let (relatives, is_complete) = match (&self.master, current.process) {
            (Some(_), _) => (Vec::new(), true),
            (None, Some(process)) => relatives(process),
            (None, None) => (Vec::new(), false),
        };
        for relative in relatives {
            self.meet(relative, config);
        }
        // These cannot be asked, so each counts until it exits. With a master socket they are the
        // workers of an earlier master.
        for (worker, known) in &mut self.known {
            if worker.pid != current.pid && !listed.contains(&worker.pid) && worker.is_alive() {
                let addresses = known.last_current.clone().map(|(addresses, _)| addresses);
                workers.insert(*worker, Other::Closed(addresses));
            }
            known.was_relieved |= workers.contains_key(worker);
        }
        let has_master = self.master.is_some() || master.is_some();
        Ok(Others { workers, is_complete, is_reloading, has_master })
    }
}

async fn read(master: &Socket, pid: u32, name: &str) -> Option<Other> {
    let ask = async |command: &str| master.ask(&format!("@!{pid} {command}")).await.ok();
    let state = ask(&format!("show servers state {name}")).await?.text;
    if state.contains(super::NO_BACKEND) {
        return Some(Other::Closed(Some(BTreeSet::new())));
    }
    let backend = Backend::parse(&state)?;
    let mut sessions = Sessions::parse(&ask(Sessions::COMMAND).await?.text, name)?;
    let retried = streams::retried(&backend, &sessions);
    if !retried.is_empty() {
        let line = format!("@!{pid} {}", streams::COMMAND);
        let list = master.ask_keeping(&line, |it| streams::concerns(it, &retried)).await.ok()?;
        sessions = Sessions::parse(&ask(Sessions::COMMAND).await?.text, name)?;
        streams::note(&list.text, name, &mut sessions);
    }
    Some(Other::Read(backend, sessions))
}

/// The other workers that `/proc` shows, and whether that must be all of them.
fn relatives(worker: Stat) -> (Vec<Stat>, bool) {
    let master = haproxy_process(worker.parent);
    let siblings = master.map(|master| master.identity.children()).unwrap_or_default();
    let siblings = siblings.into_iter().filter_map(|one| haproxy_process(one.pid));
    // With no master, a reload is a new process that names only its last predecessors after `-sf`.
    let Ok(line) = fs::read(format!("/proc/{}/cmdline", worker.identity.pid)) else {
        return (siblings.collect(), false);
    };
    let line = String::from_utf8_lossy(&line);
    let named = line.split('\0').skip_while(|word| *word != "-sf").skip(1);
    let named: Vec<u32> = named.map_while(|word| word.parse().ok()).collect();
    let predecessors = named.iter().filter_map(|&pid| haproxy_process(pid));
    (siblings.chain(predecessors).collect(), master.is_some() || named.is_empty())
}

fn haproxy_process(pid: u32) -> Option<Stat> {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Stat::read(pid).ok().filter(|_| name.starts_with("haproxy"))
}
