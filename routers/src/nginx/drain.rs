//! The old workers that a draining address waits for, and how they have ended.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use usher_client::route::{Fault, Traffic};
use usher_model::time::Time;
use usher_process::procfs::Identity;
use usher_telemetry::clock;

use super::log::{Mark, UNREAD};
use super::master::Master;
use crate::outcome::Outcome;

pub(super) const SHUTDOWN_TIMEOUT: &str =
    "nginx's `worker_shutdown_timeout` ran out for an old worker that may have had requests";
pub(super) const STOPPED: &str = "nginx was stopped or restarted during the drain";
const UNTIMED: &str =
    "`worker_shutdown_timeout` may have run out for a worker that an earlier reload told to exit";
const UNSAFE_RELOAD: &str = "nginx may close keep-alive connections when it reloads, or its configuration or error log \
    cannot be read: see the router's log";

/// A worker that has been told to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leaver {
    pub worker: Identity,
    pub limit: Limit,
}

/// When a worker closes the connections that it still has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Limit {
    Never,
    NotBefore(Time),
    Unknown,
}

/// What is stored of it lets a new router come to the same outcome, or a weaker one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Drain {
    master: Identity,
    leavers: Vec<Leaver>,
    logs: Vec<Mark>,
    /// A request may be lost with nothing to show it.
    is_doubtful: bool,
    /// How many of the `leavers`, from the first, have been seen to end.
    #[serde(skip)]
    ended: usize,
    #[serde(skip)]
    outcome: Outcome,
    #[serde(skip)]
    is_over: bool,
}

impl Drain {
    pub fn new(master: Identity, logs: Vec<Mark>) -> Self {
        let (leavers, outcome) = (Vec::new(), Outcome::Whole);
        Self { master, leavers, logs, is_doubtful: false, ended: 0, outcome, is_over: false }
    }

    pub fn wait_for(&mut self, leavers: impl Iterator<Item = Leaver>, is_doubtful: bool) {
        for leaver in leavers {
            if !self.leavers.contains(&leaver) {
                self.leavers.push(leaver);
                self.is_doubtful |= is_doubtful || self.logs.is_empty();
                self.is_over = false;
            }
        }
    }

    /// A worker that is still waited for.
    pub fn awaited(&self) -> Option<Identity> {
        Some(self.leavers.get(self.ended)?.worker)
    }

    /// Notes the workers that have ended. To look late can only make the outcome weaker.
    pub fn look(&mut self) {
        for index in self.ended..self.leavers.len() {
            let Leaver { worker, limit } = self.leavers[index];
            if worker.is_alive() {
                continue;
            }
            self.outcome.add(match limit {
                Limit::NotBefore(at) if clock::now().time >= at => Outcome::Cut(SHUTDOWN_TIMEOUT),
                Limit::Never | Limit::NotBefore(_) => Outcome::Whole,
                Limit::Unknown => Outcome::Doubtful(UNTIMED),
            });
            self.leavers.swap(self.ended, index);
            self.ended += 1;
        }
    }

    pub async fn traffic(&mut self, address: SocketAddr) -> Result<Traffic, Fault> {
        self.look();
        if self.awaited().is_some() {
            return Ok(Traffic::Busy);
        }
        if !self.is_over && !self.leavers.is_empty() {
            let workers: Vec<Identity> = self.leavers.iter().map(|leaver| leaver.worker).collect();
            if !Master::outlives(self.master, &workers).await? {
                self.outcome.add(Outcome::Cut(STOPPED));
            }
            let (logs, pids) = (self.logs.clone(), Vec::from_iter(workers.iter().map(|it| it.pid)));
            let read = move || logs.iter().map(|log| log.findings(address, &pids)).max();
            let findings = tokio::task::spawn_blocking(read).await.ok().flatten();
            self.outcome.add(findings.unwrap_or(Outcome::Doubtful(UNREAD)));
            self.is_over = true;
        }
        Ok(self.outcome().into())
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.max(Outcome::doubtful_if(self.is_doubtful, UNSAFE_RELOAD))
    }
}
