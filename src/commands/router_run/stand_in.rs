//! A second process that holds a proxy's port while the first makes way for a new binary.
//!
//! A supervisor knows a proxy by its pid, and starts no successor while that process runs. But the
//! process cannot end, or execute another binary, before its requests have ended. So it starts a
//! stand-in, which takes the port over in the usual way and later gives it to the true successor.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, wait};
use tokio::time::{Instant, sleep, sleep_until};
use usher_process::Bell;
use usher_routers::Seat;

use super::seat::fingerprint;

/// Holds the pid of the process that a stand-in stands in for.
const PRINCIPAL: &str = "USHER_STAND_IN_FOR";

const START_LIMIT: Duration = Duration::from_secs(30);

/// How long a stand-in waits for a successor once its principal has ended. Nothing supervises it then.
const ORPHAN_LIMIT: Duration = Duration::from_secs(60);

/// A stand-in, as the process that started it sees it.
pub struct StandIn {
    pid: Pid,
    overdue: Instant,
}

impl StandIn {
    pub fn start(binary: &Path) -> io::Result<Self> {
        let mut command = Command::new(binary);
        command.args(env::args_os().skip(1)).env_remove("NOTIFY_SOCKET");
        // In a group of its own, or Ctrl-C would reach it twice.
        command.env(PRINCIPAL, std::process::id().to_string()).process_group(0);
        Ok(Self { pid: Pid::from_child(&command.spawn()?), overdue: Instant::now() + START_LIMIT })
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(self.pid, signal);
    }

    /// Returns when it should have taken the port.
    pub async fn overdue(&self) {
        sleep_until(self.overdue).await;
    }
}

/// Collects every child that has ended, as some are from before this process last executed a binary.
/// Returns whether `stand_in` was among them.
pub fn reap(stand_in: Option<&StandIn>) -> bool {
    let ended: Vec<_> = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?).collect();
    ended.iter().any(|(pid, _)| stand_in.is_some_and(|it| it.pid == *pid))
}

/// The process that this one stands in for, if it is a stand-in.
pub fn principal() -> Option<Pid> {
    Pid::from_raw(env::var(PRINCIPAL).ok()?.parse().ok()?)
}

/// The name of the bell by which a router that does not want the port sends a stand-in away. All
/// their flags may differ, but the two are in one unit, and so in one cgroup.
pub fn dismissal_bell(seat: &Seat) -> String {
    let cgroup = fs::read("/proc/self/cgroup").unwrap_or_default();
    // Containers that share a network have the same paths.
    let container = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let place = [seat.folder.as_os_str().as_bytes(), container.as_os_str().as_bytes(), &cgroup];
    format!("usher/stand-in/{}", fingerprint(&place.concat()))
}

/// Returns when this stand-in's principal has ended, and no successor is going to take the port.
pub async fn abandoned(principal: Pid, bell: &str) {
    let is_orphan = || getppid() != Some(principal);
    let bell = Bell::hang(bell);
    let dismissed = async {
        let Ok(bell) = &bell else { return std::future::pending().await };
        loop {
            bell.rung().await;
            if is_orphan() {
                return tracing::info!("the router that follows has other settings; stopping");
            }
        }
    };
    let forgotten = async {
        while !is_orphan() {
            sleep(Duration::from_secs(1)).await;
        }
        sleep(ORPHAN_LIMIT).await;
        tracing::error!("no router has come for the port in {ORPHAN_LIMIT:?}; stopping");
    };
    tokio::select! {
        () = dismissed => {}
        () = forgotten => {}
    }
}
