//! A plan that has been checked, with its variables and defaults filled in. This is what is stored.

pub mod balancers;
mod files;
pub mod format1;
mod http;
mod process;
mod resource;
mod rollout;
mod router;
mod service;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::balancers::Balancer;
pub use self::files::{File, FileName, Files, Inputs, OnChange, Reload, change_of_files};
pub use self::http::{Network, Statuses, check_header};
pub use self::process::{Check, Command, Context, Hook, Port, Ports, Probe, Signal, Stop};
pub use self::resource::{Cleanup, Helm, Manifests, Provider, Render, Resource};
pub use self::rollout::{Amount, CanaryStep, Promote, Rollout, Share};
pub use self::router::{BalancerKind, Former, Place, Router, Succession};
pub use self::service::{Drain, OnNodeLoss, RemoveWhen, Restart, Service};
pub use self::source::Source;
use crate::blob::Digest;
use crate::ids::{PlanName, StepId, StepName};
use crate::keys::keys;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub name: PlanName,
    pub stages: Vec<Stage>,
    pub steps: BTreeMap<StepName, Arc<Step>>,
    /// `on_failure: rollback`.
    pub rollback_on_failure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// The steps that open the next stage. `None` is all of this stage's own.
    pub wait_for: Option<BTreeSet<StepName>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// An index into the plan's stages; 0 where it has none.
    pub stage: usize,
    /// Those of its own plan. [`Self::all_needs`] has the others too.
    pub needs: BTreeSet<StepName>,
    /// What it needs of other plans.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub foreign_needs: BTreeSet<StepId>,
    pub uses: BTreeSet<StepName>,
    pub nodes: Labels,
    pub replicas: Replicas,
    pub context: Context,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: Files,
    /// The needed services whose addresses its instances are kept up to date with, and how.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub follows: BTreeMap<StepId, OnChange>,
    pub deadline: Duration,
    pub diagnose: Option<Command>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replicas {
    /// 0 only for services and routers.
    Count(u32),
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Service(Box<Service>),
    Job(Job),
    Resource(Resource),
    Router(Router),
}

