//! The stream between an agent and the leader.
//!
//! A stream delivers in order or breaks. On each new one the agent sends its whole inventory, and the
//! leader repeats the instructions that still apply; so every message is safe to repeat.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{
    ClusterId, Edition, Epoch, Incarnation, NodeName, Nonce, RouterId, Token, UnitId,
};
use crate::level::Level;
use crate::spec::{
    Command, Context, Drain, Files, Hook, Labels, Manifests, Port, Ports, Probe, Reload,
    RemoveWhen, Restart, Router, Signal, Stop,
};
use crate::time::WallTime;
use crate::trace::Trace;

/// The most output that a report carries, in bytes.
pub const OUTPUT_LIMIT: usize = 16 * 1024;

/// All that an agent needs to run a unit with no coordinator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub unit: UnitId,
    pub edition: Edition,
    /// A leaving agent stops higher ranks first, and routers after all services.
    pub rank: u32,
    pub context: Context,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: Files,
    /// It starts even if a template cannot be rendered, as a diagnosis must.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub files_optional: bool,
    pub work: Work,
    pub trace: Option<Trace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Prepares when assigned, starts on a go, and is kept running.
    Instance(Box<Instance>),
    /// Starts on a go, at most once. With `ready`, it ends well only once its program has exited 0
    /// and the probe has then passed. `timeout` covers the program alone. `prepare` runs when it is
    /// assigned, until it has succeeded.
    Task {
        program: Box<Program>,
        timeout: Option<Duration>,
        ready: Option<Probe>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prepare: Option<Command>,
    },
    /// From a go on, runs the command at each interval and reports [`State::Watching`].
    Watch(RemoveWhen),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub program: Program,
    pub prepare: Option<Command>,
    pub ports: Ports<Port>,
    pub ready: Probe,
    /// Probed once the process has been ready. If it fails for good, [`Status::hung`] says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<Probe>,
    pub restart: Restart,
    pub drain: Drain,
    pub pre_stop: Vec<Hook>,
    pub stop: Stop,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reload>,
    /// Its place among its service's instances, which its replacement keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordinal: Option<u32>,
    /// It stays on its node, which keeps a folder for its ordinal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

/// A user's command, or usher's own binary in one of its roles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "`Work` keeps it in a box")]
pub enum Program {
    Command(Command),
    Router { id: RouterId, router: Router },
    Kubernetes { verb: Verb, manifests: Box<Manifests> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Apply,
    Delete,
    Diagnose,
    /// Deletes what earlier revisions applied and no step has any more.
    Prune,
    /// Runs until it is stopped, and says what has drifted.
    Watch,
}

/// From the leader. An agent obeys only rising `sequence`s of the epoch that welcomed it on this stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub epoch: Epoch,
    pub sequence: u64,
    pub order: Order,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// The first message, unless it is `Refused`. `ttl` is that of the node's lease.
    Welcome { cluster: ClusterId, ttl: Duration },
    /// Ends the stream.
    Refused(Refusal),
    /// For a unit that the agent has, a new edition that restarts nothing. If its probe differs, the
    /// old edition stays in force, and is the one reported, until the new probe has passed.
    Assign(Box<Assignment>),
    /// For an instance that has had its go: this edition, its files written afresh with this `env`, and
    /// a reload. [`Status::reloaded`] answers it. A `number` that is not new is ignored.
    Reload { assignment: Box<Assignment>, number: u64, env: BTreeMap<String, String> },
    /// Go: start. `env` holds the `USHER_*_ADDRS`. With a token, the process starts only once a
    /// renewal covers it, and is killed before the last renewal runs out.
    Start {
        unit: UnitId,
        env: BTreeMap<String, String>,
        token: Option<Token>,
        trace: Option<Trace>,
    },
    /// It is being drained: while this stream lasts, do not restart it if it exits.
    Drain { unit: UnitId },
    /// The drain is cancelled: it is back in service.
    Cancel { unit: UnitId },
    /// Go: run the hooks, signal, and report `Ended`, also for a unit that never started or is unknown.
    Stop { unit: UnitId, trace: Option<Trace> },
    /// Its end is stored and the routers have let go: drop it and free its ports. Its logs stay a while.
    Forget { unit: UnitId },
    /// Answers a heartbeat. Each lease lasts its `ttl` from when that heartbeat was sent.
    Renewed { beat: u64, leases: Vec<Renewal> },
    /// Run a command as this instance's hooks run, with `env` added, and report its `Answer`. A unit
    /// runs one at a time, and of those that come meanwhile only the latest waits. A `question` that
    /// is repeated on a stream is not run twice. One is never answered on a later stream.
    Ask {
        unit: UnitId,
        question: u64,
        command: Command,
        env: BTreeMap<String, String>,
        timeout: Duration,
    },
    /// Look at once for edits to `env_file`s, report them, and answer `Examined`.
    Examine { round: u64 },
    /// Send a heartbeat at once.
    Ping,
    /// Answers `Left`, and ends the stream.
    Farewell,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub unit: UnitId,
    pub token: Token,
    pub ttl: Duration,
}

