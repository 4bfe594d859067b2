//! Steps that exist until they are deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Command, Probe, RemoveWhen, format1};
use crate::blob::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub provider: Provider,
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
        Self { provider, ready: None, cleanup: BTreeSet::new(), remove_when: None, watched }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Commands { create: Command, delete: Option<Command> },
    Kubernetes(Box<Manifests>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifests {
    /// Files and folders, relative to the step's `dir`. Empty if there is a `render`.
    pub paths: Vec<String>,
    pub render: Option<Render>,
    /// For objects that name none.
    pub namespace: Option<String>,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
    /// Whether to take over objects that Helm or kubectl manage.
    #[serde(default)]
    pub adopt: bool,
    /// Whether pruning and deletion may take CRDs, namespaces, and volume claims.
    pub delete_crds: bool,
    pub delete_namespaces: bool,
    #[serde(default = "format1::delete_claims")]
    pub delete_claims: bool,
    /// Of the objects, where whoever applied the plan could read them: an edited manifest is then a
    /// changed plan. Without it every run applies them again.
    pub digest: Option<String>,
    /// The objects themselves, as the coordinator keeps them. Without it the node reads its own files.
    pub blob: Option<Digest>,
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
