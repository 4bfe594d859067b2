//! What each phase of a run did to each step.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use usher_model::agent::Ending;
use usher_model::ids::{NodeName, StepId, StepName, UnitId};
use usher_model::spec::Kind;
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::{DrainOutcome, DrainReport, Leg, Phase, RunId, Unit};
use crate::named::named;

const WAITS_KEPT: usize = 100;
const OUTPUTS_KEPT: usize = 5;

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
        write!(f, "{}/{}/{}", self.run, self.phase, self.step)
    }
}

impl FromStr for ActionId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (rest, step) = text.rsplit_once('/').ok_or(())?;
        let (run, phase) = rest.rsplit_once('/').ok_or(())?;
        let phase = serde_json::from_value(phase.into()).map_err(drop)?;
        Ok(Self { run: run.parse()?, phase, step: step.parse().map_err(drop)? })
    }
}

/// What one phase of a run does to one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    pub kind: StepKind,
    /// Orders the actions of a phase. It is an index into the plan's stages where `stage` is set.
    pub level: usize,
    pub stage: Option<String>,
    pub needs: BTreeSet<StepName>,
    pub uses: BTreeSet<StepName>,
    pub state: ActionState,
    /// Why it failed or was skipped, or else what is worth knowing, such as `unchanged`.
    pub message: String,
    /// It has started, but leaves its step alone until what that needs of other plans is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_plans: bool,
    /// When its stage was open and its needs in its own plan were met.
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
    /// Read it through [`Self::outcome_counts`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outcomes: BTreeMap<DrainOutcome, u32>,
    /// The parts of its release's trial that are over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub legs: Vec<Leg>,
    /// Its release was taken back, and the old one returns to its full count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// Hooks that failed and grace periods that ran out, as its instances stopped; the first few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop_problems: Vec<(WallTime, String)>,
    pub trace: Option<Trace>,
}

impl Action {
    /// Of one that has started. A halt only waits for its step.
    pub(crate) fn touches_its_step(&self) -> bool {
        !self.awaits_plans && self.id.phase != Phase::Halt
    }

    /// How many of its drains had each outcome. Format 1 has only the reports.
    pub fn outcome_counts(&self) -> BTreeMap<DrainOutcome, u32> {
        let mut counts = self.outcomes.clone();
        for drain in self.drains.iter().filter(|_| self.outcomes.is_empty()) {
            *counts.entry(drain.outcome).or_default() += 1;
        }
        counts
    }

    pub(crate) fn note_wait(&mut self, what: String, from: WallTime) {
        if self.waited.len() < WAITS_KEPT {
            let last = self.waited.len() + 1 == WAITS_KEPT;
            let what = if last { "more of the same".to_owned() } else { what };
            self.waited.pop_if(|last| last.from == from);
            if self.waited.last().is_none_or(|last| last.what != what) {
                self.waited.push(Waited { from, what });
            }
        }
    }

    /// The first word on an attempt stands: an unknown result stays so if its node comes back.
    /// Returns its target, and how many attempts that has had, if it may be tried again.
    pub(crate) fn end_attempt(
        &mut self,
        unit: &UnitId,
        succeeded: bool,
        ending: Option<Ending>,
        at: WallTime,
    ) -> Option<(usize, usize)> {
        let attempt = self.attempts.iter_mut().find(|it| it.unit == *unit && it.ended.is_none())?;
        (attempt.ended, attempt.succeeded, attempt.ending) = (Some(at), succeeded, ending);
        let target = attempt.target;
        self.trim_outputs();
        let tries = self.attempts.iter().filter(|attempt| attempt.target == target).count();
        (!succeeded && !self.state.is_over()).then_some((target, tries))
    }

    /// Keeps the output of the latest few that succeeded, and of the latest few that did not. Those
    /// that usher itself stopped, after a failure, must not push that failure out.
    fn trim_outputs(&mut self) {
        let mut seen = [0; 3];
        for attempt in self.attempts.iter_mut().rev() {
            let Some(ending) = &mut attempt.ending else { continue };
            let stopped = self.ended.is_some() && attempt.ended > self.ended;
            let class = if attempt.succeeded { 0 } else { 1 + usize::from(stopped) };
            seen[class] += 1;
            if seen[class] > OUTPUTS_KEPT {
                ending.output = String::new();
            }
        }
    }
}

named! {
    pub enum StepKind {
        Service = "service",
        Job = "job",
        Resource = "resource",
        Router = "router",
    }
}

impl From<&Kind> for StepKind {
    fn from(kind: &Kind) -> Self {
        match kind {
            Kind::Service(_) => Self::Service,
            Kind::Job(_) => Self::Job,
            Kind::Resource(_) => Self::Resource,
            Kind::Router(_) => Self::Router,
        }
    }
}

named! {
    pub enum ActionState {
        /// For its stage, or for what it needs.
        Waiting = "waiting",
        Active = "active",
        Done = "done",
        Skipped = "skipped",
        Failed = "failed",
        /// The run halted first.
        Cancelled = "cancelled",
    }
}

impl ActionState {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Active)
    }
}

/// A drain that was not clean, for which its action's own record had no room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LateDrain {
    pub id: DrainId,
    pub report: DrainReport,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DrainId {
    pub action: ActionId,
    pub number: u32,
}

impl fmt::Display for DrainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.action, self.number)
    }
}

impl FromStr for DrainId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        super::numbered(text).map(|(action, number)| Self { action, number }).ok_or(())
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
    /// What ended is a command of the instance's reload, and not the instance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_reload: bool,
}

impl Attempt {
    pub(crate) fn new(unit: &Unit, target: usize, started: WallTime) -> Self {
        let (unit, node, ended, ending) = (unit.id.clone(), unit.node.clone(), None, None);
        Self { unit, node, target, started, ended, succeeded: false, ending, of_reload: false }
    }
}

/// It lasted until the next one began, or the action ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waited {
    pub from: WallTime,
    /// Completes "waiting for".
    pub what: String,
}
