//! The workers other than the one that answers the runtime socket.
//!
//! A reload leaves the old worker running until its clients have gone. It keeps its servers as they
//! were, takes no more orders, and sends on even new requests that come on a connection it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;

use usher_client::route::Fault;
use usher_process::procfs::{Identity, Stat};

use super::backend::{Backend, Sessions, worker_pids};
use super::socket::{Socket, excerpt};

#[derive(Debug)]
pub(super) struct Workers {
    master: Option<Socket>,
    /// The addresses in each worker's backend when it was last the current one. Only workers that
    /// `/proc` shows are here.
    known: BTreeMap<Identity, BTreeSet<SocketAddr>>,
}

/// What the other workers may be doing.
pub(super) struct Others {
    /// The addresses that one of them may reach.
    pub busy: BTreeSet<SocketAddr>,
    /// Whether there can be no worker besides those considered.
    pub is_complete: bool,
}

/// The worker that answered the runtime socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Current {
    /// In HAProxy's own PID namespace.
    pub pid: u32,
    /// `None` if `/proc` does not show it, as from another container.
    pub process: Option<Stat>,
}

impl Current {
    pub fn new(pid: u32, is_near: bool) -> Self {
        Self { pid, process: haproxy_process(pid).filter(|_| is_near) }
    }
}

impl Workers {
    pub fn new(master: Option<Socket>) -> Self {
        Self { master, known: BTreeMap::new() }
    }

    pub fn has_master(&self) -> bool {
        self.master.is_some()
    }

    pub fn remember(&mut self, current: Current, backend: &Backend) {
        self.known.retain(|worker, _| worker.is_alive());
        self.known.extend(current.process.map(|process| (process.identity, backend.addresses())));
    }

    /// Notes a server before it is added: a reload may come before the worker is read again.
    pub fn remember_one(&mut self, current: Current, address: SocketAddr) {
        if let Some(process) = current.process {
            self.known.entry(process.identity).or_default().insert(address);
        }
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
        &self,
        current: Current,
        backend: &str,
        addresses: &BTreeSet<SocketAddr>,
    ) -> Result<Others, Fault> {
        let listed = self.listed(current).await?;
        let mut busy = BTreeSet::new();
        if let Some(master) = &self.master {
            for &pid in listed.iter().filter(|&&pid| pid != current.pid) {
                busy.extend(reachable_from(master, pid, backend, addresses).await);
            }
        }
        let (relatives, is_complete) = match (&self.master, current.process) {
            (Some(_), _) => (Vec::new(), true),
            (None, Some(process)) => relatives(process),
            (None, None) => (Vec::new(), false),
        };
        // These cannot be asked, so each counts until it exits. With a master socket they are the
        // workers of an earlier master.
        let unlisted = relatives.iter().chain(self.known.keys());
        let unlisted = unlisted.filter(|one| one.pid != current.pid && !listed.contains(&one.pid));
        for worker in unlisted.filter(|worker| worker.is_alive()) {
            busy.extend(self.known.get(worker).unwrap_or(addresses));
        }
        Ok(Others { busy, is_complete })
    }
}

/// All of `addresses` if the worker gives no proper answer: it may be exiting, and the next question
/// will tell.
async fn reachable_from(
    master: &Socket,
    pid: u32,
    name: &str,
    addresses: &BTreeSet<SocketAddr>,
) -> BTreeSet<SocketAddr> {
    let read = async {
        let ask = async |command: &str| master.ask(&format!("@!{pid} {command}")).await.ok();
        let state = ask(&format!("show servers state {name}")).await?.text;
        if state.starts_with(super::NO_BACKEND) {
            return Some(BTreeSet::new());
        }
        let backend = Backend::parse(&state)?;
        let sessions = Sessions::parse(&ask(Sessions::COMMAND).await?.text, name)?;
        Some(addresses.iter().copied().filter(|&at| backend.may_reach(at, &sessions)).collect())
    };
    read.await.unwrap_or_else(|| addresses.clone())
}

/// The other workers that `/proc` shows, and whether that must be all of them.
fn relatives(worker: Stat) -> (Vec<Identity>, bool) {
    let master = haproxy_process(worker.parent);
    let siblings = master.map(|master| master.identity.children()).unwrap_or_default();
    let siblings = siblings.into_iter().filter(|one| haproxy_process(one.pid).is_some());
    // With no master, a reload is a new process that names only its last predecessors after `-sf`.
    let Ok(line) = fs::read(format!("/proc/{}/cmdline", worker.identity.pid)) else {
        return (siblings.collect(), false);
    };
    let line = String::from_utf8_lossy(&line);
    let named = line.split('\0').skip_while(|word| *word != "-sf").skip(1);
    let named: Vec<u32> = named.map_while(|word| word.parse().ok()).collect();
    let predecessors = named.iter().filter_map(|&pid| Some(haproxy_process(pid)?.identity));
    (siblings.chain(predecessors).collect(), master.is_some() || named.is_empty())
}

fn haproxy_process(pid: u32) -> Option<Stat> {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Stat::read(pid).ok().filter(|_| name.starts_with("haproxy"))
}
