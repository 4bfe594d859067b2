//! What the journal holds. A change here is a change of the journal's format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_model::agent::{
    Assignment, End, Ending, Instance, Program, Reloaded, State, Status, Verb, Verdict, Work,
};
use usher_model::blob::Digest;
use usher_model::ids::{ClusterId, Epoch, Incarnation, Nonce, Token, UnitId};
use usher_model::spec::{Command, Ports};
use usher_model::time::Time;
use usher_model::trace::Trace;

use crate::ProcessId;

/// Whose journal this is, and whom it has obeyed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub journal: Nonce,
    pub cluster: Option<ClusterId>,
    pub epoch: Epoch,
}

impl Identity {
    pub fn new(journal: Nonce) -> Self {
        Self { journal, cluster: None, epoch: Epoch::default() }
    }
}

/// All about a unit that must outlive the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The boot to which its times and processes belong.
    pub(crate) boot: Arc<str>,
    pub(crate) assignment: Arc<Assignment>,
    /// An edition that takes over once its probe has passed.
    pub(crate) candidate: Option<Arc<Assignment>>,
    pub(crate) go: Option<Go>,
    pub(crate) phase: Phase,
    pub(crate) incarnation: Incarnation,
    /// The number of its latest process.
    pub(crate) spawned: u64,
    pub(crate) ports: Ports,
    pub(crate) failures: u32,
    /// Times in a row that its process ended soon after it started, ready or not.
    pub(crate) crashes: u32,
    pub(crate) last_exit: Option<Arc<Ending>>,
    pub(crate) note: String,
    /// Why its latest main process failed `live` for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hung: Option<String>,
    /// Its main process is stopped through its process group, whatever a later edition says: the shim
    /// of the first release would otherwise signal a shell and kill the program behind it. `None` in a
    /// record which that release wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keeps_group: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reloading: Option<Box<Reloading>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reloaded: Option<Box<Reloaded>>,
    /// The main process whose `env_file` has been edited since it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) env_edited: Option<u64>,
}

