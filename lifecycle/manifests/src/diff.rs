//! What applying new bundles would do to the objects of the installed ones.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;
use usher_model::ids::StepName;
use usher_model::spec::Manifests;
use usher_model::text::head;

use crate::bundle::Bundle;
use crate::hook::Role;
use crate::kinds::{Identity, Kinds};
use crate::object::{Object, Phase, Reference, keep_mark};
use crate::secrets::Secrets;

/// Of one object. A new version of a CRD can change thousands.
const FIELDS: usize = 50;
const VALUE_BYTES: usize = 200;
const HIDDEN: &str = "(hidden)";

/// A step's objects, and the keys that say where they go and what may be deleted.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub bundle: &'a Bundle,
    pub manifests: &'a Manifests,
}

/// Holds no data of a Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectChange {
    pub step: StepName,
    /// With the step's `namespace`, if it takes that.
    pub reference: Reference,
    pub is_hook: bool,
    pub fate: Fate,
    pub fields: Vec<FieldChange>,
    /// How many more fields change.
    pub more_fields: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Add,
    Change,
    /// It comes from this other step, and is not deleted on the way.
    Move(StepName),
    Prune,
    /// It leaves the manifests, and stays in the cluster for this reason.
    Keep(String),
}

/// `None` is a field that is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldChange {
    pub path: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// An object in its cluster. Hooks of one name differ by their events.
type Key<'a> = ((&'a Option<String>, &'a Option<String>), Identity<'a>, Option<&'a str>);

/// By step, and within one as written; what leaves a step comes last.
pub fn diff<'a>(
    old: &BTreeMap<StepName, Side<'a>>,
    new: &BTreeMap<StepName, Side<'a>>,
) -> Vec<ObjectChange> {
    let kinds = Kinds::new(old.values().chain(new.values()).flat_map(|side| side.bundle.objects()));
    let (before, after) = (entries(old, new, &kinds), entries(new, new, &kinds));
    let mut earlier = HashMap::<Key, Vec<&Entry>>::new();
    before.iter().for_each(|entry| earlier.entry(entry.key).or_default().push(entry));

    let mut secrets = Secrets::default();
    let objects = old.values().chain(new.values()).flat_map(|side| side.bundle.objects());
    objects.filter(|it| it.reference.is_secret()).for_each(|it| secrets.learn(&it.body));

    let mut changes = Vec::new();
    for entry in &after {
        let found = earlier.get(&entry.key).map_or(&[][..], Vec::as_slice);
        let Some(was) = found.iter().find(|it| it.step == entry.step).or(found.first()) else {
            changes.push(entry.change(Fate::Add));
            continue;
        };
        let fate = if was.step == entry.step { Fate::Change } else { Fate::Move(was.step.clone()) };
        let mut change = entry.change(fate);
        let is_secret = entry.object.reference.is_secret();
        compare(
            &mut String::new(),
            Some(&was.object.steady()),
            Some(&entry.object.steady()),
            is_secret,
            &secrets,
            &mut change,
        );
        if change.fate != Fate::Change || !change.fields.is_empty() {
            changes.push(change);
        }
    }
    let mut wanted: HashSet<Key> = after.iter().map(|entry| entry.key).collect();
    // What has become a hook, or is skipped, is still in the manifests.
    let named: HashSet<_> = new
        .values()
        .flat_map(|side| {
            side.bundle
                .objects
                .iter()
                .map(|it| kinds.identity(&it.reference, side.bundle.namespace.as_deref()))
        })
        .collect();
    for entry in before.iter().filter(|entry| wanted.insert(entry.key)) {
        let manifests = new.get(entry.step).or(old.get(entry.step)).map(|side| side.manifests);
        let why = match named.contains(&entry.key.1) {
            true => Some("the manifests still name it".to_owned()),
            false => manifests.and_then(|it| kept(entry.object, it)),
        };
        changes.push(entry.change(why.map_or(Fate::Prune, Fate::Keep)));
    }
    changes.sort_by(|a, b| a.step.cmp(&b.step));
    changes
}

fn kept(Object { reference, body, .. }: &Object, manifests: &Manifests) -> Option<String> {
    let unset = match reference.phase() {
        Phase::Namespaces => (!manifests.delete_namespaces).then_some("delete_namespaces"),
        Phase::Definitions => (!manifests.delete_crds).then_some("delete_crds"),
        Phase::Supports | Phase::Workloads | Phase::Webhooks | Phase::Custom => {
            (reference.is_claim() && !manifests.delete_claims).then_some("delete_claims")
        }
    };
    let marked = keep_mark(&body["metadata"]).map(|mark| format!("it is marked `{mark}`"));
    marked.or(unset.map(|key| format!("`{key}` is not set")))
}

struct Entry<'a> {
    step: &'a StepName,
    key: Key<'a>,
    object: &'a Object,
}

