//! How a process is started, probed and stopped.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Statuses, format1};
use crate::keys::keys;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Given to `sh -c`.
    Shell(String),
    /// Executed directly, with `${VAR}` and `$$` filled in on the node. Never empty.
    Exec(Vec<String>),
}

/// What all of a step's commands, probes and hooks run in.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub env: BTreeMap<String, String>,
    /// Read on the node at each start; `env` wins over them.
    pub env_files: Vec<String>,
    pub dir: Option<String>,
    pub user: Option<String>,
}

/// Leaves out the values of `env`, so that no log can hold them.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("env", &self.env.keys())
            .field("env_files", &self.env_files)
            .field("dir", &self.dir)
            .field("user", &self.user)
            .finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Port {
    Auto,
    Fixed(u16),
}

/// By name. The main port, `$PORT`, has the empty name.
pub type Ports<P = u16> = BTreeMap<String, P>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub check: Check,
    /// The port of an `http`, `tcp` or `grpc` check, as a name in [`Ports`] or else a number.
    pub port: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub failures: u32,
    pub stable_for: Duration,
    /// Sent by an `http` or `grpc` check.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// What passes an `http` check. A redirect that is not among them is followed, if it stays here.
    #[serde(default = "format1::status")]
    pub status: Vec<Statuses>,
    /// An `http` or `grpc` check speaks TLS, and verifies no certificate.
    #[serde(default)]
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// Passes while the process is up.
    Up,
    Tcp,
    Http(String),
    Grpc(String),
    Run(Command),
}

impl Probe {
    /// The default `failures` of a `live` probe.
    pub const LIVE_FAILURES: u32 = 5;

    pub fn new(check: Check) -> Self {
        let second = Duration::from_secs(1);
        let stable_for = if check == Check::Up { second } else { Duration::ZERO };
        // Other checks ignore it, and must compare equal to those of format 1.
        let http = matches!(check, Check::Http(_));
        let status = if http { vec![Statuses::SUCCESS] } else { format1::status() };
        Self {
            check,
            port: String::new(),
            interval: second,
            timeout: second,
            failures: 3,
            stable_for,
            headers: BTreeMap::new(),
            status,
            tls: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub name: String,
    pub run: Command,
}

keys! {
    pub struct Stop("`stop`", "{signal: TERM, grace: 30s}") {
        /// Such as TERM or SIGTERM.
        pub signal: Signal = Signal.or("TERM"),
        /// Until whatever is left is killed.
        pub grace: Duration = Duration.or("30s"),
        /// Signal the whole process group, a program's workers too.
        pub group: bool = Flag.or("false"),
        /// Run before a drain. Exit 0 permits it; anything else waits. Must be repeatable.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub permit: Option<Command> = Command.optional(),
        /// Exit 0 says that this instance leads, so it goes after the others.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub last: Option<Command> = Command.optional(),
    }
}

impl Stop {
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
}

impl Default for Stop {
    fn default() -> Self {
        let (signal, grace) = (Signal::TERM, Self::DEFAULT_GRACE);
        Self { signal, grace, group: false, permit: None, last: None }
    }
}

/// A signal, by its number on Linux (x86 and Arm).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub i32);

impl Signal {
    pub const KILL: Self = Self(9);
    pub const TERM: Self = Self(15);
    pub const NAMES: [&str; 31] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
        "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
    ];

    /// `TERM` or `SIGTERM`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        (1..).zip(Self::NAMES).find(|(_, known)| *known == name).map(|(number, _)| Self(number))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (1..).zip(Self::NAMES).find(|(number, _)| *number == self.0) {
            Some((_, name)) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}
