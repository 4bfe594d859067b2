//! Keeps the data of Secrets out of what usher says. Other objects, webhooks and pods may quote it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Value, json};

/// As lenient as the API server.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub(crate) fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Anything shorter occurs in all text, and hiding it there would show what it is.
const SHORTEST: usize = 4;
const HIDDEN: &str = "[secret]";

#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Takes a Secret's manifest, or the live object.
    pub fn learn(&mut self, secret: &Value) {
        let values = |key: &str| secret[key].as_object().into_iter().flat_map(|it| it.values());
        for value in values("stringData") {
            self.add(value.as_str().map_or(value.to_string(), str::to_owned).as_bytes());
        }
        for value in values("data") {
            let text = value.as_str().unwrap_or_default();
            self.add(&from_base64(text).unwrap_or_else(|| text.into()));
        }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if bytes.len() < SHORTEST {
            return;
        }
        self.0.insert(BASE64.encode(bytes));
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
