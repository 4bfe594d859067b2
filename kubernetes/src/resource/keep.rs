//! Why an object is not deleted.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use usher_manifests::{Phase, keep_mark};

use super::record::{Entry, Spares, Standing};
use super::refusal::{Attempt, setback};
use super::session::Session;
use crate::cluster::ask;

pub(super) fn by_kind(session: &Session<'_>, entry: &Entry) -> Option<String> {
    match entry.reference.phase() {
        Phase::Namespaces => unset(session, entry, "delete_namespaces", |it| it.namespaces),
        Phase::Definitions => unset(session, entry, "delete_crds", |it| it.crds),
        _ if entry.reference.is_claim() => unset(session, entry, "delete_claims", |it| it.claims),
        _ => None,
    }
}

fn unset(
    session: &Session<'_>,
    entry: &Entry,
    key: &str,
    spares: fn(Spares) -> bool,
) -> Option<String> {
    if spares(Spares::of(session.resource.manifests)) {
        return Some(format!("`{key}` is not set"));
    }
    (entry.standing == Standing::Dropped && spares(entry.spares))
        .then(|| format!("`{key}` was not set in the revision that was rolled back"))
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
    let why = unset(session, entry, "delete_claims", |it| it.claims);
    let Some(why) = why.filter(|_| entry.is_namespace()) else { return Ok(None) };
    // Also those that a StatefulSet or an operator made.
    let api = Api::<PersistentVolumeClaim>::namespaced(session.client.clone(), name);
    let claims = ask(api.list(&ListParams::default().limit(100))).await;
    let claims =
        claims.map_err(|error| setback("list the volume claims of", &entry.reference, error))?;
    let claim = claims.items.iter().find(|claim| claim.metadata.deletion_timestamp.is_none());
    Ok(claim.map(|claim| format!("it holds the volume claim {}, and {why}", claim.name_any())))
}
