//! Keeps the data of Secrets out of what usher says. Webhooks, controllers and pods may quote it.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

/// Anything shorter occurs in all text, and hiding it there would show what it is.
const SHORTEST: usize = 4;
const HIDDEN: &str = "[secret]";

#[derive(Default)]
pub(super) struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Takes a Secret's manifest, or the live object.
    pub fn learn(&mut self, secret: &Value) {
        let values = |key: &str| secret[key].as_object().into_iter().flat_map(|it| it.values());
        for value in values("stringData") {
            self.add(value.as_str().map_or(value.to_string(), str::to_owned).as_bytes());
        }
        for value in values("data") {
            match serde_json::from_value::<ByteString>(value.clone()) {
                Ok(bytes) => self.add(&bytes.0),
                Err(_) => self.add(value.as_str().unwrap_or_default().as_bytes()),
            }
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        if bytes.len() < SHORTEST {
            return;
        }
        self.0.insert(base64(bytes));
        // By lines, because only some lines of a log are kept.
        let text = String::from_utf8_lossy(bytes);
        for line in text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
            let quoted = json!(line).to_string();
            self.0.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
        }
    }

    /// Call this before cutting the text, or a part of a value could remain.
    pub fn hide(&self, text: &str) -> String {
        let mut found: Vec<(usize, usize)> = (self.0.iter())
            .flat_map(|value| text.match_indices(value.as_str()))
            .map(|(start, value)| (start, start + value.len()))
            .collect();
        found.sort_unstable();
        let (mut safe, mut done) = (String::new(), 0);
        for (start, end) in found {
            if start >= done {
                safe += &text[done..start];
                safe += HIDDEN;
            }
            done = done.max(end);
        }
        safe + &text[done..]
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_plain_encoded_quoted_by_the_line_and_where_it_overlaps_another() {
        let mut secrets = Secrets::default();
        secrets.learn(&json!({
            "data": {"a": "aHVudGVyMg=="},
            "stringData": {"b": "ter2-more", "c": "one\"line\nsecond line\n", "d": "on"},
        }));
        let text = r#"on hunter2-more, aHVudGVyMg==, "one\"line", second line."#;
        assert_eq!(secrets.hide(text), r#"on [secret], [secret], "[secret]", [secret]."#);
    }
}
