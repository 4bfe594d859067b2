//! What a driver tells the machine.

use usher_model::agent::{Ending, Instruction};
use usher_model::ids::UnitId;
use usher_model::spec::Ports;
use usher_model::trace::Trace;

/// One start of one command. A unit never uses a number twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    pub unit: UnitId,
    pub number: u64,
}

/// One run of a probe, or of an asked command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId {
    pub unit: UnitId,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The time of [`crate::Node::wake_at`] has come. Harmless at any other.
    Tick,
    /// A new stream is open, and waits for its hello.
    Connected,
    Disconnected,
    /// As `Disconnected`, where a certificate or a socket's permissions are in the way. It says how.
    Denied(String),
    Instruction(Instruction),
    /// Answers [`crate::Action::Reserve`].
    Reserved {
        unit: UnitId,
        ports: Result<Ports, String>,
    },
    Started {
        process: ProcessId,
        pid: u32,
    },
    /// It and all its descendants are gone, or it could not start.
    Exited {
        process: ProcessId,
        ending: Ending,
    },
    /// As `Exited`, where it could not start because the agent lacked something, such as a descriptor.
    NotSpawned {
        process: ProcessId,
        ending: Ending,
    },
    /// A router that an earlier agent started runs another binary than this agent does.
    Outdated(ProcessId),
    /// A task of usher's own says what it waits for.
    Waiting {
        process: ProcessId,
        reason: String,
    },
    /// Whether an `env_file` now differs from what this process was started with.
    EnvEdited {
        process: ProcessId,
        edited: bool,
    },
    /// Answers [`crate::Action::Examine`], after each `EnvEdited` that it led to.
    Examined(u64),
    Probed {
        check: CheckId,
        result: Result<(), String>,
    },
    /// The agent itself lacked something, such as a descriptor, and so has learnt nothing.
    NotProbed {
        check: CheckId,
        why: String,
    },
    /// Answers [`crate::Action::Ask`].
    Answered {
        check: CheckId,
        ending: Ending,
    },
    /// SIGTERM. Each drain's trace is derived from `seed`, which is random.
    Leave {
        seed: Option<Trace>,
    },
    /// As `Leave`, where the supervisor has also sent every process its stop signal. It says how.
    Bypassed(String),
    /// A second signal: stop everything, and wait for no drain.
    Force,
}

/// What became of a process while no agent watched it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// The agent died between the journal and the start, and the process can no longer start.
    Nothing,
    /// The driver sends [`Event::Exited`] when it ends.
    Running {
        pid: u32,
    },
    Ended(Ending),
}