keys! {
    pub struct Job {
        /// The job's command.
        pub run: Command = Command.required(),
        /// Repeatable. Runs on the node before each attempt, and outside its timeout.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub prepare: Option<Command> = Command.optional(),
        /// The runs that it is part of.
        pub when: BTreeSet<When> =
            List(&Word(&["install", "upgrade", "rollback", "remove", "failure"]))
                .or("install, upgrade"),
        /// Of one attempt. Default: none.
        pub timeout: Option<Duration> = PositiveDuration.optional(),
        /// Attempts after the first.
        pub retries: u32 = Count(0, 1000).or("0"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Install,
    Upgrade,
    Rollback,
    Remove,
    Failure,
}

impl Plan {
    /// The same plan, with another number of one step's replicas.
    pub fn scaled(&self, step: &StepName, replicas: u32) -> Self {
        let mut plan = self.clone();
        if let Some(step) = plan.steps.get_mut(step) {
            Arc::make_mut(step).replicas = Replicas::Count(replicas);
        }
        plan
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Service(_) => "service",
            Self::Job(_) => "job",
            Self::Resource(_) => "resource",
            Self::Router(_) => "router",
        }
    }
}

impl Step {
    pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);

    /// One replica on any node, needing nothing.
    pub fn new(kind: Kind) -> Self {
        Self {
            stage: 0,
            needs: BTreeSet::new(),
            foreign_needs: BTreeSet::new(),
            uses: BTreeSet::new(),
            nodes: Labels::new(),
            replicas: Replicas::Count(1),
            context: Context::default(),
            files: Files::new(),
            follows: BTreeMap::new(),
            deadline: Self::DEFAULT_DEADLINE,
            diagnose: None,
            kind,
        }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Kind::Service(service) = &self.kind { Some(service) } else { None }
    }

    pub fn job(&self) -> Option<&Job> {
        if let Kind::Job(job) = &self.kind { Some(job) } else { None }
    }

    pub fn resource(&self) -> Option<&Resource> {
        if let Kind::Resource(resource) = &self.kind { Some(resource) } else { None }
    }

    pub fn router(&self) -> Option<&Router> {
        if let Kind::Router(router) = &self.kind { Some(router) } else { None }
    }

    pub fn manifests(&self) -> Option<&Manifests> {
        if let Provider::Kubernetes(it) = &self.resource()?.provider { Some(it) } else { None }
    }

    pub fn manifests_mut(&mut self) -> Option<&mut Manifests> {
        let Kind::Resource(resource) = &mut self.kind else { return None };
        if let Provider::Kubernetes(it) = &mut resource.provider { Some(it) } else { None }
    }

    /// What the coordinator keeps for it: its Kubernetes objects, and its files.
    pub fn blobs(&self) -> impl Iterator<Item = &Digest> {
        let objects = self.manifests().and_then(|manifests| manifests.blob.as_ref());
        objects.into_iter().chain(self.files.values().filter_map(|file| file.content.as_ref()))
    }

    pub fn reload(&self) -> Option<&Reload> {
        self.service()?.reload.as_ref()
    }

    pub fn remove_when(&self) -> Option<&RemoveWhen> {
        match &self.kind {
            Kind::Service(service) => service.remove_when.as_ref(),
            Kind::Resource(resource) => resource.remove_when.as_ref(),
            Kind::Job(_) | Kind::Router(_) => None,
        }
    }

    pub fn is_singleton(&self) -> bool {
        self.service().is_some_and(|service| service.singleton)
    }

    /// Whether each instance stays on its node, with its data.
    pub fn is_pinned(&self) -> bool {
        self.service().is_some_and(|service| service.on_node_loss == OnNodeLoss::Wait)
    }

    /// Whether both are services with the same fixed port.
    pub fn shares_a_port(&self, other: &Self) -> bool {
        let (Some(own), Some(other)) = (self.service(), other.service()) else { return false };
        own.fixed_ports().any(|port| other.fixed_ports().any(|other| other == port))
    }

    /// Whether a node can hold only one of its replicas.
    pub fn is_exclusive(&self) -> bool {
        match &self.kind {
            Kind::Service(service) => service.fixed_ports().next().is_some() && !service.singleton,
            Kind::Resource(_) | Kind::Router(_) => true,
            Kind::Job(_) => false,
        }
    }

    /// Whether the plan does not show if it has changed: its manifests are only on its node.
    pub fn is_opaque(&self) -> bool {
        self.manifests().is_some_and(|it| it.digest.is_none() && it.blob.is_none())
    }

    /// All that it needs, in `plan`, which is its own, and in others.
    pub fn all_needs<'a>(&'a self, plan: &'a PlanName) -> impl Iterator<Item = StepId> {
        let own = self.needs.iter().map(|step| StepId { plan: plan.clone(), step: step.clone() });
        own.chain(self.foreign_needs.iter().cloned())
    }

    /// What it needs or uses in its own plan: all there that must outlast it.
    pub fn dependencies(&self) -> impl Iterator<Item = &StepName> {
        self.needs.union(&self.uses)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.nodes.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// Whether what was started or created from `self` can stay when the plan says `other`. It may
    /// need a reload.
    pub fn runs_the_same(&self, other: &Self) -> bool {
        self.context == other.context
            && change_of_files(&self.files, &other.files) != Some(OnChange::Restart)
            && match (&self.kind, &other.kind) {
                (Kind::Service(a), Kind::Service(b)) => {
                    (&a.run, &a.version, &a.ports, &a.prepare, a.singleton)
                        == (&b.run, &b.version, &b.ports, &b.prepare, b.singleton)
                }
                (Kind::Resource(a), Kind::Resource(b)) => {
                    (&a.ready, &a.prepare) == (&b.ready, &b.prepare)
                        && match (&a.provider, &b.provider) {
                            (
                                Provider::Commands { create: a, .. },
                                Provider::Commands { create: b, .. },
                            ) => a == b,
                            (a, b) => a == b,
                        }
                }
                (a, b) => a == b,
            }
    }
}
