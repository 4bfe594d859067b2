//! Finding processes in `/proc`, and signalling them with no risk from a reused pid.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The variable by which a killed shim's processes are found. It holds the shim's [`Identity`].
pub(crate) const MARK: &str = "USHER_SHIM";

/// Changes at each boot, when `CLOCK_BOOTTIME` and all pids start again.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Names one process for the length of a boot, which a pid alone does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    /// In clock ticks since the boot.
    pub start_time: u64,
}

impl Identity {
    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(Stat::read(pid)?.identity)
    }

    /// Whether it has yet to end. A zombie has ended.
    pub fn is_alive(self) -> bool {
        match Stat::read(self.pid) {
            Ok(stat) => stat.identity == self && !stat.dead,
            // Being out of file descriptors, say, is no proof that it has ended.
            Err(error) => {
                error.kind() != io::ErrorKind::NotFound
                    && Errno::from_io_error(&error) != Some(Errno::SRCH)
            }
        }
    }

    /// Its living children.
    pub fn children(self) -> Vec<Self> {
        living().filter(|stat| stat.parent == self.pid).map(|stat| stat.identity).collect()
    }

    pub fn mark(self) -> String {
        format!("{}.{}", self.pid, self.start_time)
    }

    /// A pidfd, or `None` if the process has been reaped.
    pub fn open(self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = Pid::from_raw(self.pid.cast_signed()) else { return Ok(None) };
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(pidfd) => pidfd,
            // The last two: the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        // Checked second, so that the pidfd is known to be of this process.
        match Self::of(self.pid) {
            Ok(found) => Ok((found == self).then_some(pidfd)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// [`Self::open`] for the runtime: readable once the process has ended.
    #[allow(unsafe_code)]
    pub(crate) fn watch(self) -> io::Result<Option<AsyncFd<OwnedFd>>> {
        let Some(pidfd) = self.open()? else { return Ok(None) };
        // SAFETY: an `OwnedFd` stays open until it is dropped, and nothing here replaces it.
        Ok(Some(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?))
    }

    /// Waits until it has ended. An error says nothing about the process.
    pub async fn ended(self) -> io::Result<()> {
        let Some(pidfd) = self.watch()? else { return Ok(()) };
        pidfd.readable().await.map(drop)
    }

    /// Sends SIGKILL. Returns a pidfd that becomes readable at its death, unless it is out of reach.
    pub fn kill(self) -> Option<OwnedFd> {
        self.signal(Signal::KILL)
    }

    pub(crate) fn signal(self, signal: Signal) -> Option<OwnedFd> {
        let pidfd = self.open().ok()??;
        pidfd_send_signal(&pidfd, signal).ok().map(|()| pidfd)
    }

    /// Its command line. Empty if it has ended.
    pub(crate) fn words(self) -> Vec<String> {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&line).split_terminator('\0').map(str::to_owned).collect()
    }

    pub(crate) fn carries(self, entry: &str) -> bool {
        fs::read(format!("/proc/{}/environ", self.pid))
            .is_ok_and(|environ| environ.split(|byte| *byte == 0).any(|e| e == entry.as_bytes()))
    }
}

/// What `/proc/PID/stat` says of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub identity: Identity,
    pub parent: u32,
    pub(crate) group: u32,
    pub(crate) session: u32,
    /// Of its first thread, as `ps` shows it.
    pub(crate) state: char,
    /// A zombie with no thread left.
    dead: bool,
}

impl Stat {
    pub fn read(pid: u32) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(pid, &String::from_utf8_lossy(&bytes)).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(pid: u32, text: &str) -> Option<Self> {
        // The name before this bracket is the process's to choose.
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            identity: Identity { pid, start_time: field(22)?.parse().ok()? },
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().unwrap_or_default(),
            state: field(3)?.chars().next()?,
            session: field(6)?.parse().unwrap_or_default(),
            dead: field(3)? == "Z" && field(20)? == "1",
        })
    }
}

pub(crate) fn living() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all =
        entries.filter_map(|entry| Stat::read(entry.file_name().to_str()?.parse().ok()?).ok());
    all.filter(|stat| !stat.dead)
}

/// The living processes that `is_root` picks, and all that descend from them.
pub(crate) fn trees(is_root: impl Fn(&Stat) -> bool) -> Vec<Identity> {
    let mut found = Vec::new();
    let mut children: BTreeMap<u32, Vec<Identity>> = BTreeMap::new();
    for stat in living() {
        let list =
            if is_root(&stat) { &mut found } else { children.entry(stat.parent).or_default() };
        list.push(stat.identity);
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub(crate) fn descendants_of(pid: u32) -> Vec<Identity> {
    trees(|stat| stat.parent == pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let text = "7 (a) Z 1 (b) S 5 7 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0";
        let identity = Identity { pid: 7, start_time: 99 };
        assert_eq!(
            Stat::parse(7, text),
            Some(Stat { identity, parent: 5, group: 7, session: 6, state: 'S', dead: false })
        );
    }

    #[test]
    fn a_reused_pid_is_not_taken_for_the_process_that_had_it() {
        let me = Identity::of(std::process::id()).unwrap();
        assert!(me.open().unwrap().is_some());
        assert!(Identity { start_time: me.start_time - 1, ..me }.open().unwrap().is_none());
    }
}
