//! nginx, driven by a file of `server` lines and a reload.
//!
//! A worker keeps the routes that it started with, and one that is shutting down still sends
//! requests on. So an address has drained only when every worker from before its withdrawal has
//! exited.

mod drain;
mod dump;
mod inquiry;
mod log;
mod master;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::BTreeSet;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets};
use usher_model::spec::balancers::Nginx as Settings;
use usher_process::procfs::Identity;

use self::drain::{Drain, Leaver, Limit};
use self::dump::Config;
use self::master::Master;
use self::upstream::{History, Loaded, Opens, Stamp, UpstreamFile};
use crate::outcome;
use crate::repairs::Repairs;

/// The least time between reloads. All changes that come meanwhile share the next one.
const RELOAD_GAP: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Nginx {
    file: UpstreamFile,
    pid_file: PathBuf,
    /// Of the file at the last reload, unless one has failed since.
    loaded: Option<Stamp>,
    history: History,
    next_reload: Instant,
    /// Set when nginx has reloaded without the file. Reloads cost its clients their connections, so
    /// there is no other until someone opens the file.
    unread: Option<Opens>,
    /// Why drains will end as `assumed`, as last logged.
    doubt: Option<String>,
    repairs: Repairs,
}

impl Nginx {
    pub fn new(Settings { upstream_file, pid_file, server_options }: &Settings) -> Self {
        let (file, pid_file) =
            (UpstreamFile::new(upstream_file, server_options), PathBuf::from(pid_file));
        let loaded = file.recall().filter(|loaded| loaded.pid_file == pid_file);
        Self {
            file,
            pid_file,
            loaded: loaded.as_ref().map(|loaded| loaded.stamp),
            history: loaded.map(Loaded::into_history).unwrap_or_default(),
            next_reload: Instant::now(),
            unread: None,
            doubt: None,
            repairs: Repairs::default(),
        }
    }

    fn not_included(&self) -> Fault {
        Fault(format!(
            "nginx reloaded without reading {0}: put `include {0};` inside the service's `upstream` block, and reload it",
            self.file
        ))
    }

    /// `exposed` are the draining addresses that the present workers may have.
    async fn reload(
        &mut self,
        master: Master,
        stamp: Stamp,
        exposed: &[SocketAddr],
    ) -> Result<(), Fault> {
        sleep_until(self.next_reload).await;
        let config = master.config(&self.file.path).await;
        let logs = marks(master, config.as_ref().ok());
        // A reload that someone else began may have read the file as it was.
        master.finish_reloading().await?;
        let (old_workers, opens) = (master.workers(), self.file.watch());
        let accepting: BTreeSet<_> =
            old_workers.iter().copied().filter(|&it| master::accepts(it)).collect();
        let reloaded = master.reload(&old_workers).await;
        self.next_reload = Instant::now() + RELOAD_GAP;
        let told = reloaded?;
        if opens.as_ref().is_some_and(Opens::is_empty) {
            self.unread = opens;
            return Err(self.not_included());
        }
        tracing::info!("reloaded nginx");
        self.warn(&config, &logs);

        // The old workers have the configuration of our last reload, or of someone else's since.
        let config = config.ok();
        let configs = || config.iter().chain(&self.history.config);
        let timeout = configs().filter_map(|config| config.shutdown_timeout).min();
        let is_doubtful = config.is_none() || configs().any(|config| config.closes_idle);
        let leaver = |&worker: &Identity| {
            let limit = match timeout {
                None => Limit::Never,
                Some(timeout) if accepting.contains(&worker) => Limit::NotBefore(told + timeout),
                Some(_) => Limit::Unknown,
            };
            let known = self.history.leavers.iter().find(|leaver| leaver.worker == worker);
            known.copied().unwrap_or(Leaver { worker, limit })
        };
        let leavers: Vec<Leaver> = old_workers.iter().map(leaver).collect();
        for &address in exposed {
            let drain = self.history.drains.entry(address);
            let drain = drain.or_insert_with(|| Drain::new(master.identity(), logs.clone()));
            drain.wait_for(leavers.iter().copied(), is_doubtful);
            drain.look();
        }
        (self.history.config, self.history.leavers, self.loaded) = (config, leavers, Some(stamp));
        let loaded = Loaded::new(stamp, &self.pid_file, old_workers, self.history.clone());
        self.file.record_loaded(&loaded).await;
        Ok(())
    }

