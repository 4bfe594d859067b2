//! Whether an object is ready, from its status. The rules follow those of kstatus, the library by
//! which Flux and Helm 4 judge, except that a Job must be complete and a Pod must not have failed.

use serde_json::Value;
use usher_manifests::Reference;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    Waiting(String),
    /// Nothing has acted on it, and the cluster may have nothing that ever will.
    Unanswered(String),
    Failed(String),
}

use Readiness::{Failed, Ready, Unanswered, Waiting};

/// What the object itself does not tell.
#[derive(Clone, Copy, Default)]
pub(super) struct Circumstances {
    /// It is a custom resource, and its CRD has the `status` subresource.
    pub expects_status: bool,
    /// A hook's Pod or Job is ready only once it has succeeded.
    pub is_hook: bool,
}

struct Status<'a>(&'a Value);

impl Status<'_> {
    fn condition(&self, kind: &str) -> &Value {
        let mut all = self.0["conditions"].as_array().into_iter().flatten();
        all.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    }

    fn holds(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn count(&self, key: &str) -> i64 {
        self.0[key].as_i64().unwrap_or(0)
    }

    fn explain(&self, what: &str, kind: &str) -> String {
        explain(what, self.condition(kind))
    }

    fn ready_by(&self, kind: &str) -> Readiness {
        if self.holds(kind) {
            Ready
        } else {
            Waiting(self.explain(&format!("it is not {kind}"), kind))
        }
    }
}

/// `object` has the live object's `spec` and `status`.
pub(super) fn of(
    reference: &Reference,
    generation: Option<i64>,
    object: &Value,
    circumstances: Circumstances,
) -> Readiness {
    let (spec, status) = (&object["spec"], Status(&object["status"]));
    let outdated =
        |of: &Value| of["observedGeneration"].as_i64().is_some_and(|seen| Some(seen) < generation);
    let unseen = || Waiting("its controller has not yet seen this version".to_owned());
    match reference.group_and_kind() {
        ("apps", kind @ ("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"))
        | ("", kind @ "ReplicationController") => {
            if status.0["observedGeneration"].as_i64() < generation {
                unseen()
            } else {
                rollout(kind, spec, &status)
            }
        }
        ("batch", "Job") if status.holds("Failed") => Failed(status.explain("it failed", "Failed")),
        ("batch", "Job") if status.holds("Complete") => Ready,
        ("batch", "Job") if spec["suspend"] == true && !circumstances.is_hook => Ready,
        ("batch", "Job") => Waiting("it is not complete".to_owned()),
        ("", "Pod") => pod(&status, circumstances.is_hook),
        ("", "PersistentVolumeClaim") => match status.0["phase"].as_str() {
            Some("Bound") => Ready,
            Some("Lost") => Failed("it has lost its volume".to_owned()),
            _ => Waiting("it is not bound to a volume".to_owned()),
        },
        ("", "Service")
            if spec["type"] == "LoadBalancer"
                && status.0["loadBalancer"]["ingress"][0].is_null() =>
        {
            Unanswered("its load balancer has no address".to_owned())
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            if status.condition("NamesAccepted")["status"] == "False" {
                Failed(status.explain("its names are not accepted", "NamesAccepted"))
            } else {
                status.ready_by("Established")
            }
        }
        ("apiregistration.k8s.io", "APIService") => status.ready_by("Available"),
        _ if outdated(status.0) || outdated(status.condition("Ready")) => unseen(),
        _ if status.holds("Stalled") && !outdated(status.condition("Stalled")) => {
            Failed(status.explain("it is Stalled", "Stalled"))
        }
        _ if status.holds("Reconciling") => {
            Waiting(status.explain("it is Reconciling", "Reconciling"))
        }
        _ if !status.condition("Ready").is_null() => status.ready_by("Ready"),
        _ if circumstances.expects_status
            && status.0.as_object().is_none_or(|it| it.is_empty()) =>
        {
            Unanswered("no controller has given it a status".to_owned())
        }
        _ => Ready,
    }
}

fn pod(status: &Status, is_hook: bool) -> Readiness {
    let containers = ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|key| status.0[key].as_array().into_iter().flatten());
    let waiting: Vec<&Value> =
        containers.map(|it| &it["state"]["waiting"]).filter(|it| !it.is_null()).collect();
    let crashing = waiting.iter().find(|it| it["reason"] == "CrashLoopBackOff");
    match (status.0["phase"].as_str(), crashing) {
        (Some("Succeeded"), _) => Ready,
        (Some("Failed"), _) => Failed(explain("it failed", status.0)),
        _ if is_hook => Waiting("it has not finished".to_owned()),
        (Some("Running"), Some(state)) => Failed(explain("a container keeps crashing", state)),
        (Some("Running"), None) => status.ready_by("Ready"),
        _ => Waiting(explain(
            "it is pending",
            waiting.first().copied().unwrap_or(status.condition("PodScheduled")),
        )),
    }
}