/// A step's old objects are looked for where its `new` ones go, as its inventory is.
fn entries<'a>(
    sides: &'a BTreeMap<StepName, Side<'a>>,
    new: &BTreeMap<StepName, Side<'a>>,
    kinds: &Kinds<'_>,
) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    for (step, Side { bundle, manifests }) in sides {
        let manifests = new.get(step).map_or(*manifests, |side| side.manifests);
        for object in &bundle.objects {
            let events = match object.role() {
                Role::Lasting => None,
                Role::Hook(_) => object.events(),
                Role::Skipped(_) => continue,
            };
            let identity = kinds.identity(&object.reference, bundle.namespace.as_deref());
            let key = ((&manifests.kubeconfig, &manifests.context), identity, events);
            entries.push(Entry { step, key, object });
        }
    }
    entries
}

impl Entry<'_> {
    fn change(&self, fate: Fate) -> ObjectChange {
        let (_, (_, _, namespace, _), events) = self.key;
        let namespace = namespace.filter(|name| !name.is_empty()).map(str::to_owned);
        ObjectChange {
            step: self.step.clone(),
            reference: Reference { namespace, ..self.object.reference.clone() },
            is_hook: events.is_some(),
            fate,
            fields: Vec::new(),
            more_fields: 0,
        }
    }
}

fn compare(
    path: &mut String,
    old: Option<&Value>,
    new: Option<&Value>,
    is_secret: bool,
    secrets: &Secrets,
    change: &mut ObjectChange,
) {
    if old == new {
        return;
    }
    let length = path.len();
    match (children(old), children(new)) {
        (Some(old), Some(new)) if !old.is_empty() || !new.is_empty() => {
            // Where the items of a list go by name, their order shows in no path. It can matter.
            let order = |own: &[(String, &Value)], other: &[(String, &Value)]| -> Vec<String> {
                let shared: HashSet<&String> = other.iter().map(|(key, _)| key).collect();
                own.iter().map(|(key, _)| key).filter(|key| shared.contains(key)).cloned().collect()
            };
            let orders = [order(&old, &new), order(&new, &old)];
            if orders[0] != orders[1] && !is_secret {
                let [old, new] = orders.map(|keys| Some(cut(&keys.concat())));
                note(change, format!("{path} (order)"), old, new);
            }
            let (old, new): (BTreeMap<_, _>, BTreeMap<_, _>) =
                (old.into_iter().collect(), new.into_iter().collect());
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                path.push_str(if length == 0 { key.trim_start_matches('.') } else { key });
                compare(
                    path,
                    old.get(key).copied(),
                    new.get(key).copied(),
                    is_secret,
                    secrets,
                    change,
                );
                path.truncate(length);
            }
        }
        _ => {
            // A Secret's annotations can hold a copy of its data, and so can a misspelt key.
            let is_public = !is_secret || path == "type" || path.starts_with("metadata.labels");
            let [old, new] = match (old, new) {
                _ if !is_public => [old, new].map(|it| it.map(|_| HIDDEN.to_owned())),
                (Some(Value::String(old)), Some(Value::String(new))) => {
                    excerpts(&secrets.hide(old), &secrets.hide(new)).map(Some)
                }
                _ => [old, new].map(|it| it.map(|value| cut(&secrets.hide(&value.to_string())))),
            };
            note(change, path.clone(), old, new);
        }
    }
}

fn note(change: &mut ObjectChange, path: String, old: Option<String>, new: Option<String>) {
    match change.fields.len() < FIELDS {
        true => change.fields.push(FieldChange { path, old, new }),
        false => change.more_fields += 1,
    }
}

/// The parts of a mapping or a list, each with its piece of a path. What is not set has none, and
/// a scalar gives `None`.
fn children(value: Option<&Value>) -> Option<Vec<(String, &Value)>> {
    let piece = |key: &str| match key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        true => format!(".{key}"),
        false => format!("[{}]", Value::from(head(key, VALUE_BYTES))),
    };
    match value {
        None => Some(Vec::new()),
        Some(Value::Object(map)) => Some(map.iter().map(|(key, it)| (piece(key), it)).collect()),
        Some(Value::Array(items)) => {
            // By name, so that one new variable does not show as a change of all after it.
            let names: HashSet<&str> = items.iter().filter_map(|it| it["name"].as_str()).collect();
            let piece = |(item, at): (&Value, usize)| match item["name"].as_str() {
                Some(name) if names.len() == items.len() => format!("[{name}]"),
                _ => format!("[{at}]"),
            };
            Some(items.iter().zip(0..).map(piece).zip(items).collect())
        }
        Some(Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_)) => None,
    }
}

/// Of two long texts, the part where they begin to differ.
fn excerpts(old: &str, new: &str) -> [String; 2] {
    let same = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
    let is_long = old.len().max(new.len()) > VALUE_BYTES;
    let from =
        if is_long { old.floor_char_boundary(same.saturating_sub(VALUE_BYTES / 5)) } else { 0 };
    let dots = if from > 0 { "..." } else { "" };
    [old, new].map(|text| format!("{dots}{}", cut(&Value::from(&text[from..]).to_string())))
}

fn cut(text: &str) -> String {
    let shown = head(text, VALUE_BYTES);
    format!("{shown}{}", if shown.len() < text.len() { "..." } else { "" })
}
