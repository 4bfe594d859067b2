//! Steps that exist until they are deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::balancers::KUBERNETES_NAME;
use super::{Command, Probe, RemoveWhen, format1};
use crate::blob::Digest;
use crate::keys::keys;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub provider: Provider,
    /// Runs on the node before each `create`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Command>,
    pub ready: Option<Probe>,
    pub cleanup: BTreeSet<Cleanup>,
    pub remove_when: Option<RemoveWhen>,
    /// Whether its objects are watched for drift. Those that format 1 installed are not.
    #[serde(default)]
    pub watched: bool,
}

impl Resource {
    pub fn new(provider: Provider) -> Self {
        let watched = matches!(provider, Provider::Kubernetes(_));
        let cleanup = BTreeSet::new();
        Self { provider, prepare: None, ready: None, cleanup, remove_when: None, watched }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Commands { create: Command, delete: Option<Command> },
    Kubernetes(Box<Manifests>),
}

keys! {
    #[derive(Default)]
    pub struct Manifests {
        /// For objects that name none. Created if it is missing.
        pub namespace: Option<String> = Checked(KUBERNETES_NAME).optional(),
        /// Default: $KUBECONFIG, ~/.kube/config, or the pod's account.
        pub kubeconfig: Option<String> = Path.optional(),
        /// Default: the kubeconfig's current context.
        pub context: Option<String> = Line.optional(),
        /// Take over objects that Helm or kubectl manage.
        #[serde(default)]
        pub adopt: bool = Flag.or("false"),
        /// Let pruning and deletion take CRDs, and so all their objects.
        pub delete_crds: bool = Flag.or("false"),
        /// Let pruning and deletion take namespaces, and so all that is in them.
        pub delete_namespaces: bool = Flag.or("false"),
        /// Let pruning and deletion take volume claims, and so their data.
        #[serde(default = "format1::delete_claims")]
        pub delete_claims: bool = Flag.or("false"),
        ..
        /// Files and folders, relative to the step's `dir`. Empty if there is a `render`.
        pub paths: Vec<String>,
        pub render: Option<Render>,
        /// Of the objects, where whoever applied the plan could read them: an edited manifest is then
        /// a changed plan. Without it every run applies them again.
        pub digest: Option<String>,
        /// The objects themselves, as the coordinator keeps them. Without it the node reads its own.
        pub blob: Option<Digest>,
    }
}

/// The user's own tool that makes the objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Render {
    Helm(Helm),
    /// A folder with a kustomization.
    Kustomize(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Helm {
    /// As `helm template` takes it.
    pub chart: String,
    /// Files; a later one wins.
    pub values: Vec<String>,
    /// May hold secrets, as `env` may.
    pub set: BTreeMap<String, String>,
    /// The step's name, unless the plan gives another.
    pub release: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    BeforeCreate,
    OnSuccess,
    OnFailure,
}
