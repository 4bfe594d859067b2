//! Has the kernel kill a command when its shim dies, with no other process needed.
//!
//! The signal for a parent's death is cancelled when a process changes user, and is not inherited. A
//! pipe's is neither: when one end closes, the kernel signals the owner of the other, with the rights
//! of whoever named that owner. The shim holds both ends, and never reads or writes them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::libc;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::getpid;

/// Linux's number. The libc crate has no name for it.
const F_SETSIG: libc::c_int = 10;

pub(super) struct Tether([OwnedFd; 2]);

/// Whom the kernel kills.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// The rest keep their parents, by which the starter finds them.
    Main,
    Group,
}

impl Tether {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self([reader.into(), writer.into()]))
    }

    pub fn ends(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        Ok((self.0[0].try_clone()?, self.0[1].try_clone()?))
    }

    /// `cgroup` is the file by which the command joins its cgroup.
    pub fn entry(&self, reach: Reach, cgroup: Option<File>) -> io::Result<Entry> {
        Ok(Entry { ends: self.ends()?.into(), reach, cgroup })
    }
}

/// What a new process does to be tied to its shim.
pub(super) struct Entry {
    ends: [OwnedFd; 2],
    reach: Reach,
    cgroup: Option<File>,
}

impl Entry {
    /// Call it between fork and exec, before a change of user. It only makes system calls. A sandbox
    /// may refuse them, which is no reason not to run: the shim's other means remain.
    #[allow(unsafe_code)]
    pub fn enter(&self) {
        if let Some(mut cgroup) = self.cgroup.as_ref() {
            let _ = cgroup.write(b"0");
        }
        let owner = match self.reach {
            Reach::Main => getpid().as_raw_pid(),
            Reach::Group => -getpid().as_raw_pid(),
        };
        // Both, as there is no telling which one the kernel closes first.
        for end in &self.ends {
            // SAFETY: the descriptor is open, and both commands take a number and touch no memory.
            let armed = unsafe {
                libc::fcntl(end.as_raw_fd(), F_SETSIG, libc::SIGKILL) == 0
                    && libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, owner) == 0
            };
            if armed {
                let _ = fcntl_setfl(end, OFlags::ASYNC);
            }
        }
    }
}
