//! What a shim that is killed leaves behind.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::cgroup;
use crate::procfs::{Identity, MARK, trees};

/// A shim, with all that it takes to find its processes without it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remains {
    pub shim: Identity,
    /// The cgroup below which it makes its command's, if it may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroups: Option<PathBuf>,
}

/// When a shim was found dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Died {
    /// So its session's number cannot have passed to a stranger.
    JustNow,
    Earlier,
}

impl Remains {
    pub fn cgroup(&self) -> Option<PathBuf> {
        self.cgroups.as_ref().map(|home| cgroup::path(home, self.shim))
    }

    /// Kills it all, and blocks until it is gone. A process that is stuck in the kernel is given up
    /// on after a few seconds: it has its SIGKILL and will run no more code.
    pub fn clear(&self, died: Died) {
        const ROUNDS: usize = 10;
        const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
        if let Some(dir) = self.cgroup() {
            cgroup::destroy(&dir);
        }
        let (shim, entry) = (self.shim, format!("{MARK}={}", self.shim.mark()));
        for _ in 0..ROUNDS {
            let strays = trees(|stat| {
                stat.identity.start_time >= shim.start_time
                    && ((died == Died::JustNow && stat.session == shim.pid)
                        || stat.identity.carries(&entry))
            });
            if strays.is_empty() {
                return;
            }
            let dying: Vec<OwnedFd> = strays.into_iter().filter_map(Identity::kill).collect();
            for pidfd in dying {
                if poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&PATIENCE)) == Ok(0) {
                    break;
                }
            }
        }
    }
}
