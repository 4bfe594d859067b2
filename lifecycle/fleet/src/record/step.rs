//! Services, routers and resources, as they are installed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_model::ids::{Edition, NodeName, StepId};
use usher_model::spec::{CanaryStep, Rollout, Step};
use usher_model::time::WallTime;

use super::{CanaryNumber, Finding, Leg, Trial, Unit};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    pub id: StepId,
    /// Each definition that is still in use.
    pub templates: BTreeMap<Edition, Template>,
    /// The last one that was installed whole. Outside a run, lost instances are replaced from it.
    pub current: Option<Edition>,
    pub progress: Progress,
    /// With `on_node_loss: wait`, the node of each slot. A pin outlasts a scale-down, so that
    /// scaling up again finds the data.
    pub pins: BTreeMap<u32, NodeName>,
    /// Nodes that have its data and no slot. A slot that needs a node takes one of these first.
    pub former_pins: Vec<NodeName>,
    /// Whether `remove_when` last said to remove it, and in which edition.
    pub verdict: Option<(Edition, bool)>,
    /// Where a resource exists, or may.
    pub copies: BTreeMap<NodeName, ResourceCopy>,
    /// By node, how the last delete for `remove_when` failed, or else how the last watch for drift ended.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lapses: BTreeMap<NodeName, String>,
    /// For each service that it follows, what its instances should have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub followed: BTreeMap<StepId, Addresses>,
}

/// Where a pinned service left its data when it was last removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remains {
    pub step: StepId,
    pub pins: BTreeMap<u32, NodeName>,
    pub removed: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub all: Arc<BTreeSet<SocketAddr>>,
    /// An instance that was briefed before this serial has others.
    pub since: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Steady,
    Rolling(Rolling),
    /// A run failed half way through it. Until the next one, whatever serves is left serving.
    Halted,
    /// A run is taking it down.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub spec: Arc<Step>,
    /// Above that of every step that it waits for.
    pub rank: u32,
    /// The latest revision of the plan that held it.
    pub revision: u64,
    /// It was withdrawn for what it did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bad: bool,
}

/// A run is bringing the step to this edition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rolling {
    pub edition: Edition,
    /// Units with a higher serial are this run's.
    pub since: u64,
    /// Every older instance is replaced, changed or not.
    pub restart: bool,
    /// Of those, only the one with this serial is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<u64>,
    /// Every older instance reloads, changed or not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reload: bool,
    /// Every older instance whose `env_file` has been edited is replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rereads_env: bool,
    /// What it `uses` is not done, so its new instances do not serve yet.
    pub held: bool,
    /// The pins from before the run, to go back to if it halts.
    #[serde(default)]
    pub earlier_pins: BTreeMap<u32, NodeName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

