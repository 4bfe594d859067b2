//! The list of what a step has applied. It is kept in the cluster, because the node and its files
//! may be gone by the time the objects are pruned or deleted, and it is written before they are.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use usher_manifests::{Reference, hash};

use super::Error;
use super::record::{Entry, Record};
use super::refusal::{Attempt, Setback, setback};
use super::session::{OWNER, Session};
use crate::cluster::ask;
use crate::{MANAGED_BY, MANAGER};

pub(super) struct Inventory<'a> {
    session: &'a Session<'a>,
    pub reference: Reference,
}

impl<'a> Inventory<'a> {
    /// In the context's namespace.
    pub fn of(session: &'a Session<'a>) -> Self {
        let step = session.resource.step.to_string();
        // Steps that differ only in case or punctuation differ in the hash.
        let readable = step.to_ascii_lowercase().replace(['/', '_'], "-");
        let name = format!("{MANAGER}-{readable}-{}", &hash([step])[..8]);
        let namespace = Some(session.client.default_namespace());
        Self { session, reference: Entry::core("ConfigMap", namespace, &name).reference }
    }

    fn namespace(&self) -> &str {
        self.reference.namespace.as_deref().unwrap_or_default()
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.session.client.clone(), self.namespace())
    }

    /// Whether the context had another namespace when it was written.
    pub fn is_astray(&self) -> bool {
        self.namespace() != self.session.client.default_namespace()
    }

    /// Has the rest of the operation look for objects where the last apply put them.
    pub fn follow(&self) {
        if self.is_astray() {
            self.session.former_namespace.get_or_init(|| self.namespace().to_owned());
        }
    }

    /// Asks once. From then on, this is the inventory wherever it was found.
    pub async fn try_read(&mut self) -> Attempt<Option<Record>> {
        let found = ask(self.api().get_opt(&self.reference.name)).await;
        let found =
            found.map_err(|error| setback("read the inventory,", &self.reference, error))?;
        let Some(map) = found else { return self.search().await };
        let name = &self.reference;
        self.parse(&map).map(Some).ok_or_else(|| {
            Setback::Fail(format!(
                "the inventory, {name}, is damaged; delete it to start a new one"
            ))
        })
    }

    /// In the other namespaces. One that another agent wrote may be another fleet's.
    async fn search(&mut self) -> Attempt<Option<Record>> {
        let Some(agent) = self.session.resource.agent else { return Ok(None) };
        let params =
            ListParams::default().fields(&format!("metadata.name={}", self.reference.name));
        let mut maps = self.list(Api::all(self.session.client.clone()), params).await?;
        maps.sort_by_key(ResourceExt::creation_timestamp);
        for map in maps.iter().rev() {
            if let Some(record) = self.parse(map)
                && record.state.agent.as_deref() == Some(agent)
            {
                self.reference.namespace = map.namespace();
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Objects that name no namespace went into that of their inventory.
    fn parse(&self, map: &ConfigMap) -> Option<Record> {
        let mut record = Record::parse(map)?;
        let former = map.namespace().filter(|it| it != self.session.client.default_namespace());
        for entry in record.entries.iter_mut().filter(|entry| entry.home.is_none()) {
            entry.home.clone_from(&former);
        }
        Some(record)
    }

    pub async fn read(&mut self) -> Result<Option<Record>, Error> {
        let session = self.session;
        session.insist(async || self.try_read().await).await
    }

    /// Nothing, without the right to list ConfigMaps there.
    async fn list(&self, api: Api<ConfigMap>, params: ListParams) -> Attempt<Vec<ConfigMap>> {
        match ask(api.list(&params.labels(&format!("{MANAGED_BY}={MANAGER}")))).await {
            Ok(maps) => Ok(maps.items),
            Err(error) if error.code() == Some(403) => Ok(Vec::new()),
            Err(error) => Err(setback("list the inventories beside", &self.reference, error)),
        }
    }

    /// The inventories beside this one and in the context's namespace, each with its step.
    pub async fn of_others(&self) -> Result<Vec<(String, Record)>, Error> {
        let current = self.is_astray().then(|| Self::of(self.session).api());
        let mut others = Vec::new();
        for api in current.into_iter().chain([self.api()]) {
            let list = async || self.list(api.clone(), ListParams::default()).await;
            for map in self.session.insist(list).await? {
                if let (Some(step), Some(record)) = (map.annotations().get(OWNER), self.parse(&map))
                    && map.name_any() != self.reference.name
                {
                    others.push((step.clone(), record));
                }
            }
        }
        Ok(others)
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
            "data": record.data(),
        }));
        let params = PatchParams::apply(MANAGER).force();
        let write = async || {
            let outcome = ask(self.api().patch(&self.reference.name, &params, &patch)).await;
            outcome.map_err(|error| setback("write the inventory,", &self.reference, error))
        };
        self.session.insist(write).await.map(drop)
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let delete = async || {
            let params = DeleteParams::default();
            let outcome = ask(self.api().delete_opt(&self.reference.name, &params)).await;
            outcome.map_err(|error| setback("delete the inventory,", &self.reference, error))
        };
        self.session.insist(delete).await.map(drop)
    }
}
