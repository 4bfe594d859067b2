//! What the machine asks of its driver.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::agent::{Hello, Program, Refusal, Report, Writing};
use usher_model::ids::{Epoch, Incarnation, UnitId};
use usher_model::spec::{Command, Context, Files, Port, Ports, Probe, Signal};
use usher_model::time::Time;
use usher_model::trace::Span;

use crate::{CheckId, Identity, ProcessId, Record};

#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Effects {
    /// Each is atomic. All are durable before the first action is taken.
    pub writes: Vec<Write>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Identity(Identity),
    Unit(Box<Record>),
    /// Drop the unit's record, and free its ports.
    Forget(UnitId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Hello(Box<Hello>),
    Report(Report),
    /// Close the stream and, after a pause, open another. No `Disconnected` need follow.
    Disconnect(Hangup),
    /// Find a number for each `auto` port, keeping those in `held` that nothing else has bound.
    Reserve {
        unit: UnitId,
        wanted: Ports<Port>,
        held: Ports,
    },
    Spawn(Box<Launch>),
    Signal {
        process: ProcessId,
        signal: Signal,
        group: bool,
    },
    /// Signal the programs that it consists of, through any shell, without asking them to stop.
    Notify {
        process: ProcessId,
        signal: Signal,
    },
    /// Look at once for edits to `env_file`s, and answer [`crate::Event::Examined`].
    Examine(u64),
    /// Have a built-in proxy move to this agent's binary. It keeps its pid and its port.
    Renew(ProcessId),
    /// Kill it and all its descendants.
    Kill(ProcessId),
    /// Move the time at which its shim kills it.
    Extend {
        process: ProcessId,
        until: Time,
    },
    Probe {
        check: CheckId,
        probe: Probe,
        scope: Scope,
        /// The main process, once it is worth the cost of asking where that listens instead.
        pid: Option<u32>,
        /// It has just started, so a TCP probe waits for the server, and not just the kernel, to accept.
        starting: bool,
    },
    /// Run a command that must not outlive the agent, and say how it ended.
    Ask {
        check: CheckId,
        command: Command,
        timeout: Duration,
        scope: Scope,
        /// It is a `remove_when`, whose output no one else is shown.
        for_watch: bool,
    },
    /// Abandon a probe or an asked command.
    Abandon(CheckId),
    Span(Span),
    /// A line for the agent's own log.
    Log {
        unit: UnitId,
        trouble: bool,
        text: String,
    },
    /// The last action.
    Exit(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub process: ProcessId,
    pub role: Role,
    pub program: Program,
    pub scope: Scope,
    /// When its shim kills it, unless extended.
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Prepare,
    /// It must not start while something else listens on one of its ports, which a probe would
    /// take for it.
    Main(Incarnation),
    Hook,
}

/// What a command or a probe runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub context: Context,
    /// Those that usher sets, besides the ports.
    pub variables: BTreeMap<String, String>,
    pub ports: Ports,
    /// Its `$USHER_STATE_DIR`, relative to where the node keeps those.
    pub state: Option<String>,
    /// `None` if its step has no files.
    pub files: Option<(Files, Writing)>,
}

impl Scope {
    pub(crate) fn write(&mut self, how: Writing) {
        self.files.iter_mut().for_each(|(_, writing)| *writing = how);
    }
}

/// Why the agent gave up a stream.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hangup {
    #[error("the coordinator has stopped answering")]
    Silent,
    #[error("the coordinator leads epoch {offered}, but epoch {known} has begun")]
    Deposed { offered: Epoch, known: Epoch },
    #[error("the coordinator sent an instruction out of turn")]
    OutOfTurn,
    #[error(transparent)]
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything has stopped. What was not `reported` is in the journal, for the next hello.
    Left { reported: bool },
    /// It was never accepted, and runs nothing.
    Refused(Refusal),
}
