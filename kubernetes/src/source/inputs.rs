//! The values that a renderer was given. When it fails there is no Secret to tell which of them are
//! secret, and its complaint may quote any of them, whole or in part.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;
use usher_manifests::Secrets;
use usher_model::spec::Helm;

use super::FILE_BYTES;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const FOLDERS: usize = 1000;
const SHORTEST_WORD: usize = 4;

#[derive(Default)]
pub(super) struct Inputs {
    whole: Secrets,
    words: BTreeSet<String>,
}

impl Inputs {
    /// `set` and the files of `values`. A chart's own defaults are public.
    pub fn of_chart(dir: &Path, helm: &Helm) -> Self {
        let mut inputs = Self::default();
        helm.set.values().for_each(|value| inputs.add(value));
        helm.values.iter().for_each(|file| inputs.add_yaml(&text(&dir.join(file))));
        inputs
    }

    /// What the Secrets of a kustomization, and of its local bases, are made of.
    pub fn of_kustomization(folder: &Path) -> Self {
        let (mut inputs, mut seen) = (Self::default(), HashSet::new());
        let mut unread = vec![folder.to_owned()];
        while let Some(folder) = unread.pop().filter(|_| seen.len() < FOLDERS) {
            if !folder.canonicalize().is_ok_and(|it| seen.insert(it)) {
                continue;
            }
            let source = KUSTOMIZATIONS.map(|name| text(&folder.join(name))).concat();
            let Ok(file) = serde_saphyr::from_str::<Value>(&source) else {
                inputs.add_yaml(&source);
                continue;
            };
            let generators = &file["secretGenerator"];
            for generator in generators.as_array().into_iter().flatten().chain([generators]) {
                texts(&generator["literals"]).into_iter().for_each(|it| inputs.add(assigned(it)));
                for name in ["env", "envs"].iter().flat_map(|key| texts(&generator[key])) {
                    text(&folder.join(name)).lines().for_each(|line| inputs.add(assigned(line)));
                }
                for name in texts(&generator["files"]) {
                    inputs.add(&text(&folder.join(assigned(name))));
                }
            }
            let keys = ["resources", "bases", "components", "patches", "patchesStrategicMerge"];
            // Each is a folder, a file, or a patch that is written in place.
            for item in keys.iter().flat_map(|key| texts(&file[key])) {
                let path = folder.join(item);
                let yaml = if path.is_file() { text(&path) } else { item.to_owned() };
                let secrets = yaml.split("\n---").filter(|it| it.contains("kind: Secret"));
                secrets.for_each(|it| inputs.add_yaml(it));
                unread.extend(path.is_dir().then_some(path));
            }
        }
        inputs
    }

    /// By lines, because the YAML may be what is wrong.
    fn add_yaml(&mut self, yaml: &str) {
        for line in yaml.lines().map(str::trim) {
            match line.split_once(": ") {
                _ if line.starts_with('#') || line.ends_with(':') => {}
                Some(("kind" | "apiVersion", _)) => {}
                Some((_, value)) => self.add(value.split(" #").next().unwrap_or(value)),
                None => self.add(line),
            }
        }
    }

    fn add(&mut self, value: &str) {
        self.whole.add(value.as_bytes());
        let words = value.split(is_break).filter(|word| word.len() >= SHORTEST_WORD);
        self.words.extend(words.map(str::to_owned));
    }

    pub fn hide(&self, complaint: &str) -> String {
        let complaint = self.whole.hide(complaint);
        let (mut safe, mut rest) = (String::new(), complaint.as_str());
        while let Some(start) = rest.find(|c| !is_break(c)) {
            let (gap, tail) = rest.split_at(start);
            let (word, tail) = tail.split_at(tail.find(is_break).unwrap_or(tail.len()));
            // Go's YAML parser cuts what it quotes.
            let is_cut =
                tail.starts_with("...") && self.words.iter().any(|it| it.starts_with(word));
            let is_marker = word == "secret" && gap.ends_with('[') && tail.starts_with(']');
            let is_input = !is_marker && (is_cut || self.words.contains(word));
            safe.extend([gap, if is_input { "[secret]" } else { word }]);
            rest = tail;
        }
        safe + rest
    }
}

fn is_break(c: char) -> bool {
    !c.is_alphanumeric()
}

/// The value of `key=value`, or all of a text that lacks the key.
fn assigned(text: &str) -> &str {
    let value = text.split_once('=').map(|(_, value)| value);
    value.filter(|it| !it.trim_matches('=').is_empty()).unwrap_or(text)
}

fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Empty if it cannot be read, in which case the renderer cannot quote it either.
fn text(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        drop(File::open(path).and_then(|it| it.take(FILE_BYTES as u64).read_to_end(&mut bytes)));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
