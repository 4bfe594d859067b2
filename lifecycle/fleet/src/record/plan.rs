//! Plans and their revisions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_model::ids::{NodeName, PlanName, StepId, StepName};
use usher_model::spec::{Labels, Plan, Source, Step};
use usher_model::time::WallTime;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRecord {
    pub name: PlanName,
    pub state: PlanState,
    /// The latest, whether or not its run succeeded.
    pub revision: u64,
    /// The number of the latest run.
    pub run: u64,
    /// For each selector, the node of the jobs and resources that run once.
    pub homes: Vec<(Labels, NodeName)>,
    /// What it may still need of other plans: until a run has succeeded, old and new alike.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: ForeignNeeds,
    /// Above that of each plan that it needs. It never falls, so at 0 it has never changed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tier: u16,
}

fn is_zero(tier: &u16) -> bool {
    *tier == 0
}

/// Steps of other plans, each with the steps of one plan that need it.
pub type ForeignNeeds = BTreeMap<StepId, BTreeSet<StepName>>;

pub(crate) fn foreign_needs<'a>(
    steps: impl IntoIterator<Item = (&'a StepName, &'a Arc<Step>)>,
) -> ForeignNeeds {
    let mut needs = ForeignNeeds::new();
    for (name, step) in steps {
        for need in &step.foreign_needs {
            needs.entry(need.clone()).or_default().insert(name.clone());
        }
    }
    needs
}

impl PlanRecord {
    pub(crate) fn new(name: PlanName) -> Self {
        let (homes, needs) = (Vec::new(), ForeignNeeds::new());
        Self { name, state: PlanState::New, revision: 0, run: 0, homes, needs, tier: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    /// No install has succeeded yet, or a removal has taken steps away since.
    New,
    /// The latest revision is installed whole.
    Installed,
    /// An upgrade, a rollback or a removal is under way, or did not succeed.
    Changing,
    /// Only the history of its runs is left. The number orders removed plans, oldest first.
    Removed(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RevisionId {
    pub plan: PlanName,
    pub number: u64,
}

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.plan, self.number)
    }
}

impl FromStr for RevisionId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        super::numbered(text).map(|(plan, number)| Self { plan, number }).ok_or(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRevision {
    pub id: RevisionId,
    pub plan: Arc<Plan>,
    /// It makes `plan`, but for counts that were scaled since. Format 1 kept none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<Source>>,
    pub created: WallTime,
    pub succeeded: bool,
    pub rolled_back_from: bool,
}
