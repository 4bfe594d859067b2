//! Processes by id, including those that are not this process's children.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::wait;

/// Whether the process exists and has not ended. A zombie has ended.
pub fn is_running(pid: u32) -> bool {
    threads(pid).any(|state| !matches!(state, 'Z' | 'X'))
}

/// Sends a signal. A process that is already gone is not an error.
pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}

/// Sends SIGSTOP and waits until every thread has stopped.
pub fn freeze(pid: u32) {
    signal(pid, Signal::STOP);
    wait::until("the process has stopped", || threads(pid).all(|state| "TtZX".contains(state)));
}

/// The processes whose parent this is, zombies included.
pub fn children(pid: u32) -> Vec<u32> {
    all().filter(|&child| parent(child) == Some(pid)).collect()
}

/// Kills a process and all its descendants, and waits until they have ended.
pub fn kill_tree(pid: u32) {
    kill_all(|| vec![pid]);
}

/// Kills all the descendants of this process.
pub fn kill_descendants() {
    kill_all(|| children(std::process::id()));
}

/// Kills every process whose arguments, environment or working folder mention `dir`, with its
/// descendants. `dir` is a test's own temporary folder, so these are the processes that it caused.
pub fn kill_users_of(dir: &Path) {
    kill_all(|| users_of(dir));
}

/// The running processes whose arguments, environment or working folder mention `dir`.
pub fn users_of(dir: &Path) -> Vec<u32> {
    let needle = dir.as_os_str().as_bytes();
    let mentions = |pid: u32, file: &str| {
        let text = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        text.windows(needle.len()).any(|window| window == needle)
    };
    let works_in =
        |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|d| d.starts_with(dir));
    all()
        .filter(|&pid| pid != std::process::id())
        .filter(|&pid| works_in(pid) || mentions(pid, "cmdline") || mentions(pid, "environ"))
        .collect()
}

/// Stops them all before it kills any, so that none forks or is orphaned out of sight.
fn kill_all(roots: impl Fn() -> Vec<u32>) {
    let mut doomed = BTreeSet::new();
    loop {
        let descendants = all().filter(|&pid| parent(pid).is_some_and(|up| doomed.contains(&up)));
        let found: Vec<u32> =
            roots().into_iter().chain(descendants).filter(|pid| !doomed.contains(pid)).collect();
        if found.is_empty() {
            break;
        }
        for pid in found {
            signal(pid, Signal::STOP);
            doomed.insert(pid);
        }
    }
    doomed.iter().for_each(|&pid| signal(pid, Signal::KILL));
    wait::until("the killed processes have ended", || !doomed.iter().any(|&pid| is_running(pid)));
}

fn all() -> impl Iterator<Item = u32> {
    numbered("/proc".into())
}

fn numbered(dir: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The state of each thread.
fn threads(pid: u32) -> impl Iterator<Item = char> {
    numbered(format!("/proc/{pid}/task"))
        .filter_map(move |thread| stat(&format!("{pid}/task/{thread}"), 0)?.chars().next())
}

fn parent(pid: u32) -> Option<u32> {
    stat(&pid.to_string(), 1)?.parse().ok()
}

/// A field of `/proc/TASK/stat`, counted from the one after the name.
fn stat(task: &str, field: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(field).map(str::to_owned)
}