impl Rolling {
    /// False for an instance of the old release that replaced a lost one during a canary.
    pub fn has_made(&self, unit: &Unit) -> bool {
        unit.id.serial > self.since && unit.edition == self.edition
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceCopy {
    pub edition: Edition,
    /// False from when a `create` or `delete` starts until a `create` has succeeded.
    pub whole: bool,
    /// No `create` has succeeded since it was last absent, so the next is an install.
    #[serde(default)]
    pub new: bool,
    /// Its manifests were applied, and what they no longer have is yet to be deleted.
    #[serde(default)]
    pub unpruned: bool,
}

impl Installed {
    /// Whether the leg would only say that a service with no port was not judged.
    pub(crate) fn has_nothing_to_tell(&self, leg: &Leg) -> bool {
        let service = self.template().and_then(|template| template.spec.service());
        service.is_some_and(|service| service.ports.is_empty())
            && leg.finding == Finding::Unjudged
            && leg.canary.is_none()
            && leg.unjudged.is_empty()
    }

    pub(crate) fn new(id: StepId) -> Self {
        Self {
            id,
            templates: BTreeMap::new(),
            current: None,
            progress: Progress::Steady,
            pins: BTreeMap::new(),
            former_pins: Vec::new(),
            verdict: None,
            copies: BTreeMap::new(),
            lapses: BTreeMap::new(),
            followed: BTreeMap::new(),
        }
    }

    pub fn rolling(&self) -> Option<&Rolling> {
        match &self.progress {
            Progress::Rolling(rolling) => Some(rolling),
            Progress::Steady | Progress::Halted | Progress::Leaving => None,
        }
    }

    /// What new units are made from. `None` after a failed first install.
    pub fn target(&self) -> Option<(Edition, &Template)> {
        let edition = self.rolling().map(|rolling| rolling.edition).or(self.current)?;
        Some((edition, self.templates.get(&edition)?))
    }

    /// The target, or else what a failed first install left.
    pub fn template(&self) -> Option<&Template> {
        self.target().map(|(_, template)| template).or(self.templates.values().next_back())
    }

    /// With the keys of the release that is on trial.
    pub fn trial(&self) -> Option<(&Trial, &Rollout)> {
        let trial = self.rolling()?.trial.as_ref()?;
        Some((trial, &self.target()?.1.spec.service()?.rollout))
    }

    /// The canary step under way.
    pub fn canary(&self) -> Option<(&Trial, &CanaryStep, CanaryNumber)> {
        let (trial, Rollout { canary, .. }) = self.trial()?;
        let number = CanaryNumber { number: trial.step + 1, of: canary.len() };
        Some((trial, canary.get(trial.step)?, number))
    }

    /// Whether a canary leaves this slot to the old release.
    pub(crate) fn spares(&self, slot: Option<u32>) -> bool {
        self.canary().is_some_and(|(trial, ..)| slot.is_none_or(|it| !trial.slots.contains(&it)))
    }

    /// Whether this unit runs a release that is on trial.
    pub(crate) fn tries(&self, unit: &Unit) -> bool {
        self.rolling().is_some_and(|it| it.trial.is_some() && it.edition == unit.edition)
    }

    /// Whether `remove_when` has removed it.
    pub fn is_removed(&self) -> bool {
        self.verdict.is_some_and(|(_, remove)| remove)
    }

    /// Whether none of its replicas should run.
    pub fn is_going(&self) -> bool {
        self.progress == Progress::Leaving || self.is_removed()
    }

    /// Whether what serves is left serving, though the target asks for something else.
    pub(crate) fn is_halted(&self) -> bool {
        self.progress == Progress::Halted || self.target().is_none()
    }

    /// Whether `remove_when` has yet to answer for the target, so that nothing may start.
    pub(crate) fn awaits_verdict(&self) -> bool {
        self.target().is_some_and(|(edition, template)| {
            template.spec.remove_when().is_some() && self.verdict.map(|(of, _)| of) != Some(edition)
        })
    }

    /// Whether the node has the resource as `spec` describes it.
    pub(crate) fn has_copy(&self, node: &NodeName, spec: &Step) -> bool {
        let copy = self.copies.get(node).filter(|copy| copy.whole);
        let template = copy.and_then(|copy| self.templates.get(&copy.edition));
        template.is_some_and(|template| template.spec.runs_the_same(spec))
    }

    /// Keeps those of these pins that it no longer has among its former ones.
    pub(crate) fn remember(&mut self, pins: BTreeMap<u32, NodeName>) {
        for (slot, node) in pins {
            if self.pins.get(&slot) != Some(&node) && !self.former_pins.contains(&node) {
                self.former_pins.push(node);
            }
        }
    }

    /// The nodes that have the current edition, and perhaps objects of an earlier one.
    pub fn unpruned(&self) -> impl Iterator<Item = &NodeName> {
        let due = |it: &ResourceCopy| it.whole && it.unpruned && Some(it.edition) == self.current;
        self.copies.iter().filter(move |(_, copy)| due(copy)).map(|(node, _)| node)
    }

    pub(crate) fn has_any_copy(&self) -> bool {
        self.copies.values().any(|copy| copy.whole)
    }
}
