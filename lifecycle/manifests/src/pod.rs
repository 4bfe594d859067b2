//! What a workload's pods are made from.

use serde_json::Value;

use crate::object::{Object, items};

/// A pod, or the template of a workload's pods.
#[derive(Clone, Copy)]
pub(crate) struct Pod<'a> {
    template: &'a Value,
    /// Whether the workload is ready only once a pod has started.
    pub is_awaited: bool,
}

/// An object in the pod's namespace that it mounts or takes variables from.
pub(crate) struct Input<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub optional: bool,
}

impl<'a> Pod<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let spec = &object.body["spec"];
        let is_idle = spec["replicas"] == 0 || spec["suspend"] == true;
        let (template, is_awaited) = match object.reference.group_and_kind() {
            ("", "Pod") => (&object.body, true),
            ("batch", "CronJob") => (&spec["jobTemplate"]["spec"]["template"], false),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "ReplicationController") => (&spec["template"], !is_idle),
            _ => return None,
        };
        Some(Self { template, is_awaited })
    }

    pub fn labels(self) -> &'a Value {
        &self.template["metadata"]["labels"]
    }

    pub fn account(self) -> &'a str {
        let named = |key: &str| self.template["spec"][key].as_str().filter(|name| !name.is_empty());
        named("serviceAccountName").or_else(|| named("serviceAccount")).unwrap_or("default")
    }

    pub fn priority_class(self) -> Option<&'a str> {
        self.template["spec"]["priorityClassName"].as_str()
    }

    pub fn inputs(self) -> Vec<Input<'a>> {
        let spec = &self.template["spec"];
        let mut inputs = Vec::new();
        let mut add = |kind: &'static str, source: &'a Value, key: &str| {
            let optional = source["optional"] == true;
            inputs.extend(source[key].as_str().map(|name| Input { kind, name, optional }));
        };
        for volume in items(&spec["volumes"]) {
            add("Secret", &volume["secret"], "secretName");
            add("ConfigMap", &volume["configMap"], "name");
            add("PersistentVolumeClaim", &volume["persistentVolumeClaim"], "claimName");
            for source in items(&volume["projected"]["sources"]) {
                add("Secret", &source["secret"], "name");
                add("ConfigMap", &source["configMap"], "name");
            }
        }
        for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
            for variable in items(&container["env"]) {
                add("Secret", &variable["valueFrom"]["secretKeyRef"], "name");
                add("ConfigMap", &variable["valueFrom"]["configMapKeyRef"], "name");
            }
            for source in items(&container["envFrom"]) {
                add("Secret", &source["secretRef"], "name");
                add("ConfigMap", &source["configMapRef"], "name");
            }
        }
        // The image may be public, or on the node already.
        let pulls = items(&spec["imagePullSecrets"]).iter().filter_map(|it| it["name"].as_str());
        inputs.extend(pulls.map(|name| Input { kind: "Secret", name, optional: true }));
        // Every namespace gets this one from the cluster.
        inputs.retain(|input| input.name != "kube-root-ca.crt");
        inputs
    }
}
