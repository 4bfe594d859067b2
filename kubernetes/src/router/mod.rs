//! Publishes a service as a Service without a selector, its EndpointSlices and its Endpoints.
//!
//! Every pass lists what is really there and writes only what differs, each kind of object by
//! itself. Watches only say when to make the next pass, so one that breaks or expires loses nothing.

mod endpoints;
mod former;
mod objects;
mod service;
mod slices;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use k8s_openapi::api::core::v1::{Endpoints, Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets, Traffic};
use usher_model::ids::StepId;
use usher_model::spec::balancers::KUBERNETES_NAME;
pub use usher_model::spec::balancers::Kubernetes as Settings;
use usher_model::text::list;

pub use self::former::Predecessor;
use self::former::{Former, Inherited};
use self::objects::{Claim, Objects};
use crate::cluster::{self, ConfigError, RequestError};

/// Covers a watch that has gone silent.
const DRIFT_CHECK: Duration = Duration::from_secs(30);
/// Keeps a fight with another writer slow, and saves opening watches between quick changes.
const QUIET: Duration = Duration::from_millis(500);
/// Passes that one call makes while others write in between.
const ATTEMPTS: usize = 4;

pub struct Publisher {
    settings: Settings,
    claim: Claim,
    /// Dropped after a failure, so that renewed credentials are read.
    client: Option<Client>,
    /// Ends once something has changed since the last pass listed it.
    news: Option<BoxFuture<'static, ()>>,
    former: Option<Former>,
    inherited: Option<Inherited>,
}

/// What to publish: whether each address is ready, as opposed to draining.
type Wanted = BTreeMap<SocketAddr, bool>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot {action}: {error}")]
    Request { action: String, error: RequestError },
    #[error("{0}")]
    Obstacle(String),
}

impl Error {
    /// Someone else wrote or deleted the object after it was listed.
    fn is_race(&self) -> bool {
        matches!(self, Self::Request { error, .. } if matches!(error.code(), Some(404 | 409)))
    }
}

/// The objects of one Service, as one pass listed them.
struct Listed {
    services: Objects<Service>,
    slices: Objects<EndpointSlice>,
    endpoints: Objects<Endpoints>,
}

impl Listed {
    async fn of(client: &Client, namespace: &str, name: &str) -> Result<Self, Error> {
        let (services, slices, endpoints) = tokio::try_join!(
            Objects::named(client, namespace, name),
            Objects::labelled(client, namespace, (slices::SERVICE_NAME, name)),
            Objects::named(client, namespace, name),
        )?;
        Ok(Self { services, slices, endpoints })
    }

    async fn delete(&self, claim: &Claim) -> Result<(), Error> {
        self.slices.delete_all(claim).await?;
        self.endpoints.delete_all(claim).await?;
        self.services.delete_all(claim).await
    }
}

impl Publisher {
    /// Reads nothing yet: a missing kubeconfig is a fault that `usher status` shows.
    /// `port` is a name in the service's ports, or empty for the main one.
    pub fn new(settings: Settings, service: &StepId, port: &str) -> Result<Self, Fault> {
        let name = settings.name.clone().unwrap_or_else(|| default_name(service));
        let name = (KUBERNETES_NAME.check)(&name)
            .map_err(|help| Fault(format!("{name:?} is not a Kubernetes name: {help}")))?;
        let claim = Claim::new(name, service, port);
        Ok(Self { settings, claim, client: None, news: None, former: None, inherited: None })
    }

    /// Keeps in this file what a successor with another kubeconfig needs to delete the Service.
    pub fn remembering(self, file: Option<PathBuf>) -> Self {
        Self { former: file.map(Former::new), ..self }
    }

    /// Deletes the Service of a router that could leave no such file, once this one has its own.
    pub fn succeeding(self, predecessor: Option<Box<dyn Predecessor>>) -> Self {
        Self { inherited: predecessor.map(Inherited::new), ..self }
    }

    /// Deletes the objects, unless the Service has this UID. Returns whether it has another or none.
    pub async fn withdraw_unless(&mut self, uid: &str) -> Result<bool, Fault> {
        let withdraw = async {
            let listed = self.list().await?;
            if former::uid(&listed.services).as_deref() == Some(uid) {
                return Ok(false);
            }
            listed.delete(&self.claim).await.map(|()| true)
        };
        withdraw.await.map_err(|error: Error| Fault(error.to_string()))
    }

