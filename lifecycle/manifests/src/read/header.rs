//! An object's kind and metadata: the part that is the same for every kind.

use std::collections::HashSet;

use serde_json::Value;

use crate::kinds;
use crate::object::{Object, Reference, hash};
use crate::secrets::from_base64;

/// What `kubectl get -o yaml` adds. It would tie the object to one moment in one cluster.
const OF_THE_MOMENT: [&str; 5] =
    ["resourceVersion", "uid", "managedFields", "creationTimestamp", "generation"];
/// The API server cuts a `generateName` to this, and adds five characters.
const PREFIX_BYTES: usize = 58;
const ANNOTATION_BYTES: usize = 256 << 10;

/// Checks an object, gives it a name if it has only a prefix, and returns what names it.
pub(super) fn settle(body: &mut Value, earlier: &[Object]) -> Result<Reference, String> {
    if !body.is_object() {
        return Err("this document is not a mapping, and so no Kubernetes object".to_owned());
    }
    let api_version = word(&body["apiVersion"], "apiVersion", "-./")?;
    let kind = word(&body["kind"], "kind", "-")?;
    if api_version.split('/').count() > 2 || api_version.split('/').any(is_dots) {
        return Err("`apiVersion` is not valid: write `GROUP/VERSION`, or `v1`".to_owned());
    }
    if api_version.starts_with("kustomize.config.k8s.io/") {
        return Err("this is a kustomization; give its folder, to have it rendered".to_owned());
    }
    if let Some(Value::Object(meta)) = body.get_mut("metadata") {
        meta.retain(|key, _| !OF_THE_MOMENT.contains(&key.as_str()));
    }
    if let Some(name) = generated_name(body, earlier) {
        body["metadata"]["name"] = name.into();
    }
    let meta = &body["metadata"];
    let namespace = match &meta["namespace"] {
        value if value.is_null() || value == "" => None,
        value => Some(text(value, "metadata.namespace")?.to_owned()),
    };
    if namespace.as_deref().is_some_and(|name| !is_dns_name(name, "-", 63)) {
        return Err(format!("`metadata.namespace` is not valid: {LABEL_RULE}"));
    }
    let name = text(&meta["name"], "metadata.name")?.to_owned();
    let reference = Reference { api_version, kind, namespace, name };
    if let Some((version, kind)) = kinds::mistaken_for(&reference) {
        return Err(format!("Kubernetes has no such kind; did you mean `{kind}` in `{version}`?"));
    }
    check_name(&reference).map_err(|rule| format!("`metadata.name` is not valid: {rule}"))?;
    check_texts(meta, "labels", |value| value.len() <= 63 && is_label_value(value))?;
    if check_texts(meta, "annotations", |_| true)? > ANNOTATION_BYTES {
        return Err("`metadata.annotations` is over Kubernetes' limit of 256 KiB".to_owned());
    }
    if matches!(reference.group_and_kind(), ("", "Secret" | "ConfigMap")) {
        for part in ["data", "stringData", "binaryData"] {
            let mut values = body[part].as_object().into_iter().flat_map(|map| map.values());
            if values.any(|value| !value.is_string() && !value.is_null()) {
                return Err(format!("a value under `{part}` is not text; put it in quotes"));
            }
        }
    }
    let encoded = match reference.group_and_kind() {
        ("", "Secret") => Some(("data", "stringData")),
        ("", "ConfigMap") => Some(("binaryData", "data")),
        _ => None,
    };
    if let Some((part, plain)) = encoded {
        let mut values = body[part].as_object().into_iter().flatten();
        let is_bad = |value: &Value| value.as_str().is_some_and(|it| from_base64(it).is_none());
        if let Some((key, _)) = values.find(|(_, value)| is_bad(value)) {
            let key = usher_model::text::head(key, 120);
            return Err(format!(
                "`{key}` under `{part}` is not base64; put plain text under `{plain}`"
            ));
        }
    }
    Ok(reference)
}