fn rollout(kind: &str, spec: &Value, status: &Status) -> Readiness {
    let count = |key| status.count(key);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let (wanted, updated, available, existing) = match kind {
        "DaemonSet" => (
            count("desiredNumberScheduled"),
            count("updatedNumberScheduled"),
            count("numberAvailable"),
            0,
        ),
        "StatefulSet" => {
            (replicas, count("updatedReplicas"), count("readyReplicas"), count("replicas"))
        }
        "Deployment" => {
            (replicas, count("updatedReplicas"), count("availableReplicas"), count("replicas"))
        }
        _ => (replicas, replicas, count("availableReplicas"), count("replicas")),
    };
    let strategy = &spec["updateStrategy"];
    let to_update = match strategy["type"].as_str() {
        Some("OnDelete") => 0,
        _ => wanted - strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0),
    };
    let behind = if updated < to_update {
        format!("{updated} of {to_update} pods are updated")
    } else if existing > wanted {
        format!("old pods are still there: {}", existing - wanted)
    } else if available < wanted {
        format!("{available} of {wanted} pods are available")
    } else {
        return Ready;
    };
    if status.condition("Progressing")["reason"] == "ProgressDeadlineExceeded" {
        Failed(status.explain(&behind, "Progressing"))
    } else if status.holds("ReplicaFailure") {
        Waiting(status.explain(&behind, "ReplicaFailure"))
    } else {
        Waiting(behind)
    }
}

fn explain(what: &str, condition: &Value) -> String {
    let details = ["reason", "message"].into_iter().filter_map(|key| condition[key].as_str());
    [what].into_iter().chain(details.filter(|text| !text.is_empty())).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// At generation 2.
    fn is_ready(kind: &str, spec: &Value, status: Value) -> bool {
        let (version, kind) = kind.rsplit_once('/').unwrap();
        let reference = Reference {
            api_version: version.into(),
            kind: kind.into(),
            namespace: None,
            name: "x".into(),
        };
        of(&reference, Some(2), &json!({"spec": spec, "status": status}), Circumstances::default())
            == Ready
    }

    #[test]
    fn a_workload_is_ready_only_once_rolled_out_at_its_current_generation() {
        for (kind, updated, available) in [
            ("apps/v1/Deployment", "updatedReplicas", "availableReplicas"),
            ("apps/v1/StatefulSet", "updatedReplicas", "readyReplicas"),
            ("apps/v1/DaemonSet", "updatedNumberScheduled", "numberAvailable"),
        ] {
            let spec = json!({"replicas": 2});
            let done = json!({"observedGeneration": 2, "replicas": 2, "desiredNumberScheduled": 2, updated: 2, available: 2});
            assert!(is_ready(kind, &spec, done.clone()) && !is_ready(kind, &spec, json!({})));
            for key in ["observedGeneration", updated, available] {
                let mut behind = done.clone();
                behind[key] = json!(1);
                assert!(!is_ready(kind, &spec, behind), "{kind} {key}");
            }
        }
    }

    #[test]
    fn an_old_pod_that_is_available_does_not_stand_in_for_a_new_one() {
        let status = json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 1, "availableReplicas": 1});
        assert!(!is_ready("apps/v1/Deployment", &json!({"replicas": 1}), status));
    }

    #[test]
    fn pods_that_the_strategy_leaves_alone_are_not_waited_for() {
        let status = json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 1, "readyReplicas": 3});
        for strategy in [json!({"type": "OnDelete"}), json!({"rollingUpdate": {"partition": 2}})] {
            assert!(is_ready(
                "apps/v1/StatefulSet",
                &json!({"replicas": 3, "updateStrategy": strategy}),
                status.clone()
            ));
        }
    }

    #[test]
    fn anything_else_goes_by_a_current_ready_condition_if_it_has_one() {
        let ready = |status: &str, generation: i64| {
            let condition =
                json!({"type": "Ready", "status": status, "observedGeneration": generation});
            is_ready("x.io/v1/Job", &Value::Null, json!({"conditions": [condition]}))
        };
        assert_eq!(
            [ready("True", 2), ready("True", 1), ready("False", 2), ready("Unknown", 2)],
            [true, false, false, false]
        );
        assert!(is_ready("x.io/v1/Job", &Value::Null, Value::Null));
    }

    #[test]
    fn a_stalled_or_reconciling_resource_is_not_ready_whatever_else_it_says() {
        for kind in ["Stalled", "Reconciling"] {
            let conditions = ["Ready", kind].map(|kind| json!({"type": kind, "status": "True"}));
            assert!(!is_ready("x.io/v1/Widget", &Value::Null, json!({"conditions": conditions})));
        }
        assert!(!is_ready("x.io/v1/Widget", &Value::Null, json!({"observedGeneration": 1})));
    }

    #[test]
    fn a_pod_that_runs_is_ready_unless_it_is_a_hook_or_keeps_crashing() {
        let mut status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        assert_eq!(pod(&Status(&status), false), Ready);
        assert!(matches!(pod(&Status(&status), true), Waiting(_)));
        status["containerStatuses"] =
            json!([{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
        assert!(matches!(pod(&Status(&status), false), Failed(_)));
    }
}
