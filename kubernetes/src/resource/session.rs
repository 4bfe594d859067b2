//! One operation's connection: finding and judging objects, and trying again what may yet come right.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::discovery::{self, ApiCapabilities, Scope};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Semaphore;
use usher_manifests::{Bundle, Phase, Reference};
use usher_model::backoff::Backoff;

use super::readiness::{self, Circumstances, Readiness};
use super::record::Entry;
use super::refusal::{Attempt, Setback, setback};
use super::voice::{Cause, Voice};
use super::webhooks::Exemptions;
use super::{Error, Resource};
use crate::cluster::{self, ask};

/// The annotation that names the step which last applied an object.
pub(super) const OWNER: &str = "usher/step";

pub(super) const PAUSES: Backoff =
    Backoff { first: Duration::from_millis(50), cap: Duration::from_secs(1) };

/// Each of these takes a connection.
const RETRIES_AT_ONCE: usize = 32;
const WATCHES_AT_ONCE: usize = 256;

pub(super) type Objects = Api<DynamicObject>;

pub(super) struct Session<'a> {
    pub resource: Resource<'a>,
    pub client: Client,
    pub voice: Voice<'a>,
    pub exemptions: Exemptions,
    pub watches: Semaphore,
    /// The context's namespace at the last apply, if it has changed and this is no apply.
    pub former_namespace: OnceCell<String>,
    retries: Semaphore,
    kinds: RefCell<HashMap<GroupVersionKind, (ApiResource, ApiCapabilities)>>,
}

impl<'a> Session<'a> {
    pub async fn open(resource: Resource<'a>, bundle: Option<&Bundle>) -> Result<Self, Error> {
        let manifests = resource.manifests;
        let client =
            cluster::connect(manifests.kubeconfig.as_deref(), manifests.context.as_deref()).await?;
        let voice = Voice::new(resource.report);
        let objects = bundle.into_iter().flat_map(Bundle::objects);
        objects.filter(|it| it.reference.is_secret()).for_each(|it| voice.learn(&it.body));
        Ok(Self {
            resource,
            client,
            voice,
            exemptions: Exemptions::default(),
            watches: Semaphore::new(WATCHES_AT_ONCE),
            former_namespace: OnceCell::new(),
            retries: Semaphore::new(RETRIES_AT_ONCE),
            kinds: RefCell::default(),
        })
    }

    /// An object of this revision's manifests.
    pub fn entry(&self, reference: &Reference) -> Entry {
        let home = self.resource.manifests.namespace.as_ref().or(self.former_namespace.get());
        Entry::new(reference.clone(), home.cloned())
    }

    /// Where the object is, if its kind has namespaces.
    pub fn namespace_of<'s>(&'s self, entry: &'s Entry) -> &'s str {
        let named = entry.reference.namespace.as_ref().or(entry.home.as_ref());
        named.map_or(self.client.default_namespace(), String::as_str)
    }

    pub fn owns(&self, object: &DynamicObject) -> bool {
        object.annotations().get(OWNER) == Some(&self.resource.step.to_string())
    }

    /// Whether the step that an annotation names is of this plan.
    pub fn is_of_plan(&self, step: &str) -> bool {
        step.starts_with(&format!("{}/", self.resource.step.plan))
    }

    pub fn failure(&self, setback: Setback) -> Error {
        Error::Failed(self.voice.hide(setback.text()))
    }

