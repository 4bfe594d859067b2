//! A StatefulSet replaces no pod while one is not ready, even if that one's template is the fault
//! and has been taken back. Kubernetes leaves deleting it to the user.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, ResourceExt};

use super::record::Entry;
use super::session::Session;
use super::{diagnose, object};

/// Deletes the unready pods that the rollout is to replace and that cannot be serving or recovering:
/// those of a revision that was given up halfway, and those that never started. Of any other such
/// pod, or one that it cannot delete, it returns what to tell the user.
pub(super) async fn release(session: &Session<'_>, set: &DynamicObject) -> Option<String> {
    let (spec, status) = (&set.data["spec"], &set.data["status"]);
    let strategy = &spec["updateStrategy"];
    if strategy["type"] == "OnDelete"
        || status["observedGeneration"].as_i64() != set.metadata.generation
        || status["updatedReplicas"] == status["replicas"]
    {
        return None;
    }
    let (latest, settled) = (status["updateRevision"].as_str()?, &status["currentRevision"]);
    let first = spec["ordinals"]["start"].as_u64().unwrap_or(0)
        + strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let namespace = set.namespace()?;
    let api =
        Api::namespaced_with(session.client.clone(), &namespace, &ApiResource::erase::<Pod>(&()));
    let pods = match diagnose::pods(session, set).await {
        Ok(pods) => pods,
        Err(error) => return Some(format!("cannot see whether an old pod holds it up: {error}")),
    };
    let mut note = None;
    for pod in pods {
        let (name, status) = (pod.name_any(), &pod.data["status"]);
        let Some(revision) = pod.labels().get("controller-revision-hash") else { continue };
        let ordinal = name.rsplit('-').next().and_then(|it| it.parse::<u64>().ok());
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_stuck = revision != latest
            && ordinal >= Some(first)
            && pod.metadata.deletion_timestamp.is_none()
            && pod.owner_references().iter().any(|it| Some(&it.uid) == set.metadata.uid.as_ref())
            && !conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        if !is_stuck {
            continue;
        }
        let advice = format!("pod {name} has an old template and is not ready");
        // An init container may be restoring data.
        let mut inits = status["initContainerStatuses"].as_array().into_iter().flatten();
        let is_idle =
            status["phase"] == "Pending" && inits.all(|it| it["state"]["running"].is_null());
        if settled == revision.as_str() && !is_idle {
            note = Some(format!("{advice}; if it cannot recover, delete it"));
            continue;
        }
        let entry = Entry::core("Pod", Some(&namespace), &name);
        match object::request_deletion(&api, &entry, &pod).await {
            Ok(()) => session.voice.did(format!("deleted {entry}, which held up the rollout")),
            Err(setback) => note = Some(format!("{advice}; {}", setback.text())),
        }
    }
    note
}
