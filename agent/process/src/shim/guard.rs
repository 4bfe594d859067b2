//! The guard of a lease holder: a second process that outlives a killed shim, and kills what is left.
//! The shim's starter would do that too, but it may be dead or frozen, and the lease passes on.
//!
//! Its name and arguments leave out "usher", so that killing every usher by name spares it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, poll};

use super::tether::Tether;
use crate::procfs::Identity;
use crate::remains::{Died, Remains};

const GUARDED: &str = "USHER_GUARDED";

/// The shim kills it with the last of the command.
pub(super) fn spawn(remains: &Remains, tether: &Tether) -> io::Result<Identity> {
    // With the guard holding it too, the kernel steps in only when both are dead. Until then the
    // guard can find processes by their parents.
    let (one_end, other_end) = tether.ends()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("lease").arg("guard").env(GUARDED, serde_json::to_string(remains)?);
    Identity::of(command.stdin(one_end).stdout(other_end).stderr(Stdio::null()).spawn()?.id())
}

/// If this process was started as a guard, does its work.
pub(super) fn intercept() -> Option<ExitCode> {
    if !std::env::args_os().eq(["lease", "guard"]) {
        return None;
    }
    let remains = serde_json::from_str(&std::env::var(GUARDED).ok()?).ok()?;
    Some(if guard(&remains).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn guard(remains: &Remains) -> io::Result<()> {
    SigSet::all().thread_block()?;
    // Or it would count as one of the command's processes.
    rustix::process::setsid()?;
    rustix::thread::set_name(c"lease-guard")?;
    if let Some(shim) = remains.shim.open()? {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&shim, PollFlags::IN)], None))?;
    }
    remains.clear(Died::JustNow);
    Ok(())
}
