//! Runs.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use usher_model::ids::{PlanName, StepName};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use crate::named::named;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    pub plan: PlanName,
    pub number: u64,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.plan, self.number)
    }
}

impl FromStr for RunId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        super::numbered(text).map(|(plan, number)| Self { plan, number }).ok_or(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub kind: RunKind,
    pub revision: u64,
    pub actor: String,
    pub force: bool,
    pub skip: BTreeSet<StepName>,
    /// The pinned services that may leave their data behind.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub moves: BTreeSet<StepName>,
    pub key: Option<String>,
    /// The names of the variables that its revision had been given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vars: Vec<String>,
    /// The serial of the one instance that a restart replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<u64>,
    /// Who paused it, until it is resumed or halts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_by: Option<String>,
    /// The phase under way, or the last one.
    pub phase: Phase,
    pub started: WallTime,
    pub ended: Option<WallTime>,
    /// The units that were made during it have the serials between these. Format 1 has neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_serial: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_serial: Option<u64>,
    /// The first thing that went wrong. Later ones are in the actions.
    pub failure: Option<Failure>,
    /// The run that `on_failure: rollback` began when this one ended.
    pub rolled_back_by: Option<u64>,
    pub trace: Option<Trace>,
    pub parent_span: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Install,
    Upgrade,
    /// To a copy of this revision.
    Rollback(u64),
    Restart(StepName),
    Reload(StepName),
    /// To a revision that differs from the installed one only in this service's count.
    Scale(StepName),
    Remove,
}

impl RunKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::Rollback(_) => "rollback",
            Self::Restart(_) => "restart",
            Self::Reload(_) => "reload",
            Self::Scale(_) => "scale",
            Self::Remove => "remove",
        }
    }

    /// Whether it works on what is installed, which after a failed upgrade is not its revision.
    pub fn keeps_edition(&self) -> bool {
        matches!(self, Self::Restart(_) | Self::Reload(_))
    }
}

named! {
    /// A run goes through `Clear`, `Install`, `Prune`, `Remove` and `Cleanup`. A failure in the first four leads
    /// through `Diagnose`, `Halt` and `FailureJobs` to `Cleanup`.
    pub enum Phase {
        /// Deletes resources with `cleanup: before_create`.
        Clear = "clear",
        /// Starts, rolls, runs and creates. In a removal, this is the `remove` jobs.
        Install = "install",
        /// Deletes the Kubernetes objects that no step has any more. Only now is that known.
        Prune = "prune",
        /// Drains and deletes the steps that are no longer wanted.
        Remove = "remove",
        Diagnose = "diagnose",
        /// Waits for the end of tasks and of instances that never got ready, and for a withdrawal.
        Halt = "halt",
        FailureJobs = "failure_jobs",
        Cleanup = "cleanup",
    }
}

impl Phase {
    /// Whether a failure in it halts the run. In the others it is recorded and the run goes on.
    pub fn halts(self) -> bool {
        self <= Self::Remove
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cancelled: bool,
    /// The action that holds the evidence.
    pub action: Option<(Phase, StepName)>,
    pub message: String,
}

named! {
    pub enum RunOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl Run {
    /// Whether it brings a whole revision about, stage by stage.
    pub(crate) fn installs(&self) -> bool {
        match self.kind {
            RunKind::Install | RunKind::Upgrade | RunKind::Rollback(_) => true,
            RunKind::Restart(_) | RunKind::Reload(_) | RunKind::Scale(_) | RunKind::Remove => false,
        }
    }

    /// The span of a stage, or with none the run's own.
    pub(crate) fn trace_of_stage(&self, stage: Option<&str>) -> Option<Trace> {
        self.trace.map(|run| stage.map_or(run, |stage| run.child(&format!("stage {stage}"))))
    }

    /// `None` while it is under way.
    pub fn outcome(&self) -> Option<RunOutcome> {
        self.ended.map(|_| match &self.failure {
            None => RunOutcome::Succeeded,
            Some(failure) if failure.cancelled => RunOutcome::Cancelled,
            Some(_) => RunOutcome::Failed,
        })
    }
}