    fn warn(&mut self, config: &io::Result<Config>, logs: &[log::Mark]) {
        let doubt = match config {
            Err(error) => Some(format!("cannot read nginx's configuration ({error})")),
            Ok(Config { closes_idle: true, .. }) => Some(
                "each reload of nginx can lose keep-alive requests (set `keepalive_min_timeout`, or \
                 before nginx 1.27.4 `keepalive_timeout 0`)"
                    .into(),
            ),
            Ok(_) if logs.is_empty() => {
                Some("nginx has no `error_log` at the level `error` in a file that the router can read".into())
            }
            Ok(_) => None,
        };
        if let Some(doubt) = doubt.as_ref().filter(|_| doubt != self.doubt) {
            tracing::warn!("{doubt}: drains will end as `assumed`");
        }
        self.doubt = doubt;
    }
}

fn marks(master: Master, config: Option<&Config>) -> Vec<log::Mark> {
    config.map(|config| log::marks(master.identity().pid, &config.error_logs)).unwrap_or_default()
}

#[async_trait]
impl Balancer for Nginx {
    fn profile(&self) -> Profile {
        Profile {
            kind: "nginx",
            blind: false,
            drift_check: Some(Duration::from_secs(1)),
            poll: None,
        }
    }

    fn follows_weights(&self) -> bool {
        true
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        if self.unread.as_ref().is_some_and(Opens::is_empty) {
            return Err(self.not_included());
        }
        self.unread = None;
        self.history.drains.retain(|address, _| targets.draining.contains_key(address));
        self.history.drains.values_mut().for_each(Drain::look);
        let untouched = self.loaded.is_some() && self.loaded == self.file.stamp().ok();
        // Before looking for nginx, which cannot start without the file.
        let stamp = self.file.keep(targets).await?;
        let master = Master::find(&self.pid_file)?;
        if self.loaded != Some(stamp) {
            self.loaded = None;
            // Whoever touched the file may have put a draining address back, and reloaded.
            let is_exposed = |at: &SocketAddr| !untouched || !self.history.drains.contains_key(at);
            let exposed: Vec<_> = targets.draining.keys().copied().filter(is_exposed).collect();
            self.reload(master, stamp, &exposed).await?;
        }
        // An address that had left the file before its drain began.
        let History { config, leavers, drains } = &mut self.history;
        for &address in targets.draining.keys() {
            drains.entry(address).or_insert_with(|| {
                let mut drain = Drain::new(master.identity(), marks(master, config.as_ref()));
                drain.wait_for(leavers.iter().copied().filter(|it| it.worker.is_alive()), false);
                drain
            });
        }
        self.repairs.applied(targets, !untouched);
        Ok(())
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let mut in_flight = InFlight::new();
        for (&address, drain) in &mut self.history.drains {
            if addresses.contains(&address) {
                in_flight.insert(address, drain.traffic(address).await?);
            }
        }
        Ok(in_flight)
    }

    fn doubt(&self) -> String {
        outcome::doubts(self.history.drains.values().map(Drain::outcome))
    }

    /// An address waits for all its workers, so it is enough to watch one at a time. If that fails,
    /// the check for drift still finds the address idle.
    async fn changed(&mut self) {
        let drains = &mut self.history.drains;
        let watched: BTreeSet<_> = drains.values().filter_map(Drain::awaited).collect();
        let mut ends: FuturesUnordered<_> = watched.into_iter().map(Identity::ended).collect();
        let Some(Ok(())) = ends.next().await else { return pending().await };
        drains.values_mut().for_each(Drain::look);
    }
}
