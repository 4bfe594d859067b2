//! Secrets as they are sent, and as pods use them.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

fn base64(bytes: &[u8]) -> String {
    json!(ByteString(bytes.to_vec())).as_str().unwrap_or_default().to_owned()
}

/// Moves `stringData` into `data`. The API server does the same, but then knows no owner for those
/// keys, and would never remove one.
pub(super) fn encode(secret: &mut Value) {
    let Some(plain) = secret["stringData"].as_object().cloned() else { return };
    let well_formed = plain.values().all(Value::is_string)
        && (secret["data"].is_null() || secret["data"].is_object());
    if let Some(fields) = secret.as_object_mut().filter(|_| well_formed) {
        fields.remove("stringData");
        for (key, value) in plain {
            secret["data"][key] = json!(base64(value.as_str().unwrap_or_default().as_bytes()));
        }
    }
}

/// The names of the Secrets that a pod's spec mounts or reads into its environment.
pub(super) fn used_by(spec: &Value, names: &mut BTreeSet<String>) {
    match spec {
        Value::Array(items) => items.iter().for_each(|item| used_by(item, names)),
        Value::Object(fields) => {
            for (key, value) in fields {
                if ["secret", "secretRef", "secretKeyRef"].contains(&key.as_str()) {
                    let name = value["secretName"].as_str().or(value["name"].as_str());
                    names.extend(name.map(str::to_owned));
                }
                used_by(value, names);
            }
        }
        _ => {}
    }
}