    async fn list(&mut self) -> Result<Listed, Error> {
        let Settings { kubeconfig, context, namespace, .. } = &self.settings;
        let client = match self.client.take() {
            Some(client) => client,
            None => cluster::connect(kubeconfig.as_deref(), context.as_deref()).await?,
        };
        let namespace = namespace.as_deref().unwrap_or(client.default_namespace());
        let listed = Listed::of(&client, namespace, &self.claim.name).await?;
        self.client = Some(client);
        Ok(listed)
    }

    async fn publish(&mut self, wanted: &Wanted) -> Result<(), Error> {
        let Listed { services, slices, endpoints } = self.list().await?;
        let changes = [services.change(), slices.change(), endpoints.change()];
        self.news =
            Some(tokio::time::sleep(QUIET).then(|()| select_all(changes)).map(drop).boxed());
        let port = service::reconcile(&services, &self.claim, &self.settings).await?;
        let sliced = slices::reconcile(&slices, &self.claim, &port, wanted).await;
        let listed = endpoints::reconcile(&endpoints, &self.claim, &port, wanted).await;
        sliced.and(listed)?;
        if self.inherited.is_some() {
            let uid = former::uid(&self.list().await?.services);
            if let Some((inherited, uid)) = self.inherited.as_mut().zip(uid)
                && inherited.settle(&uid).await
            {
                self.inherited = None;
            }
        }
        match self.former.as_mut().zip(self.client.as_ref()) {
            Some((former, client)) => former.settle(client, &self.settings, &self.claim).await,
            None => Ok(()),
        }
    }

    async fn withdraw(&mut self) -> Result<(), Error> {
        self.list().await?.delete(&self.claim).await?;
        self.former.iter().for_each(Former::forget);
        if let Some(inherited) = self.inherited.take() {
            inherited.end().await;
        }
        Ok(())
    }

    /// With nothing wanted, not even the objects stay.
    async fn reconcile(&mut self, wanted: Option<&Wanted>) -> Result<(), Fault> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let outcome = match wanted {
                Some(wanted) => self.publish(wanted).await,
                None => self.withdraw().await,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(error) if error.is_race() && attempts.next().is_some() => {}
                Err(error) => {
                    self.client = None;
                    return Err(Fault(error.to_string()));
                }
            }
        }
    }
}

#[async_trait]
impl Balancer for Publisher {
    fn profile(&self) -> Profile {
        Profile { kind: "kubernetes", blind: true, drift_check: Some(DRIFT_CHECK), poll: None }
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        let serving = targets.serving.keys().map(|address| (*address, true));
        let draining = targets.draining.keys().map(|address| (*address, false));
        // One such address would have the whole object refused, with the good ones in it.
        let (wanted, refused): (Wanted, Wanted) =
            serving.chain(draining).partition(|(address, _)| is_allowed(address.ip()));
        self.reconcile(Some(&wanted)).await?;
        let refused: Vec<_> =
            refused.iter().filter(|(_, ready)| **ready).map(|(address, _)| address).collect();
        if refused.is_empty() {
            return Ok(());
        }
        Err(Fault(format!(
            "Kubernetes refuses {}: an endpoint cannot be a loopback, link-local or unspecified address; \
             give the agent an --address that pods can reach",
            list(&refused)
        )))
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        Ok(addresses.iter().map(|address| (*address, Traffic::Unknown)).collect())
    }

    async fn changed(&mut self) {
        match &mut self.news {
            Some(news) => news.await,
            None => std::future::pending().await,
        }
        self.news = None;
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.news = None;
        self.reconcile(None).await
    }
}

fn is_allowed(address: IpAddr) -> bool {
    let link_local = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(link_local || address.to_canonical().is_loopback() || address.is_unspecified())
}

/// A Service's name is in lower case, starts with a letter and ends with a letter or digit.
fn default_name(service: &StepId) -> String {
    let name = service.step.as_str().to_ascii_lowercase().replace('_', "-");
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { "svc-" } else { "" };
    usher_model::text::head(&format!("{prefix}{name}"), 63).trim_end_matches('-').to_owned()
}

/// Written out, as the API server would, so that what we want equals what we read back.
fn protocol(port: &ServicePort) -> String {
    port.protocol.clone().unwrap_or_else(|| "TCP".to_owned())
}