/// Why an agent's or a router's hello was turned down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Final for a peer that has never been accepted; a router first tries for a few seconds.
    #[error("another live process uses this name; stop it, or choose another name")]
    NameTaken,
    /// Worth trying again.
    #[error("another process used this name a moment ago; waiting for its lease to expire")]
    NameHeld,
    #[error("the coordinator's store is cluster {0}, not the one followed so far; holding still")]
    OtherCluster(ClusterId),
    /// Final, like `NameTaken`.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub node: NodeName,
    /// Drawn once and kept in the journal: under the same one, a unit missing from `units` never started.
    pub journal: Nonce,
    pub address: IpAddr,
    pub labels: Labels,
    /// The store that it has obeyed so far.
    pub cluster: Option<ClusterId>,
    /// Set by `usher exec`, whose node takes no work and has one unit, which it made itself.
    pub guest: Option<Drain>,
    /// It got SIGTERM and takes no more work. Its `PreStop`s follow.
    pub leaving: bool,
    pub units: Vec<Status>,
    pub level: Level,
}

/// From an agent, after its hello.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// Sent five times in a TTL, with a rising `beat`, and at once when a go brings a token.
    Heartbeat {
        beat: u64,
    },
    /// Sent when it changes.
    Status(Status),
    /// It got SIGTERM and takes no more work.
    Leaving,
    /// This instance will be stopped `within` this time, whatever happens. The leader answers with
    /// `Stop` by then. `trace` names the drain's span, the root of a new trace, which the leader ends.
    /// Among instances that are stopped together, the last `min_available` serve on for a while.
    PreStop {
        unit: UnitId,
        within: Duration,
        min_available: u32,
        trace: Option<Trace>,
    },
    /// How the command of an `Ask` ended. For a unit with no process it is [`Exit::NotStarted`].
    Answer {
        unit: UnitId,
        question: u64,
        ending: Ending,
    },
    Examined {
        round: u64,
    },
    /// Every unit has ended and been reported; the agent is about to exit.
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub unit: UnitId,
    pub edition: Edition,
    pub incarnation: Incarnation,
    pub state: State,
    pub pid: Option<u32>,
    /// Known by the time it is `Ready`.
    pub ports: Ports,
    /// Times in a row that its `prepare` failed, or its process ended without having been ready.
    pub failures: u32,
    /// How its last `prepare` failed, or its last process ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_exit: Option<Ending>,
    /// Why it is not ready, or what a task of usher's own waits for. Changes seldom, as it is stored.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// Why its `live` probe failed for good. It stays so, and not ready, until its process ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hung: Option<String>,
    /// How its last [`Order::Reload`] ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reloaded: Option<Box<Reloaded>>,
    /// An `env_file` is no longer what its process was started with.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub env_edited: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloaded {
    pub number: u64,
    /// Why it kept its old files, or has them back. Viewers may read this.
    pub failure: Option<String>,
    /// The command or the process that was the cause.
    pub evidence: Option<Ending>,
    /// `reload.check` refused the new files, so a replacement could not start with them either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

/// How a note begins if the probe only timed out. The leader reads it, so it must not change.
pub const BUSY: &str = "the probe timed out";

impl Status {
    /// Whether it is not ready only for being slow to answer, as when all its workers are taken.
    pub fn is_busy(&self) -> bool {
        self.state == State::Running && self.note.starts_with(BUSY)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Preparing,
    /// Waits for a go, as an instance does again after a reboot.
    Prepared,
    /// Runs, or is about to, but is not ready.
    Running,
    Ready,
    /// Its process ended and will be restarted.
    Restarting,
    /// Its process ended and its `restart` policy leaves it so.
    Exited,
    Watching(Verdict),
    Stopping,
    /// For good: no process or descendant is left. `last_exit` says how, if it ever started.
    Ended(End),
}

/// What `remove_when` last said. A watch for drift says `Keep`, with its finding in the note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Remove,
    Keep,
    /// The status's `note` says why.
    Unclear,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// A task that ran to its end: exit 0, and its probe passed.
    pub succeeded: bool,
    pub forced: Option<Forced>,
    /// Hooks that failed, or a grace period that ran out.
    pub problems: Vec<String>,
}

/// The agent stopped an instance without a go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forced {
    pub why: String,
    /// The leader may hear of it much later.
    pub at: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    /// The last of its output, at most [`OUTPUT_LIMIT`]. Never put in events or traces.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(Signal),
    TimedOut,
    /// No such command, folder or user, a port in use, and the like.
    NotStarted(String),
    /// Killed because its lease was about to expire.
    LeaseLost,
    /// It may or may not have run to its end: its node rebooted or was lost.
    Unknown,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(126) => f.write_str("exited with status 126 (not executable)"),
            Self::Code(127) => f.write_str("exited with status 127 (command not found)"),
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::NotStarted(why) => write!(f, "could not start: {why}"),
            Self::LeaseLost => f.write_str("was killed because its lease was about to expire"),
            Self::Unknown => f.write_str("has an unknown result"),
        }
    }
}

/// What becomes of a unit's `$USHER_FILES` before one of its commands starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Writing {
    Nothing,
    All,
    /// Leaves out a template that cannot be rendered, as it needs what only a go brings.
    Possible,
    /// Into another folder, which the command gets as its `$USHER_FILES`.
    Trial,
    /// All, after keeping what is there under this number. Safe to repeat.
    Replace(u64),
    /// Puts back what was kept under this number.
    Restore(u64),
}
