//! What would go with a namespace or a CRD. The cluster is asked, because other plans may have
//! their inventories anywhere, and no inventory lists what a removal has kept.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::discovery::{Discovery, Scope, verbs};
use kube::{Api, ResourceExt};
use serde_json::json;
use usher_manifests::keep_mark;

use super::record::Entry;
use super::refusal::{Attempt, setback};
use super::session::{OWNER, Objects, Session};
use crate::cluster::ask;

const PAGE: u32 = 500;

/// Why it must stay, if it holds an object that is marked to be kept, or is of a step other than
/// the `known` ones.
pub(super) async fn foreign(
    session: &Session<'_>,
    entry: &Entry,
    live: &DynamicObject,
    known: &[String],
) -> Attempt<Option<String>> {
    if !entry.is_shared() || live.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    for (kind, api) in kinds(session, entry, live).await? {
        let mut params = ListParams::default().limit(PAGE);
        loop {
            let page = match ask(api.list_metadata(&params)).await {
                Ok(page) => page,
                Err(error) if matches!(error.code(), Some(404 | 405)) => break,
                Err(error) if error.code() == Some(403) => {
                    return Ok(Some(format!(
                        "usher may not list each {kind} that would go with it"
                    )));
                }
                Err(error) => return Err(setback("list what goes with", &entry.reference, error)),
            };
            // Controllers copy annotations to what they make, as a Deployment's to its ReplicaSets.
            let independent = page.items.iter().filter(|it| {
                it.metadata.deletion_timestamp.is_none()
                    && !it.owner_references().iter().any(|owner| owner.controller == Some(true))
            });
            for object in independent {
                let owner = object.annotations().get(OWNER).filter(|step| !known.contains(step));
                let why = match (owner, keep_mark(&json!(object.metadata))) {
                    (Some(step), _) => format!("belongs to {step}"),
                    (None, Some(mark)) => format!("is marked with {mark}"),
                    (None, None) => continue,
                };
                let name = object.name_any();
                return Ok(Some(format!("{kind} {name}, which {why}, would go with it")));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(None)
}

async fn kinds(
    session: &Session<'_>,
    entry: &Entry,
    live: &DynamicObject,
) -> Attempt<Vec<(String, Objects)>> {
    let client = &session.client;
    if !entry.is_namespace() {
        let spec = &live.data["spec"];
        let versions = spec["versions"].as_array().into_iter().flatten();
        // The stored version needs no conversion, whose webhook may be gone by now.
        let served = versions.filter(|it| it["served"] == true);
        let Some(version) = served.max_by_key(|it| it["storage"] == true) else {
            return Ok(Vec::new());
        };
        let [group, version, kind, plural] =
            [&spec["group"], &version["name"], &spec["names"]["kind"], &spec["names"]["plural"]]
                .map(|it| it.as_str().unwrap_or_default());
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        return Ok(vec![(kind.to_owned(), Api::all_with(client.clone(), &resource))]);
    }
    let discovery = ask(Discovery::new(client.clone()).run()).await;
    let discovery =
        discovery.map_err(|error| setback("look up the kinds in", &entry.reference, error))?;
    let all =
        discovery.groups_alphabetical().into_iter().flat_map(|it| it.resources_by_stability());
    let inside = all.filter(|(resource, can)| {
        can.scope == Scope::Namespaced
            && [verbs::LIST, verbs::DELETE].iter().all(|verb| can.supports_operation(verb))
            && resource.kind != "Event"
    });
    let api = |resource: &ApiResource| {
        Api::namespaced_with(client.clone(), &entry.reference.name, resource)
    };
    Ok(inside.map(|(resource, _)| (resource.kind.clone(), api(&resource))).collect())
}