    /// Repeats an attempt for as long as it says to wait.
    pub async fn insist<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> Attempt<T>,
    ) -> Result<T, Error> {
        let (mut wait, mut failures) = (self.voice.wait(), 0_u32);
        let mut outcome = attempt().await;
        loop {
            match outcome {
                Ok(value) => return Ok(value),
                Err(Setback::Wait(reason)) => wait.because(Cause::Refused, reason),
                Err(setback) => return Err(self.failure(setback)),
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(PAUSES.after(failures)).await;
            let _turn = self.retries.acquire().await;
            outcome = attempt().await;
        }
    }

    /// `None` if the cluster does not serve that kind in that version.
    pub async fn api(&self, entry: &Entry) -> Attempt<Option<Objects>> {
        let kind = kind_of(&entry.reference);
        if !self.kinds.borrow().contains_key(&kind) {
            let found = served(discovery::pinned_kind(&self.client, &kind), entry).await?;
            self.kinds.borrow_mut().extend(found.map(|found| (kind.clone(), found)));
        }
        Ok(self.kinds.borrow().get(&kind).map(|found| self.scoped(found, entry)))
    }

    /// In another version if its own is no longer served.
    pub async fn any_api(&self, entry: &Entry) -> Attempt<Option<Objects>> {
        if let Some(api) = self.api(entry).await? {
            return Ok(Some(api));
        }
        let (group, kind) = entry.reference.group_and_kind();
        let group = served(discovery::group(&self.client, group), entry).await?;
        let kinds = group.map(|group| group.resources_by_stability()).unwrap_or_default();
        let found = kinds.iter().find(|(resource, _)| resource.kind == kind);
        Ok(found.map(|found| self.scoped(found, entry)))
    }

    pub async fn find(&self, entry: &Entry) -> Attempt<Option<(Objects, DynamicObject)>> {
        let Some(api) = self.any_api(entry).await? else { return Ok(None) };
        let live = ask(api.get_opt(&entry.reference.name)).await;
        let live = live.map_err(|error| setback("read", &entry.reference, error))?;
        Ok(live.map(|live| (api, live)))
    }

    pub async fn judge(&self, entry: &Entry, live: &DynamicObject, is_hook: bool) -> Readiness {
        let reference = &entry.reference;
        let expects_status = reference.phase() == Phase::Custom
            && self.kinds.borrow().get(&kind_of(reference)).is_some_and(|(_, can)| {
                can.subresources.iter().any(|(subresource, _)| subresource.plural == "status")
            });
        let circumstances = Circumstances { expects_status, is_hook };
        let verdict = readiness::of(reference, live.metadata.generation, &live.data, circumstances);
        if live.metadata.deletion_timestamp.is_some() && !entry.runs_once() {
            return Readiness::Waiting("it is being deleted".to_owned());
        }
        let class = live.data["spec"]["storageClassName"].as_str().filter(|it| !it.is_empty());
        let (Readiness::Waiting(why), Some(class), true) = (&verdict, class, reference.is_claim())
        else {
            return verdict;
        };
        // Such a claim is bound only once a pod uses it, and that pod may come in a later step.
        let mode = Some("WaitForFirstConsumer");
        match ask(Api::<StorageClass>::all(self.client.clone()).get(class)).await {
            Ok(class) if class.volume_binding_mode.as_deref() == mode => Readiness::Ready,
            Ok(_) => verdict,
            Err(error) if error.code() == Some(403) => Readiness::Unanswered(why.clone()),
            Err(error) => Readiness::Waiting(format!("{why}: {error}")),
        }
    }

    fn scoped(&self, (resource, can): &(ApiResource, ApiCapabilities), entry: &Entry) -> Objects {
        match can.scope {
            Scope::Cluster => Api::all_with(self.client.clone(), resource),
            Scope::Namespaced => {
                Api::namespaced_with(self.client.clone(), self.namespace_of(entry), resource)
            }
        }
    }
}

fn kind_of(reference: &Reference) -> GroupVersionKind {
    let (group, version) = reference.group_and_version();
    GroupVersionKind::gvk(group, version, &reference.kind)
}

async fn served<T>(
    lookup: impl Future<Output = kube::Result<T>>,
    entry: &Entry,
) -> Attempt<Option<T>> {
    let lookup = async {
        match lookup.await {
            Err(kube::Error::Discovery(_)) => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            other => other.map(Some),
        }
    };
    ask(lookup).await.map_err(|error| setback("look up the kind of", &entry.reference, error))
}
