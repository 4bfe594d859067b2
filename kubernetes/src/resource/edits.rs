//! What a server-side apply would leave in the way of the manifest, because usher does not own it.
//! usher takes it first, and the apply then removes it as a field that the manifest lacks.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Map, Value, json};
use usher_manifests::Reference;

use super::fields::{INSTALLERS, is_by, is_ours, unite};

/// The object's `managedFields` with all that is in the way given to usher. `None` if nothing is.
pub(super) fn claimed(
    reference: &Reference,
    manifest: &Value,
    live: &DynamicObject,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut all = live.managed_fields().to_vec();
    let mut ours = all.remove(all.iter().position(is_ours)?);
    let (object, mut taken) = (json!(live), json!({}));
    let strategy = former_strategy(reference, manifest, &object);
    for entry in &mut all {
        // An installer's fields from before usher came are no edit. Times are whole seconds.
        let is_later =
            entry.time > ours.time || (entry.time == ours.time && !is_by(entry, &INSTALLERS));
        let is_edit = is_later
            && entry.operation.as_deref() == Some("Update")
            && entry.subresource.as_deref().is_none_or(str::is_empty);
        let Some(FieldsV1(set)) = &mut entry.fields_v1 else { continue };
        if is_edit {
            unite(&mut taken, &take_substitutes(set, manifest, &object));
        }
        if let Some(key) = strategy
            && let Some(Value::Object(set)) = set.pointer_mut(&format!("/f:spec/f:{key}"))
        {
            set.remove("f:rollingUpdate");
        }
    }
    if let Some(key) = strategy {
        let set = &mut taken["f:spec"][format!("f:{key}")]["f:rollingUpdate"];
        set["."] = json!({});
        let settings = object["spec"][key]["rollingUpdate"].as_object().into_iter().flatten();
        settings.for_each(|(name, _)| set[format!("f:{name}")] = json!({}));
    }
    if taken == json!({}) {
        return None;
    }
    unite(&mut ours.fields_v1.as_mut()?.0, &taken);
    all.push(ours);
    Some(all)
}

/// The key of a strategy whose `rollingUpdate`, which the server fills in, the manifest's type forbids.
fn former_strategy(reference: &Reference, manifest: &Value, live: &Value) -> Option<&'static str> {
    let (key, forbidding) = match reference.group_and_kind() {
        ("apps", "Deployment") => ("strategy", "Recreate"),
        ("apps", "StatefulSet") => ("updateStrategy", "OnDelete"),
        _ => return None,
    };
    let is_set = |object: &Value| !object["spec"][key]["rollingUpdate"].is_null();
    (manifest["spec"][key]["type"] == forbidding && is_set(live) && !is_set(manifest))
        .then_some(key)
}

/// Takes out of an editor's field set, and returns, the items that it has made in lists which lack
/// an item of the manifest. To the server, an item whose key is edited is such a new one.
fn take_substitutes(set: &mut Value, wanted: &Value, live: &Value) -> Value {
    let mut taken = Map::new();
    let Some(members) = set.as_object_mut() else { return taken.into() };
    members.retain(|name, set| {
        let key = name.strip_prefix("k:").and_then(|key| serde_json::from_str::<Value>(key).ok());
        let inner = match (name.strip_prefix("f:"), &key) {
            (Some(field), _) => Some((&wanted[field], &live[field])),
            (None, Some(key)) => item(wanted, key, key).zip(item(live, key, key)),
            (None, None) => return true,
        };
        if let Some((wanted, live)) = inner {
            let within = take_substitutes(set, wanted, live);
            if within == json!({}) {
                return true;
            }
            taken.insert(name.clone(), within);
            // An empty set would stand for the whole field.
            return *set != json!({});
        }
        let mut items = wanted.as_array().into_iter().flatten();
        let is_substitute = !set["."].is_null()
            && key.is_some_and(|key| items.any(|wanted| item(live, &key, wanted).is_none()));
        if is_substitute {
            taken.insert(name.clone(), set.take());
        }
        !is_substitute
    });
    taken.into()
}

/// The item of a list that is `like` another in the fields that `key` has.
fn item<'a>(list: &'a Value, key: &Value, like: &Value) -> Option<&'a Value> {
    let part = |item: &Value, name: &str| match &item[name] {
        Value::Null if name == "protocol" => json!("TCP"),
        value => value.clone(),
    };
    list.as_array()?.iter().find(|item| {
        key.as_object().into_iter().flatten().all(|(name, _)| {
            // Any other part that a manifest leaves out has a default that only the server knows.
            let (a, b) = (part(item, name), part(like, name));
            a == b || a.is_null() || b.is_null()
        })
    })
}
