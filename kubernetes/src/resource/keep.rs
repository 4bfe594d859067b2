//! Why an object is not deleted.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use usher_manifests::{Phase, keep_mark};

use super::inventory::Entry;
use super::refusal::{Attempt, setback};
use super::session::Session;
use crate::cluster::ask;

pub(super) fn by_kind(session: &Session<'_>, entry: &Entry) -> Option<String> {
    let manifests = session.resource.manifests;
    let (key, is_set) = match entry.reference.phase() {
        Phase::Namespaces => ("delete_namespaces", manifests.delete_namespaces),
        Phase::Definitions => ("delete_crds", manifests.delete_crds),
        _ if entry.reference.is_claim() => ("delete_claims", manifests.delete_claims),
        _ => return None,
    };
    (!is_set).then(|| format!("`{key}` is not set"))
}

pub(super) fn by_mark(live: &DynamicObject) -> Option<String> {
    keep_mark(&json!(live.metadata)).map(|mark| format!("it is marked with {mark}"))
}

/// A namespace or a CRD is kept if deleting it would take one of `staying`, or a volume claim that
/// is to be kept.
pub(super) async fn by_content(
    session: &Session<'_>,
    entry: &Entry,
    live: &DynamicObject,
    staying: &[&Entry],
) -> Attempt<Option<String>> {
    let (name, spec) = (&entry.reference.name, &live.data["spec"]);
    for other in staying.iter().filter(|other| entry.is_shared() && !other.is_shared()) {
        let (group, kind) = other.reference.group_and_kind();
        let is_inside = if entry.is_namespace() {
            session.namespace_of(other) == name
        } else {
            spec["group"] == group && spec["names"]["kind"] == kind
        };
        if is_inside
            && let Some((_, live)) = session.find(other).await?
            && (live.namespace().is_some() || !entry.is_namespace())
        {
            return Ok(Some(format!("{other} would go with it")));
        }
    }
    if !entry.is_namespace() || session.resource.manifests.delete_claims {
        return Ok(None);
    }
    // Also those that a StatefulSet or an operator made.
    let api = Api::<PersistentVolumeClaim>::namespaced(session.client.clone(), name);
    let claims = ask(api.list(&ListParams::default().limit(100))).await;
    let claims =
        claims.map_err(|error| setback("list the volume claims of", &entry.reference, error))?;
    let claim = claims.items.iter().find(|claim| claim.metadata.deletion_timestamp.is_none());
    Ok(claim.map(|claim| {
        format!("it holds the volume claim {}, and `delete_claims` is not set", claim.name_any())
    }))
}