/// A reload under way. An agent that finds one in its journal repeats its stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reloading {
    /// What will be reported. It has a failure from when the old files are to be put back.
    pub outcome: Reloaded,
    pub next: Arc<Assignment>,
    pub env: BTreeMap<String, String>,
    /// The main process that it is for.
    pub process: u64,
    /// Under which the old files are kept.
    pub backup: u64,
    pub was_ready: bool,
    /// The process may have read the new files.
    pub told: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// A process that has only just started may die of the signal.
    Wait,
    Check,
    Write,
    Tell,
    Settle,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Go {
    pub env: BTreeMap<String, String>,
    pub token: Option<Token>,
    pub trace: Option<Trace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// Its ports are being found.
    Reserving,
    /// Another instance of its step is preparing, perhaps the same files.
    Queued,
    Preparing {
        process: u64,
        since: Time,
    },
    /// Preparing failed, and begins again at this time.
    Retrying {
        at: Time,
    },
    Prepared,
    Running {
        process: u64,
        since: Time,
        token: Option<Token>,
        readiness: Readiness,
    },
    Restarting {
        at: Time,
    },
    Exited,
    /// A task's program has succeeded, and its probe has yet to pass.
    Verifying {
        since: Time,
    },
    Watching(Option<Verdict>),
    Stopping(Stopping),
    Ended(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Readiness {
    NotYet,
    Ready,
    Lapsed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stopping {
    pub step: Step,
    /// When the hook under way began, or the signal was sent.
    pub since: Time,
    pub deadline: Time,
    pub main: Option<u64>,
    /// A hook, or a `prepare` that the stop interrupts.
    pub helper: Option<u64>,
    pub timed_out: bool,
    pub trace: Option<Trace>,
    pub end: End,
}

/// A place in the stop sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Hook(usize),
    Signal,
    Wait,
    Kill,
}

impl Record {
    pub(crate) fn new(assignment: Assignment, boot: Arc<str>) -> Self {
        Self {
            boot,
            assignment: Arc::new(assignment),
            candidate: None,
            go: None,
            phase: Phase::Reserving,
            incarnation: Incarnation::default(),
            spawned: 0,
            ports: Ports::new(),
            failures: 0,
            crashes: 0,
            last_exit: None,
            note: String::new(),
            hung: None,
            keeps_group: Some(false),
            reloading: None,
            reloaded: None,
            env_edited: None,
        }
    }

    pub fn unit(&self) -> &UnitId {
        &self.assignment.unit
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// The contents of the files that it has, or may be about to get.
    pub fn contents(&self) -> impl Iterator<Item = &Digest> {
        let next = self.candidate.iter().chain(self.reloading.iter().map(|it| &it.next));
        let files = next.chain([&self.assignment]).flat_map(|it| it.files.values());
        files.filter_map(|file| file.content.as_ref())
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Those that may be running. The machine will never ask about any other.
    pub fn processes(&self) -> Vec<ProcessId> {
        let numbers = [self.helper(), self.main()].into_iter().flatten();
        numbers.map(|number| self.process(number)).collect()
    }

    /// The main process of an instance, until it is told to stop.
    pub fn instance_process(&self) -> Option<ProcessId> {
        let Phase::Running { process, .. } = self.phase else { return None };
        instance(&self.assignment).map(|_| self.process(process))
    }

    pub(crate) fn process(&self, number: u64) -> ProcessId {
        ProcessId { unit: self.unit().clone(), number }
    }

    pub(crate) fn main(&self) -> Option<u64> {
        match &self.phase {
            Phase::Running { process, .. } => Some(*process),
            Phase::Stopping(stopping) => stopping.main,
            Phase::Reserving
            | Phase::Queued
            | Phase::Preparing { .. }
            | Phase::Retrying { .. }
            | Phase::Prepared
            | Phase::Restarting { .. }
            | Phase::Exited
            | Phase::Verifying { .. }
            | Phase::Watching(_)
            | Phase::Ended(_) => None,
        }
    }

    pub(crate) fn helper(&self) -> Option<u64> {
        match &self.phase {
            Phase::Preparing { process, .. } => Some(*process),
            Phase::Stopping(stopping) => stopping.helper,
            Phase::Reserving
            | Phase::Queued
            | Phase::Retrying { .. }
            | Phase::Prepared
            | Phase::Running { .. }
            | Phase::Restarting { .. }
            | Phase::Exited
            | Phase::Verifying { .. }
            | Phase::Watching(_)
            | Phase::Ended(_) => None,
        }
    }

    pub(crate) fn token(&self) -> Option<Token> {
        self.go.as_ref()?.token
    }

    /// Whether the process that runs now has ever been ready.
    pub(crate) fn was_ready(&self) -> bool {
        matches!(self.phase, Phase::Running { readiness: Readiness::Ready | Readiness::Lapsed, .. })
    }

    pub(crate) fn hung(&self) -> Option<&str> {
        self.main().and(self.hung.as_deref())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub(crate) fn status(&self, pid: Option<u32>) -> Status {
        let state = match &self.phase {
            Phase::Reserving | Phase::Queued | Phase::Preparing { .. } | Phase::Retrying { .. } => {
                State::Preparing
            }
            Phase::Prepared if self.go.is_none() => State::Prepared,
            Phase::Running { readiness: Readiness::Ready, .. } => State::Ready,
            // A leader that has no record of it, as after a restore, then knows that it may stop it.
            Phase::Running { .. } if watches(&self.assignment) => State::Watching(Verdict::Keep),
            Phase::Prepared
            | Phase::Running { .. }
            | Phase::Verifying { .. }
            | Phase::Watching(None) => State::Running,
            Phase::Restarting { .. } => State::Restarting,
            Phase::Exited => State::Exited,
            Phase::Watching(Some(verdict)) => State::Watching(*verdict),
            Phase::Stopping(_) => State::Stopping,
            Phase::Ended(end) => State::Ended(end.clone()),
        };
        Status {
            unit: self.unit().clone(),
            edition: self.assignment.edition,
            incarnation: self.incarnation,
            state,
            pid,
            ports: self.ports.clone(),
            failures: self.failures,
            last_exit: self.last_exit.as_deref().cloned(),
            note: self.note.clone(),
            hung: self.hung().map(str::to_owned),
            reloaded: self.reloaded.clone(),
            env_edited: self.env_edited.is_some() && self.env_edited == self.main(),
        }
    }
}

pub(crate) fn instance(assignment: &Assignment) -> Option<&Instance> {
    if let Work::Instance(instance) = &assignment.work { Some(instance) } else { None }
}

pub(crate) fn preparation(assignment: &Assignment) -> Option<&Command> {
    match &assignment.work {
        Work::Instance(instance) => instance.prepare.as_ref(),
        Work::Task { prepare, .. } => prepare.as_ref(),
        Work::Watch(_) => None,
    }
}

/// Whether it is a watch for drift: a task that never ends by itself.
fn watches(assignment: &Assignment) -> bool {
    let Work::Task { program, .. } = &assignment.work else { return false };
    matches!(**program, Program::Kubernetes { verb: Verb::Watch, .. })
}
