//! The list of what a step has applied. It is kept in the cluster, because the node and its files
//! may be gone by the time the objects are pruned or deleted, and it is written before they are.

use std::collections::HashSet;
use std::fmt;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_manifests::{Bundle, Phase, Reference, hash};

use super::Error;
use super::refusal::{Attempt, Setback, setback};
use super::session::{OWNER, Session};
use crate::cluster::ask;
use crate::{MANAGED_BY, MANAGER};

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
        Self { reference, home, standing: Standing::Wanted, unanswered: false }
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

    fn parse(map: &ConfigMap) -> Option<Self> {
        let data = map.data.as_ref()?;
        let mut entries: Vec<Entry> = serde_json::from_str(data.get(OBJECTS)?).ok()?;
        let Some(state) = data.get(STATE) else {
            entries.sort_by_key(|entry| entry.reference.phase());
            return Some(Self { entries, state: State::default() });
        };
        Some(Self { entries, state: serde_json::from_str(state).ok()? })
    }
}

pub(super) struct Inventory<'a> {
    session: &'a Session<'a>,
    api: Api<ConfigMap>,
    pub reference: Reference,
}

impl<'a> Inventory<'a> {
    pub fn of(session: &'a Session<'a>) -> Self {
        let step = session.resource.step.to_string();
        // Steps that differ only in case or punctuation differ in the hash.
        let readable = step.to_ascii_lowercase().replace(['/', '_'], "-");
        let name = format!("{MANAGER}-{readable}-{}", &hash([step])[..8]);
        let namespace = Some(session.client.default_namespace());
        let reference = Entry::core("ConfigMap", namespace, &name).reference;
        Self { session, api: Api::default_namespaced(session.client.clone()), reference }
    }

    /// Asks once.
    pub async fn try_read(&self) -> Attempt<Option<Record>> {
        let found = ask(self.api.get_opt(&self.reference.name)).await;
        let found =
            found.map_err(|error| setback("read the inventory,", &self.reference, error))?;
        let damaged = || {
            let name = &self.reference;
            Setback::Fail(format!(
                "the inventory, {name}, is damaged; delete it to start a new one"
            ))
        };
        found.map(|map| Record::parse(&map).ok_or_else(damaged)).transpose()
    }

    pub async fn read(&self) -> Result<Option<Record>, Error> {
        self.session.insist(async || self.try_read().await).await
    }

    /// What the other steps with an inventory in this namespace want, and the name of each step.
    /// Nothing, without the right to list ConfigMaps.
    pub async fn of_others(&self) -> Result<Vec<(String, Entry)>, Error> {
        let params = ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
        let list = async || match ask(self.api.list(&params)).await {
            Ok(maps) => Ok(maps.items),
            Err(error) if error.code() == Some(403) => Ok(Vec::new()),
            Err(error) => Err(setback("list the inventories beside", &self.reference, error)),
        };
        let mut wanted = Vec::new();
        for map in self.session.insist(list).await? {
            if let (Some(step), Some(record)) = (map.annotations().get(OWNER), Record::parse(&map))
                && map.name_any() != self.reference.name
                && !matches!(record.state.stage, Stage::Removing { .. })
            {
                let entries = record.entries.into_iter();
                let entries = entries.filter(|entry| entry.standing == Standing::Wanted);
                wanted.extend(entries.map(|entry| (step.clone(), entry)));
            }
        }
        Ok(wanted)
    }

    pub async fn write(&self, record: &Record) -> Result<(), Error> {
        let patch = Patch::Apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": self.reference.name,
                "labels": {MANAGED_BY: MANAGER},
                "annotations": {OWNER: self.session.resource.step},
            },
            "data": {
                OBJECTS: json!(record.entries).to_string(),
                STATE: json!(record.state).to_string(),
            },
        }));
        let params = PatchParams::apply(MANAGER).force();
        let write = async || {
            let outcome = ask(self.api.patch(&self.reference.name, &params, &patch)).await;
            outcome.map_err(|error| setback("write the inventory,", &self.reference, error))
        };
        self.session.insist(write).await.map(drop)
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let delete = async || {
            let params = DeleteParams::default();
            let outcome = ask(self.api.delete_opt(&self.reference.name, &params)).await;
            outcome.map_err(|error| setback("delete the inventory,", &self.reference, error))
        };
        self.session.insist(delete).await.map(drop)
    }
}
