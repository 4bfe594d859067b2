//! What can be known of a kind without a cluster.

use std::collections::HashMap;

use crate::object::{Object, Reference};

/// The group, kind, namespace and name under which a cluster has an object.
pub(crate) type Identity<'a> = (&'a str, &'a str, Option<&'a str>, &'a str);

/// Stands for the namespace of the kubeconfig's context, which only the node knows.
pub(crate) const CONTEXT_NAMESPACE: &str = "";

/// The built-in kinds, and those that some CRDs define.
pub(crate) struct Kinds<'a> {
    definitions: HashMap<(&'a str, &'a str), &'a Object>,
}

impl<'a> Kinds<'a> {
    pub fn new(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let definitions = objects.into_iter().filter_map(|it| Some((it.defines()?, it))).collect();
        Self { definitions }
    }

    /// `default` is the step's `namespace`. A kind that is not known is taken to have namespaces.
    pub fn identity<'r>(&self, reference: &'r Reference, default: Option<&'r str>) -> Identity<'r> {
        let (group, kind, namespace, name) = reference.key();
        let global = match self.definitions.get(&(group, kind)) {
            Some(definition) => definition.body["spec"]["scope"] == "Cluster",
            None => is_global(group, kind),
        };
        (group, kind, (!global).then(|| namespace.or(default).unwrap_or(CONTEXT_NAMESPACE)), name)
    }

    /// The name by which webhooks and roles refer to a kind.
    pub fn plural(&self, reference: &Reference) -> String {
        let definition = self.definitions.get(&reference.group_and_kind());
        if let Some(plural) = definition.and_then(|it| it.body["spec"]["names"]["plural"].as_str())
        {
            return plural.to_owned();
        }
        let kind = reference.kind.to_ascii_lowercase();
        match kind.strip_suffix('y') {
            Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ies"),
            _ if kind == "endpoints" => kind,
            _ if kind.ends_with(['s', 'x']) => kind + "es",
            _ => kind + "s",
        }
    }
}

/// Common kinds of the groups that no CRD can add to, each with its `apiVersion`.
const COMMON: [(&str, &str); 15] = [
    ("v1", "ConfigMap"),
    ("v1", "Endpoints"),
    ("v1", "Namespace"),
    ("v1", "PersistentVolume"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
];

/// The `apiVersion` and kind that were meant, if a common kind is misspelt or in the wrong group.
/// A kind that is like none of them passes: a later Kubernetes may have it.
pub(crate) fn mistaken_for(reference: &Reference) -> Option<(&'static str, &'static str)> {
    let (group, kind) = reference.group_and_kind();
    let kind = Some(kind).filter(|_| matches!(group, "" | "apps" | "batch"))?;
    let lower = kind.to_ascii_lowercase();
    let is_like = |known: &str| strsim::osa_distance(&lower, &known.to_ascii_lowercase()) <= 1;
    let (version, known) = COMMON.into_iter().find(|(_, known)| is_like(known))?;
    let is_right = known == kind && version.split_once('/').map_or("", |(own, _)| own) == group;
    (!is_right).then_some((version, known))
}

fn is_global(group: &str, kind: &str) -> bool {
    match group.strip_suffix(".k8s.io") {
        None => group.is_empty() && matches!(kind, "Namespace" | "Node" | "PersistentVolume"),
        Some(
            "admissionregistration"
            | "apiextensions"
            | "apiregistration"
            | "flowcontrol.apiserver"
            | "node",
        ) => true,
        Some("storage") => kind != "CSIStorageCapacity",
        Some(_) => matches!(
            kind,
            "CertificateSigningRequest"
                | "ClusterRole"
                | "ClusterRoleBinding"
                | "DeviceClass"
                | "GatewayClass"
                | "IngressClass"
                | "PriorityClass"
                | "ServiceCIDR"
                | "VolumeSnapshotClass"
        ),
    }
}
