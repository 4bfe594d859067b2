//! Runs, and what each did to each step.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use usher_model::agent::Ending;
use usher_model::ids::{NodeName, PlanName, StepId, StepName, UnitId};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::DrainReport;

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub kind: RunKind,
    pub revision: u64,
    pub actor: String,
    pub force: bool,
    pub skip: BTreeSet<StepName>,
    pub key: Option<String>,
    /// The phase under way, or the last one.
    pub phase: Phase,
    pub started: WallTime,
    pub ended: Option<WallTime>,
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
    Remove,
}

impl RunKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::Rollback(_) => "rollback",
            Self::Restart(_) => "restart",
            Self::Remove => "remove",
        }
    }
}

/// A run goes through `Clear`, `Install`, `Remove` and `Cleanup`. A failure in the first three leads
/// through `Diagnose`, `Halt` and `FailureJobs` to `Cleanup`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Deletes resources with `cleanup: before_create`.
    Clear,
    /// Starts, rolls, runs and creates. In a removal, this is the `remove` jobs.
    Install,
    /// Drains and deletes the steps that are no longer wanted.
    Remove,
    Diagnose,
    /// Waits for the end of tasks, and of instances that never got ready.
    Halt,
    FailureJobs,
    Cleanup,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Clear => "clear",
            Self::Install => "install",
            Self::Remove => "remove",
            Self::Diagnose => "diagnose",
            Self::Halt => "halt",
            Self::FailureJobs => "failure_jobs",
            Self::Cleanup => "cleanup",
        }
    }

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Succeeded,
    Failed,
    Cancelled,
}

impl RunOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Run {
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ActionId {
    pub run: RunId,
    pub phase: Phase,
    pub step: StepName,
}

impl ActionId {
    pub fn step_id(&self) -> StepId {
        StepId { plan: self.run.plan.clone(), step: self.step.clone() }
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.run, self.phase.name(), self.step)
    }
}

/// What one phase of a run does to one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    /// `service`, `job`, `resource` or `router`.
    pub kind: String,
    /// Orders the actions of a phase. It is an index into the plan's stages where `stage` is set.
    pub level: usize,
    pub stage: Option<String>,
    pub needs: BTreeSet<StepName>,
    pub uses: BTreeSet<StepName>,
    pub state: ActionState,
    /// Why it failed or was skipped, or else what is worth knowing, such as `unchanged`.
    pub message: String,
    /// When its stage was open and its needs were met.
    pub started: Option<WallTime>,
    pub ended: Option<WallTime>,
    /// The node of each of its tasks, once chosen.
    pub targets: Vec<NodeName>,
    /// Its tasks, and those of its instances that failed. Only the latest few keep their output.
    pub attempts: Vec<Attempt>,
    /// What it waited for since it started, in turn; the first few dozen.
    pub waited: Vec<Waited>,
    /// The first few dozen.
    pub drains: Vec<DrainReport>,
    pub trace: Option<Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionState {
    /// For its stage, or for what it needs.
    Waiting,
    Active,
    Done,
    Skipped,
    Failed,
    /// The run halted first.
    Cancelled,
}

impl ActionState {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Active)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Active => "active",
            Self::Done => "done",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub unit: UnitId,
    pub node: NodeName,
    /// An index into the action's `targets`; 0 for an instance.
    pub target: usize,
    pub started: WallTime,
    pub ended: Option<WallTime>,
    pub succeeded: bool,
    /// Its exit status and last output, which viewers must not see.
    pub ending: Option<Ending>,
}

/// It lasted until the next one began, or the action ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waited {
    pub from: WallTime,
    /// Completes "waiting for".
    pub what: String,
}
