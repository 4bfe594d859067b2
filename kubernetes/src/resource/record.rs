//! What an inventory holds.

use std::collections::HashSet;
use std::fmt;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use usher_manifests::{Bundle, Phase, Reference};
use usher_model::spec::Manifests;

use super::session::Session;

/// The keys of the ConfigMap. usher 0.1 wrote only the first, with bare references.
const OBJECTS: &str = "objects";
const STATE: &str = "state";

const REVISIONS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub reference: Reference,
    /// The step's `namespace` at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub standing: Standing,
    /// An apply gave up waiting for a controller to act on it, and the next need not wait again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unanswered: bool,
    /// What the revision that listed it would not delete. A rollback does not lift this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spares: Spares,
}

/// The kinds whose `delete_` key is not set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Spares {
    pub claims: bool,
    pub crds: bool,
    pub namespaces: bool,
}

impl Spares {
    pub fn of(manifests: &Manifests) -> Self {
        Self {
            claims: !manifests.delete_claims,
            crds: !manifests.delete_crds,
            namespaces: !manifests.delete_namespaces,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Standing {
    #[default]
    Wanted,
    /// A hook, or the step's `namespace`: usher may have made it, and it need not exist.
    Incidental,
    /// No longer in the manifests, and still to be pruned.
    Dropped,
    /// Spared by pruning. It is listed so that its namespace and its CRD are spared too.
    Kept,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// No apply has succeeded yet.
    Installing,
    #[default]
    Installed,
    /// The hooks before a deletion are done, if it is one that runs hooks.
    Removing { hooks: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    pub stage: Stage,
    /// A removal has come to its hooks, so no other step may leave a hook to this one.
    pub leaving: bool,
    /// The one that last applied.
    pub agent: Option<String>,
    /// Of the manifests that were last applied.
    pub digest: Option<String>,
    /// The digest that each of the latest revisions applied from the node's files, oldest first.
    revisions: Vec<(u64, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    /// They are deleted in the reverse of this order.
    pub entries: Vec<Entry>,
    pub state: State,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Entry {
    pub fn new(reference: Reference, home: Option<String>) -> Self {
        Self {
            reference,
            home,
            standing: Standing::Wanted,
            unanswered: false,
            spares: Spares::default(),
        }
    }

    pub fn core(kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let (api_version, kind, name) = ("v1".to_owned(), kind.to_owned(), name.to_owned());
        Self::new(
            Reference { api_version, kind, namespace: namespace.map(str::to_owned), name },
            None,
        )
    }

    pub fn runs_once(&self) -> bool {
        self.reference.is_job() || self.reference.group_and_kind() == ("", "Pod")
    }

    pub fn is_namespace(&self) -> bool {
        self.reference.phase() == Phase::Namespaces
    }

    /// Namespaces and CRDs, which several plans may apply.
    pub fn is_shared(&self) -> bool {
        self.reference.phase() <= Phase::Definitions
    }

    /// The same for one object, whatever its version and wherever its namespace is written.
    pub fn key(&self, session: &Session<'_>) -> [String; 4] {
        let (group, kind) = self.reference.group_and_kind();
        let namespace = if self.is_shared() { "" } else { session.namespace_of(self) };
        [group, kind, namespace, &self.reference.name].map(str::to_owned)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reference.fmt(f)
    }
}

impl State {
    pub fn applied_by(&self, revision: u64) -> Option<&String> {
        self.revisions.iter().find(|(number, _)| *number == revision).map(|(_, digest)| digest)
    }

    /// The digest that was in force in this revision, which may have left the step as it was.
    pub fn as_of(&self, revision: u64) -> Option<&String> {
        let until = self.revisions.iter().filter(|(number, _)| *number <= revision);
        until.max_by_key(|(number, _)| *number).map(|(_, digest)| digest)
    }

    pub fn remember(&mut self, revision: u64, digest: String) {
        self.revisions.retain(|(number, _)| *number != revision);
        self.revisions.push((revision, digest));
        self.revisions.drain(..self.revisions.len().saturating_sub(REVISIONS));
    }
}

impl Record {
    /// What applying these manifests may create.
    pub fn of(session: &Session<'_>, bundle: &Bundle) -> Self {
        let incidental = |entry| Entry { standing: Standing::Incidental, ..entry };
        let mut entries: Vec<Entry> =
            bundle.lasting().iter().map(|object| session.entry(&object.reference)).collect();
        let mut keys: HashSet<_> = entries.iter().map(|entry| entry.key(session)).collect();
        let home = session.resource.manifests.namespace.iter();
        let mut others: Vec<Entry> = (bundle.objects().iter())
            .map(|object| session.entry(&object.reference))
            .chain(home.map(|name| Entry::core("Namespace", None, name)))
            .filter(|entry| keys.insert(entry.key(session)))
            .map(incidental)
            .collect();
        others.sort_by_key(|entry| entry.reference.phase());
        entries.extend(others);
        for entry in entries.iter_mut().filter(|it| it.is_shared() || it.reference.is_claim()) {
            entry.spares = Spares::of(session.resource.manifests);
        }
        Self { entries, state: State::default() }
    }

    /// The bundle, unless it was read from files on the node that have changed since the last apply.
    pub fn applied<'b>(
        &self,
        session: &Session<'_>,
        bundle: Option<&'b Bundle>,
    ) -> Option<&'b Bundle> {
        let digest = self.state.digest.as_ref().or(session.resource.manifests.digest.as_ref());
        bundle.filter(|it| {
            session.resource.blob.is_some() || digest.is_none_or(|d| *d == it.digest())
        })
    }

    /// Whether another revision was applied last, as after usher's store is restored from a backup.
    pub fn is_of_another_revision(&self, session: &Session<'_>, bundle: Option<&Bundle>) -> bool {
        let (resource, Some(applied)) = (session.resource, &self.state.digest) else {
            return false;
        };
        let expected = match resource.blob {
            Some(_) => bundle.map(Bundle::digest),
            None => resource.run.revision.and_then(|it| self.state.as_of(it)).cloned(),
        };
        let is_elsewhere = |entry: &Entry| {
            entry.standing == Standing::Wanted
                && entry.key(session) != session.entry(&entry.reference).key(session)
        };
        expected.is_some_and(|it| it != *applied) || self.entries.iter().any(is_elsewhere)
    }

    pub fn data(&self) -> Value {
        json!({OBJECTS: json!(self.entries).to_string(), STATE: json!(self.state).to_string()})
    }

    pub fn parse(map: &ConfigMap) -> Option<Self> {
        let data = map.data.as_ref()?;
        let mut entries: Vec<Entry> = serde_json::from_str(data.get(OBJECTS)?).ok()?;
        let Some(state) = data.get(STATE) else {
            entries.sort_by_key(|entry| entry.reference.phase());
            return Some(Self { entries, state: State::default() });
        };
        Some(Self { entries, state: serde_json::from_str(state).ok()? })
    }
}
