//! What `/proc` says of a balancer's master process. One blocks its reload signal while it reloads.

use std::fs;

use rustix::process::Signal;

/// `/proc/PID/status`. Empty if the process has gone.
pub(crate) struct Status(String);

impl Status {
    pub fn of(pid: u32) -> Self {
        Self(fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default())
    }

    /// Its real user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        let real = |name| self.field(name)?.split_whitespace().next()?.parse().ok();
        real("Uid:").zip(real("Gid:"))
    }

    pub fn is_asleep(&self) -> bool {
        self.field("State:").is_some_and(|state| state.starts_with('S'))
    }

    pub fn blocks(&self, signal: Signal) -> bool {
        self.has("SigBlk:", signal)
    }

    pub fn has_pending(&self, signal: Signal) -> bool {
        self.has("ShdPnd:", signal)
    }

    fn has(&self, name: &str, signal: Signal) -> bool {
        let set = self.field(name).and_then(|set| u64::from_str_radix(set, 16).ok());
        set.is_some_and(|set| set & 1 << (signal.as_raw() - 1) != 0)
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
    }
}
