//! An object, what names it, and where its kind comes in the order.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::generated::Generated;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    /// As the manifest has it. Whether the kind has namespaces only the API server knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

/// An object of the manifests.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub reference: Reference,
    pub place: Place,
    pub body: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) generated: Vec<Generated>,
}

/// Where an object begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: Arc<str>,
    /// From 1.
    pub line: usize,
}

/// The order of objects between which nothing else is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Namespaces,
    Definitions,
    /// Accounts, roles, configuration, storage, Services: what pods need.
    Supports,
    Workloads,
    /// After the workloads, which they would otherwise keep from being created to serve them.
    Webhooks,
    /// Deleted first, while the controllers that must finalize them still run.
    Custom,
}

impl Reference {
    /// The group is empty for the core API.
    pub fn group_and_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }

    pub fn group_and_kind(&self) -> (&str, &str) {
        (self.group_and_version().0, &self.kind)
    }

    pub fn is_job(&self) -> bool {
        self.group_and_kind() == ("batch", "Job")
    }

    pub fn is_secret(&self) -> bool {
        self.group_and_kind() == ("", "Secret")
    }

    /// Whether deleting it can delete a volume's data.
    pub fn is_claim(&self) -> bool {
        matches!(self.group_and_kind(), ("", "PersistentVolumeClaim" | "PersistentVolume"))
    }

    pub(crate) fn is_definition(&self) -> bool {
        self.group_and_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether it runs once, to an end.
    pub(crate) fn completes(&self) -> bool {
        self.is_job() || self.group_and_kind() == ("", "Pod")
    }

    /// The same for every version of one object.
    pub fn key(&self) -> (&str, &str, Option<&str>, &str) {
        (self.group_and_version().0, &self.kind, self.namespace.as_deref(), &self.name)
    }

    pub fn phase(&self) -> Phase {
        match self.group_and_kind() {
            ("", "Namespace") => Phase::Namespaces,
            ("apiextensions.k8s.io", _) => Phase::Definitions,
            ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => Phase::Workloads,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Phase::Webhooks,
            (group, _) if !group.contains('.') => Phase::Supports,
            (group, _) => match group.strip_suffix(".k8s.io") {
                Some("rbac.authorization" | "storage" | "scheduling" | "networking" | "node") => {
                    Phase::Supports
                }
                _ => Phase::Custom,
            },
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Leaves out the body, so that no log can hold a Secret's data.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.reference, self.place)
    }
}

impl Object {
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    /// The group and kind that it defines, if it is a CRD.
    pub(crate) fn defines(&self) -> Option<(&str, &str)> {
        let spec = self.reference.is_definition().then(|| &self.body["spec"])?;
        Some((spec["group"].as_str()?, spec["names"]["kind"].as_str()?))
    }
}

/// The mark in an object's `metadata` by which Helm, Argo CD or Flux is told to leave it. Argo CD
/// has one for pruning and one for removal; either counts for both, as a wrong guess loses data.
pub fn keep_mark(metadata: &Value) -> Option<&'static str> {
    const FLUX: &str = "kustomize.toolkit.fluxcd.io/prune";
    let has = |part: &str, key: &str, wanted: &str| {
        let words = metadata[part][key].as_str().unwrap_or_default();
        words.split(',').any(|word| word.trim().eq_ignore_ascii_case(wanted))
    };
    if has("annotations", "helm.sh/resource-policy", "keep") {
        return Some("helm.sh/resource-policy: keep");
    }
    if has("annotations", FLUX, "disabled") || has("labels", FLUX, "disabled") {
        return Some("kustomize.toolkit.fluxcd.io/prune: disabled");
    }
    ["Prune=false", "Delete=false", "Prune=confirm", "Delete=confirm"]
        .into_iter()
        .find(|option| has("annotations", "argocd.argoproj.io/sync-options", option))
}

/// The items of a list, and none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a list of words has this one, or `*`.
pub(crate) fn covers(list: &Value, word: &str) -> bool {
    items(list).iter().any(|item| item == word || item == "*")
}

/// SHA-256, in hexadecimal.
pub fn hash(parts: impl IntoIterator<Item = String>) -> String {
    let hasher = parts.into_iter().fold(Sha256::new(), Sha256::chain_update);
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
