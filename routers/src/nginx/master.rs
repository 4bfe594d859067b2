//! nginx's master process, seen through `/proc`. nginx has no other way to say what it is doing.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};
use tokio::time::{Instant, sleep};
use usher_client::route::Fault;
use usher_model::time::Time;
use usher_process::procfs::{Identity, Stat};

use super::dump::Config;
use super::inquiry;
use crate::status::Status;

/// How long nginx may take to read its configuration.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a master must rest with no new worker for its reload to count as failed.
const REST: Duration = Duration::from_millis(500);

const STOP_ACCEPTING: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(super) struct Master(Stat);

impl Master {
    pub fn find(pid_file: &Path) -> Result<Self, Fault> {
        let shown = pid_file.display();
        let text = fs::read_to_string(pid_file).map_err(|error| {
            Fault(format!(
                "cannot read nginx's pid_file {shown}: {error}; start nginx, or correct the path"
            ))
        })?;
        text.trim().parse().ok().and_then(Self::with_pid).ok_or_else(|| {
            Fault(format!(
                "pid_file {shown} does not name a running nginx master; start nginx, \
                 where the router can see its processes"
            ))
        })
    }

    fn with_pid(pid: u32) -> Option<Self> {
        Stat::read(pid).ok().filter(|_| title(pid).starts_with("nginx: master process")).map(Self)
    }

    pub fn identity(self) -> Identity {
        self.0.identity
    }

    /// What it would load at a reload.
    pub async fn config(self, upstream_file: &Path) -> std::io::Result<Config> {
        let pid = self.0.identity.pid;
        inquiry::config(pid, &title(pid), upstream_file).await
    }

    /// Whether `master` still serves after these workers have ended. Waits until it has logged how they
    /// did, which it does as it reaps them.
    pub async fn outlives(master: Identity, ended: &[Identity]) -> Result<bool, Fault> {
        let Some(master) = Self::with_pid(master.pid).filter(|it| it.identity() == master) else {
            return Ok(false);
        };
        let is_reaped = |worker: &Identity| Identity::of(worker.pid).ok() != Some(*worker);
        match master
            .poll(|| (ended.iter().all(is_reaped) && master.is_resting()).then_some(()))
            .await
        {
            Ok(()) => Ok(!master.workers().is_empty()),
            Err(_) if !master.identity().is_alive() => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    /// Current and old. During an upgrade of the binary, those of the old master too.
    pub fn workers(self) -> BTreeSet<Identity> {
        let masters = [Some(self), Self::with_pid(self.0.parent)].into_iter().flatten();
        let children = masters.flat_map(|master| master.0.identity.children());
        // A new worker has its master's title at first, so this can only go by what it is not.
        children
            .filter(|&child| {
                child != self.0.identity && !title(child.pid).starts_with("nginx: cache")
            })
            .collect()
    }

    /// Waits until it has no reload under way or pending.
    pub async fn finish_reloading(self) -> Result<(), Fault> {
        self.poll(|| self.is_resting().then_some(())).await
    }

    /// Sends SIGHUP, and waits until there is a worker that is not among the `old`. That is the only
    /// sign of success: `nginx -s reload` reports none of what happens after the signal.
    ///
    /// Returns when the first new worker started. The old ones are told to exit just after that.
    pub async fn reload(self, old: &BTreeSet<Identity>) -> Result<Time, Fault> {
        self.hang_up().map_err(|error| {
            Fault(format!("cannot signal nginx's master: {error}; run the router as the same user"))
        })?;
        let mut resting_since = None;
        let first_start = self.poll(|| {
            if !self.is_resting() {
                resting_since = None;
                return None;
            }
            let rested = resting_since.get_or_insert_with(Instant::now).elapsed() > REST;
            let first_start = self.workers().difference(old).map(|new| new.start_time).min();
            (first_start.is_some() || rested).then_some(first_start)
        });
        if let Some(ticks) = first_start.await? {
            stop_accepting(old).await;
            let millis = ticks * 1000 / rustix::param::clock_ticks_per_second();
            return Ok(Time(Duration::from_millis(millis)));
        }
        Err(Fault(
            "nginx's reload failed, and it keeps its old routes; its error log says why, and `nginx -t` often does".into(),
        ))
    }

    fn hang_up(self) -> std::io::Result<()> {
        let pidfd = self.0.identity.open()?.ok_or(rustix::io::Errno::SRCH)?;
        Ok(pidfd_send_signal(pidfd, Signal::HUP)?)
    }

    /// The master blocks SIGHUP whenever it works, and lets it in only while it sleeps with nothing
    /// to do. So this tells a slow reload from a failed one, however slow.
    fn is_resting(self) -> bool {
        let status = Status::of(self.0.identity.pid);
        status.is_asleep() && !status.blocks(Signal::HUP) && !status.has_pending(Signal::HUP)
    }

    async fn poll<T>(self, mut look: impl FnMut() -> Option<T>) -> Result<T, Fault> {
        let deadline = Instant::now() + RELOAD_TIMEOUT;
        loop {
            if let Some(found) = look() {
                return Ok(found);
            }
            if !self.0.identity.is_alive() {
                return Err(Fault("nginx's master exited during a reload; start nginx".into()));
            }
            if Instant::now() > deadline {
                let seconds = RELOAD_TIMEOUT.as_secs();
                return Err(Fault(format!(
                    "nginx's master has been busy or stopped for {seconds} s; see its error log"
                )));
            }
            sleep(POLL).await;
        }
    }
}

/// Waits a little for old workers to close their listeners, so that the new routes are the only ones.
/// One that is stuck holds up drains, but should not hold up additions.
async fn stop_accepting(old: &BTreeSet<Identity>) {
    let deadline = Instant::now() + STOP_ACCEPTING;
    while old.iter().copied().any(accepts) && Instant::now() < deadline {
        sleep(POLL).await;
    }
}

pub(super) fn accepts(worker: Identity) -> bool {
    worker.is_alive() && !title(worker.pid).contains("shutting down")
}

fn title(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default())
        .into_owned()
}
