//! Who owns which field of an object, as the API server records it in `managedFields`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::MANAGER;

/// The managers under which Helm and kubectl install. Edits by hand have other names.
pub(super) const INSTALLERS: [&str; 5] =
    ["helm", "kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied"];

pub(super) fn is_by(entry: &ManagedFieldsEntry, managers: &[&str]) -> bool {
    entry.subresource.as_deref().is_none_or(str::is_empty)
        && entry.manager.as_deref().is_some_and(|name| managers.contains(&name))
}

pub(super) fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    is_by(entry, &[MANAGER]) && entry.operation.as_deref() == Some("Apply")
}

/// The object's `managedFields` with all that Helm and kubectl own given to usher, so that the next
/// apply removes what the manifest lacks. `None` if they own nothing.
pub(super) fn taken_over(live: &DynamicObject) -> Option<Vec<ManagedFieldsEntry>> {
    let all = live.managed_fields().iter().cloned();
    let (taken, mut rest): (Vec<_>, Vec<_>) =
        all.partition(|entry| is_ours(entry) || is_by(entry, &INSTALLERS));
    let theirs = taken.iter().find(|entry| !is_ours(entry))?;
    let mut fields = json!({});
    for set in taken.iter().filter_map(|entry| entry.fields_v1.as_ref()) {
        unite(&mut fields, &set.0);
    }
    rest.push(ManagedFieldsEntry {
        manager: Some(MANAGER.to_owned()),
        operation: Some("Apply".to_owned()),
        fields_v1: Some(FieldsV1(fields)),
        ..theirs.clone()
    });
    Some(rest)
}

pub(super) fn unite(set: &mut Value, other: &Value) {
    for (key, children) in other.as_object().into_iter().flatten() {
        if set[key].is_null() {
            set[key] = json!({});
        }
        unite(&mut set[key], children);
    }
}

/// The path of a field that the manifest sets and that someone has since changed or removed.
///
/// Whoever changes a field takes it from its owner. So a field that usher still owns has not
/// drifted, even if the server wrote `1` for `1000m` or a webhook replaced its value.
pub(super) fn drifted(manifest: &Value, live: &DynamicObject) -> Option<String> {
    let mut owned = json!({});
    let entries = live.managed_fields().iter().filter(|it| is_ours(it) || is_meant_to_write(it));
    entries.filter_map(|it| it.fields_v1.as_ref()).for_each(|set| unite(&mut owned, &set.0));
    if owned == json!({}) {
        owned = Value::Null;
    }
    let mut wanted = manifest.clone();
    let fields = wanted.as_object_mut()?;
    fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
    if let Some(Value::Object(meta)) = fields.get_mut("metadata") {
        meta.retain(|key, _| ["labels", "annotations"].contains(&key.as_str()));
    }
    let path = difference(&wanted, &json!(live), &owned)?;
    Some(path.trim_start_matches('.').to_owned())
}

/// An autoscaler sets `replicas`. A controller that fills in a webhook's `caBundle` may rewrite its
/// rules too, as Knative's does.
fn is_meant_to_write(entry: &ManagedFieldsEntry) -> bool {
    let manager = entry.manager.as_deref().unwrap_or_default();
    if entry.subresource.as_deref() == Some("scale") {
        return manager == "kube-controller-manager";
    }
    let set = entry.fields_v1.as_ref();
    !manager.starts_with("kubectl")
        && set.is_some_and(|it| it.0.to_string().contains(r#""f:caBundle""#))
}

/// `owned` is the part of usher's field set for this place: null if it owns nothing here, and
/// empty if it owns the whole.
fn difference(wanted: &Value, live: &Value, owned: &Value) -> Option<String> {
    let members = owned.as_object();
    if members.is_some_and(|it| it.is_empty()) {
        return None;
    }
    match wanted {
        Value::Null => None,
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let owned = &owned[format!("f:{key}")];
            // A selector is owned as a whole, and a label added to it changes what it selects.
            let is_selector = key == "selector" || key == "nodeSelector";
            if is_selector && owned.is_null() && live[key].is_object() && live[key] != *value {
                return Some(format!(".{key}"));
            }
            let rest = difference(value, &live[key], owned)?;
            Some(format!(".{key}{rest}"))
        }),
        // A list that is owned as a whole has a new owner.
        Value::Array(items) if members.is_none() && !items.is_empty() => {
            let same = live.as_array().is_some_and(|live| {
                live.len() == items.len()
                    && items.iter().zip(live).all(|(a, b)| difference(a, b, owned).is_none())
            });
            (!same).then(String::new)
        }
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let present = || live.as_array().into_iter().flatten();
            let keyed = members.into_iter().flatten().filter_map(|(key, owned)| {
                Some((serde_json::from_str::<Value>(key.strip_prefix("k:")?).ok()?, owned))
            });
            // A key may have a part that the manifest leaves to its default, such as `protocol`.
            let agrees = |key: &Value, item: &Value| {
                let mut parts = key.as_object().into_iter().flatten();
                parts.all(|(name, value)| item[name].is_null() || item[name] == *value)
            };
            let mut differences: Vec<Option<String>> = keyed
                .filter(|(key, _)| item.is_object() && agrees(key, item))
                .filter_map(|(key, owned)| Some((present().find(|it| agrees(&key, it))?, owned)))
                .map(|(live, owned)| difference(item, live, owned))
                .collect();
            if differences.contains(&None)
                || present().any(|live| difference(item, live, &Value::Null).is_none())
            {
                return None;
            }
            Some(format!("[{index}]{}", differences.pop().flatten().unwrap_or_default()))
        }),
        // An empty text is a placeholder, as for a `caBundle` that a controller fills in.
        _ if wanted == live || wanted == "" => None,
        // The server leaves out these.
        _ if live.is_null() && (wanted == false || wanted == 0) => None,
        _ => Some(String::new()),
    }
}
