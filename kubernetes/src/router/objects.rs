//! Listing, watching and writing one kind of object, and telling ours from others'.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use usher_model::ids::StepId;

use super::{Error, slices};
use crate::cluster::{RequestError, ask};
use crate::{MANAGED_BY, MANAGER};

/// The annotation that names the usher service which an object publishes.
const PUBLISHES: &str = "usher/service";
/// The pause after a watch that could not be opened, which would otherwise be retried at once.
const WATCH_RETRY: Duration = Duration::from_secs(2);

/// What marks an object as this router's.
pub(super) struct Claim {
    /// Of the Service.
    pub name: String,
    /// A name in the usher service's ports; empty for the main one.
    pub port: String,
    pub publishes: String,
}

impl Claim {
    pub fn new(name: String, service: &StepId, port: &str) -> Self {
        let publishes =
            if port.is_empty() { service.to_string() } else { format!("{service}:{port}") };
        Self { name, port: port.to_owned(), publishes }
    }

    /// One of the two marks is enough, so that an edit to the other is repaired, and a label alone
    /// hands an object over. Another manager's name in either takes it away.
    pub fn covers(&self, meta: &ObjectMeta) -> bool {
        let label = |key| meta.labels.as_ref()?.get(key);
        let manager = label(slices::MANAGED_BY).or(label(MANAGED_BY)).map(|it| it == MANAGER);
        let publishes = Self::publisher(meta).map(|it| *it == self.publishes);
        matches!((manager, publishes), (Some(true), Some(true) | None) | (None, Some(true)))
    }

    /// The usher service that an object publishes, if any.
    pub fn publisher(meta: &ObjectMeta) -> Option<&String> {
        meta.annotations.as_ref()?.get(PUBLISHES)
    }

    /// Adds our marks and these labels, and keeps those of others.
    pub fn mark(&self, meta: &mut ObjectMeta, labels: &[(&str, &str)]) {
        let labels = labels.iter().chain(&[(MANAGED_BY, MANAGER)]);
        meta.labels
            .get_or_insert_default()
            .extend(labels.map(|(key, value)| (key.to_string(), value.to_string())));
        meta.annotations
            .get_or_insert_default()
            .insert(PUBLISHES.to_owned(), self.publishes.clone());
    }
}

pub(super) trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + PartialEq
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl Object for super::Service {}
impl Object for super::Endpoints {}
impl Object for super::EndpointSlice {}

/// The answer to one list.
pub(super) struct Objects<K> {
    pub items: Vec<K>,
    pub namespace: String,
    api: Api<K>,
    query: ListParams,
    version: String,
}

impl<K: Object> Objects<K> {
    /// A list, and not a get, because a watch can go on from it even if it finds nothing.
    pub async fn named(client: &Client, namespace: &str, name: &str) -> Result<Self, Error> {
        Self::list(
            client,
            namespace,
            ListParams::default().fields(&format!("metadata.name={name}")),
        )
        .await
    }

    pub async fn labelled(
        client: &Client,
        namespace: &str,
        (key, value): (&str, &str),
    ) -> Result<Self, Error> {
        Self::list(client, namespace, ListParams::default().labels(&format!("{key}={value}"))).await
    }

    async fn list(client: &Client, namespace: &str, query: ListParams) -> Result<Self, Error> {
        let api = Api::namespaced(client.clone(), namespace);
        let action = || format!("list {} in namespace {namespace}", K::plural(&()));
        let list = ask(api.list(&query))
            .await
            .map_err(|error| Error::Request { action: action(), error })?;
        let version = list.metadata.resource_version.unwrap_or_default();
        Ok(Self { items: list.items, namespace: namespace.to_owned(), api, query, version })
    }

    /// Looks an object up that the list may have missed.
    pub async fn find(&self, name: &str) -> Result<Option<K>, Error> {
        Ok(Self::named(&self.api.clone().into_client(), &self.namespace, name).await?.items.pop())
    }

    /// Ends at the first change since the list, or when the watch for one does.
    pub fn change(&self) -> BoxFuture<'static, ()> {
        let (api, version) = (self.api.clone(), self.version.clone());
        let query = WatchParams {
            label_selector: self.query.label_selector.clone(),
            field_selector: self.query.field_selector.clone(),
            ..WatchParams::default().disable_bookmarks()
        };
        async move {
            match ask(api.watch(&query, &version)).await {
                Ok(events) => drop(events.boxed().next().await),
                Err(_) => tokio::time::sleep(WATCH_RETRY).await,
            }
        }
        .boxed()
    }

    /// Makes `old` into `new`, unless they are the same. It fails if `old` is no longer current.
    pub async fn write(&self, old: Option<&K>, new: &K) -> Result<(), Error> {
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..Default::default() };
        let (verb, outcome) = match old {
            Some(old) if old == new => return Ok(()),
            Some(_) => ("update", ask(self.api.replace(&new.name_any(), &params, new)).await),
            None => ("create", ask(self.api.create(&params, new)).await),
        };
        outcome.map(drop).map_err(|error| self.failed(verb, new, error))
    }

    /// It fails if `object` is no longer current: it may have become someone else's.
    pub async fn delete(&self, object: &K) -> Result<(), Error> {
        let unchanged =
            Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let params = DeleteParams::default().preconditions(unchanged);
        let outcome = ask(self.api.delete_opt(&object.name_any(), &params)).await;
        outcome.map(drop).map_err(|error| self.failed("delete", object, error))
    }

    pub async fn delete_all(&self, claim: &Claim) -> Result<(), Error> {
        for object in self.items.iter().filter(|object| claim.covers(object.meta())) {
            self.delete(object).await?;
        }
        Ok(())
    }

    fn failed(&self, verb: &str, object: &K, error: RequestError) -> Error {
        let action = format!("{verb} {} {}/{}", K::kind(&()), self.namespace, object.name_any());
        Error::Request { action, error }
    }
}