/// A name that follows from the object keeps applying idempotent: a Job runs again when it changes.
fn generated_name(body: &Value, earlier: &[Object]) -> Option<String> {
    let meta = &body["metadata"];
    let unnamed = meta["name"].is_null() || meta["name"] == "";
    let prefix = meta["generateName"].as_str().filter(|prefix| unnamed && !prefix.is_empty())?;
    let prefix = usher_model::text::head(prefix, PREFIX_BYTES);
    let taken: HashSet<&str> = earlier.iter().map(|it| it.reference.name.as_str()).collect();
    let digest = hash([body.to_string()]);
    // Two equal objects of this sort are two objects, and not one that is written twice.
    (0_usize..)
        .map(|twin| format!("{prefix}{}", &hash([digest.clone(), twin.to_string()])[..5]))
        .find(|name| !taken.contains(name.as_str()))
}

fn text<'a>(value: &'a Value, key: &str) -> Result<&'a str, String> {
    match value.as_str() {
        Some(text) if !text.is_empty() => Ok(text),
        None if !value.is_null() => Err(format!("`{key}` must be text; put it in quotes")),
        _ => Err(format!("this document has no `{key}`; every Kubernetes object needs one")),
    }
}

/// Text that goes into the path of a request as it is.
fn word(value: &Value, key: &str, symbols: &str) -> Result<String, String> {
    let text = text(value, key)?;
    match text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c)) {
        true => Ok(text.to_owned()),
        false => Err(format!("`{key}` is not valid: use letters, digits and any of `{symbols}`")),
    }
}

fn is_dots(segment: &str) -> bool {
    matches!(segment, "" | "." | "..")
}

const LABEL_RULE: &str = "use up to 63 lower-case letters, digits and inner `-`";

/// Kinds that are not listed, roles among them, take whatever can be a segment of a path.
fn check_name(reference: &Reference) -> Result<(), &'static str> {
    let name = reference.name.as_str();
    let (valid, rule) = match reference.group_and_kind() {
        ("", "Namespace" | "Service") => (is_dns_name(name, "-", 63), LABEL_RULE),
        ("", "ConfigMap" | "Secret" | "ServiceAccount" | "Pod" | "PersistentVolumeClaim")
        | ("apps" | "batch", _) => (
            is_dns_name(name, "-.", 253),
            "use up to 253 lower-case letters, digits and inner `-` or `.`",
        ),
        _ => (
            !is_dots(name) && !name.contains(|c: char| "/%".contains(c) || c.is_control()),
            "it may not be `.` or `..`, or hold `/`, `%` or a control character",
        ),
    };
    if valid { Ok(()) } else { Err(rule) }
}

fn is_dns_name(name: &str, symbols: &str, longest: usize) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || symbols.contains(c);
    let is_label = |part: &str| !part.is_empty() && !part.starts_with('-') && !part.ends_with('-');
    name.len() <= longest && name.chars().all(allowed) && name.split('.').all(is_label)
}

fn is_label_value(value: &str) -> bool {
    let symbols = ['-', '_', '.'];
    value.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(&c))
        && value.trim_matches(symbols) == value
}

/// Checks labels or annotations, and returns their size.
fn check_texts(meta: &Value, part: &str, is_valid: fn(&str) -> bool) -> Result<usize, String> {
    if meta[part].is_null() {
        return Ok(0);
    }
    let map =
        meta[part].as_object().ok_or_else(|| format!("`metadata.{part}` must be a mapping"))?;
    let size = |(key, value): (&String, &Value)| {
        let shown = usher_model::text::head(key, 120);
        match value.as_str() {
            Some(text) if is_valid(text) => Ok(key.len() + text.len()),
            Some(_) => Err(format!(
                "the label `{shown}` is not valid: use up to 63 letters, digits and inner `-`, `_` or `.`"
            )),
            None if value.is_null() => Ok(key.len()),
            None => Err(format!("`{shown}` in `metadata.{part}` must be text; put it in quotes")),
        }
    };
    map.iter().map(size).sum()
}
