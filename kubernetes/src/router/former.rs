//! The Service that a plan's router published before its settings changed.
//!
//! A new kubeconfig or context may lead to another cluster or namespace, or only hold a new credential. The
//! Service's UID tells which.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Service;
use kube::config::Kubeconfig;
use kube::{Client, Config, ResourceExt};
use serde::{Deserialize, Serialize};

use super::objects::{Claim, Objects};
use super::{Error, Listed, Settings};
use crate::cluster;

/// The former cluster may be gone, and drains wait while it is asked.
const PATIENCE: Duration = Duration::from_secs(5);
const TRIES: u32 = 3;

/// A predecessor on another node may still run, and publish its Service again.
const OVERLAP: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Published {
    /// As it was, since its file may have changed. `None` for a pod's own account.
    kubeconfig: Option<Kubeconfig>,
    context: Option<String>,
    namespace: String,
    name: String,
    uid: Option<String>,
}

pub(super) struct Former {
    file: PathBuf,
    tries_left: u32,
}

impl Former {
    pub fn new(file: PathBuf) -> Self {
        Self { file, tries_left: TRIES }
    }

    /// Call it once the present Service is published. It deletes the former one if that is another,
    /// and then leaves word of the present one.
    pub async fn settle(
        &mut self,
        client: &Client,
        settings: &Settings,
        claim: &Claim,
    ) -> Result<(), Error> {
        if self.tries_left == 0 {
            return Ok(());
        }
        let namespace = settings.namespace.as_deref().unwrap_or(client.default_namespace());
        let uid = uid(&Objects::named(client, namespace, &claim.name).await?);
        if uid.is_none() {
            return Ok(());
        }
        let stored = std::fs::read(&self.file).ok();
        let former = stored.and_then(|json| serde_json::from_slice::<Published>(&json).ok());
        if let Some(former) = former.filter(|it| it.uid != uid) {
            let outcome = tokio::time::timeout(PATIENCE, former.withdraw(claim, &uid)).await;
            if let Err(why) = outcome.unwrap_or_else(|_| Err("it does not answer".to_owned())) {
                self.tries_left -= 1;
                tracing::warn!(
                    "cannot delete the Service {}/{} that this router published with its former kubeconfig: {why}",
                    former.namespace,
                    former.name
                );
                if self.tries_left > 0 {
                    return Ok(());
                }
            }
        }
        self.tries_left = 0;
        let kubeconfig =
            settings.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok();
        let (context, name) = (settings.context.clone(), claim.name.clone());
        let present = Published { kubeconfig, context, namespace: namespace.to_owned(), name, uid };
        if let Err(error) = present.write(&self.file) {
            tracing::warn!(
                "cannot write {}: {error}; if this router were pointed at another cluster, the present one would keep its endpoints",
                self.file.display()
            );
        }
        Ok(())
    }

    /// The present Service has been deleted.
    pub fn forget(&self) {
        if self.tries_left == 0 {
            let _ = std::fs::remove_file(&self.file);
        }
    }
}

/// A router that ran as another user or on another node, and whose settings only the agent has.
#[async_trait]
pub trait Predecessor: Send + Sync {
    /// [`Publisher::withdraw_unless`](super::Publisher::withdraw_unless), with its settings.
    async fn withdraw_unless(&self, uid: &str) -> Result<bool, String>;

    async fn forget(&self);
}

pub(super) struct Inherited {
    predecessor: Box<dyn Predecessor>,
    tries_left: u32,
    first_deleted: Option<Instant>,
}

impl Inherited {
    pub fn new(predecessor: Box<dyn Predecessor>) -> Self {
        Self { predecessor, tries_left: TRIES, first_deleted: None }
    }

    /// Call it whenever the Service with this UID has been published, until it returns true.
    pub async fn settle(&mut self, uid: &str) -> bool {
        let done = match self.withdraw_unless(uid).await {
            Some(true) => self.first_deleted.get_or_insert_with(Instant::now).elapsed() >= OVERLAP,
            Some(false) => true,
            None => {
                self.tries_left -= 1;
                self.tries_left == 0
            }
        };
        if done {
            self.predecessor.forget().await;
        }
        done
    }

    /// This router has deleted its own Service.
    pub async fn end(self) {
        self.withdraw_unless("").await;
        self.predecessor.forget().await;
    }

    async fn withdraw_unless(&self, uid: &str) -> Option<bool> {
        let outcome = tokio::time::timeout(PATIENCE, self.predecessor.withdraw_unless(uid)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("it does not answer".to_owned()));
        let complain = |why: &String| {
            tracing::warn!("cannot delete the Service of this router's former settings: {why}");
        };
        outcome.inspect_err(complain).ok()
    }
}

pub(super) fn uid(services: &Objects<Service>) -> Option<String> {
    services.items.first()?.uid()
}

impl Published {
    async fn withdraw(&self, claim: &Claim, present: &Option<String>) -> Result<(), String> {
        let client = match self.kubeconfig.clone() {
            Some(file) => {
                cluster::by_kubeconfig(file, self.context.as_deref(), Vec::new()).await.ok()
            }
            None => Config::incluster().ok().and_then(|config| cluster::client(config).ok()),
        };
        let client = client.ok_or("that cannot be used")?;
        let delete = async {
            let listed = Listed::of(&client, &self.namespace, &self.name).await?;
            // The Service may have been made anew in the same place.
            if uid(&listed.services) == *present { Ok(()) } else { listed.delete(claim).await }
        };
        delete.await.map_err(|error: Error| error.to_string())
    }

    /// A temporary file is for its owner alone, as credentials must be.
    fn write(&self, file: &Path) -> io::Result<()> {
        let folder = file.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.persist(file)?;
        Ok(())
    }
}
