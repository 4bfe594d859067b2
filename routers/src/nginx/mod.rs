//! nginx, driven by a file of `server` lines and a reload.
//!
//! A worker keeps the routes that it started with, and one that is shutting down still sends
//! requests on. So an address has drained only when every worker from before its withdrawal has
//! exited.

mod master;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets, Traffic};
use usher_process::procfs::Identity;

use self::master::Master;
use self::upstream::{Loaded, Opens, Stamp, UpstreamFile};
use crate::repairs::Repairs;

/// The least time between reloads. All changes that come meanwhile share the next one.
const RELOAD_GAP: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Nginx {
    file: UpstreamFile,
    pid_file: PathBuf,
    loaded: Option<Loaded>,
    next_reload: Instant,
    /// Set when nginx has reloaded without the file. Reloads cost its clients their connections, so
    /// there is no other until someone opens the file.
    unread: Option<Opens>,
    /// The workers that each draining address waits for. Later reloads add none, so that a stream
    /// of them cannot hold a drain up.
    awaited: BTreeMap<SocketAddr, BTreeSet<Identity>>,
    repairs: Repairs,
}

impl Nginx {
    pub fn new(upstream_file: &str, pid_file: &str) -> Self {
        let (file, pid_file) = (UpstreamFile::new(upstream_file), PathBuf::from(pid_file));
        let loaded = file.recall().filter(|loaded| loaded.pid_file == pid_file);
        Self {
            file,
            pid_file,
            loaded,
            next_reload: Instant::now(),
            unread: None,
            awaited: BTreeMap::new(),
            repairs: Repairs::default(),
        }
    }

    fn not_included(&self) -> Fault {
        Fault(format!(
            "nginx reloaded without reading {0}: put `include {0};` inside the service's `upstream` block, and reload it",
            self.file
        ))
    }

    async fn reload(&mut self, master: Master, stamp: Stamp) -> Result<Loaded, Fault> {
        sleep_until(self.next_reload).await;
        // A reload that someone else began may have read the file as it was.
        master.finish_reloading().await?;
        let (old_workers, opens) = (master.workers(), self.file.watch());
        let reloaded = master.reload(&old_workers).await;
        self.next_reload = Instant::now() + RELOAD_GAP;
        reloaded?;
        if opens.as_ref().is_some_and(Opens::is_empty) {
            self.unread = opens;
            return Err(self.not_included());
        }
        tracing::info!("reloaded nginx");
        let loaded = Loaded::new(stamp, &self.pid_file, old_workers);
        self.file.record_loaded(&loaded).await;
        Ok(loaded)
    }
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

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        if self.unread.as_ref().is_some_and(Opens::is_empty) {
            return Err(self.not_included());
        }
        self.unread = None;
        self.awaited.retain(|address, _| targets.draining.contains_key(address));
        let untouched =
            self.loaded.as_ref().is_some_and(|loaded| self.file.stamp().ok() == Some(loaded.stamp));
        if !untouched {
            // Someone may have put a draining address back and reloaded.
            self.awaited.clear();
        }
        // Before looking for nginx, which cannot start without the file.
        let stamp = self.file.keep(targets.serving.keys()).await?;
        let master = Master::find(&self.pid_file)?;
        let loaded = match self.loaded.take() {
            Some(loaded) if loaded.stamp == stamp => loaded,
            _ => self.reload(master, stamp).await?,
        };
        for &address in targets.draining.keys() {
            self.awaited.entry(address).or_insert_with(|| loaded.old_workers.clone());
        }
        self.loaded = Some(loaded);
        self.repairs.applied(targets, !untouched);
        Ok(())
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let traffic = |address| match self.awaited.get(address) {
            Some(workers) if !workers.iter().any(|worker| worker.is_alive()) => Traffic::Idle,
            _ => Traffic::Busy,
        };
        Ok(addresses.iter().map(|address| (*address, traffic(address))).collect())
    }

    /// An address waits for all its workers, so it is enough to watch one at a time. If that fails,
    /// the check for drift still finds the address idle.
    async fn changed(&mut self) {
        let watched: BTreeSet<_> = self.awaited.values().filter_map(BTreeSet::first).collect();
        let end_of = |&worker: &Identity| async move { worker.ended().await.map(|()| worker) };
        let mut ends: FuturesUnordered<_> = watched.into_iter().map(end_of).collect();
        let Some(Ok(ended)) = ends.next().await else { return pending().await };
        for workers in self.awaited.values_mut() {
            workers.remove(&ended);
        }
    }
}
