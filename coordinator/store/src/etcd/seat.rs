//! Leading on etcd: taking the lease, committing, and letting go.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::LeaseGrantOptions;
use futures_util::TryFutureExt;
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use usher_telemetry::clock;

use super::fence::Fence;
use super::members::has_code;
use super::renewal::{self, Ttl};
use super::writer::Writer;
use super::{Etcd, history};
use crate::backend::{Batch, BlobWriter, Seat};
use crate::{Error, Lease};

/// After this, letting the lease expire is as good as revoking it.
const LEAVE_WAIT: Duration = Duration::from_secs(5);

pub(super) struct EtcdSeat {
    etcd: Etcd,
    address: String,
    ttl: Ttl,
    /// Chosen here, so that a grant can be repeated, and revoked even if its answer was lost.
    lease_id: i64,
    renewal: Option<AbortOnDropHandle<()>>,
    history: Option<AbortOnDropHandle<()>>,
    writer: Option<Writer>,
}

impl EtcdSeat {
    pub(super) fn new(etcd: Etcd, address: &str, ttl: Duration) -> Self {
        let lease_id = (crate::random() >> 1).max(1).cast_signed();
        let (address, ttl) = (address.to_owned(), Ttl::new(ttl));
        Self { etcd, address, ttl, lease_id, renewal: None, history: None, writer: None }
    }

    async fn grant(&self) -> Result<Lease, Error> {
        let (id, ttl, sent) = (self.lease_id, self.ttl, clock::now().time);
        let granted = self.etcd.members.ask(|mut etcd| async move {
            match etcd.lease_grant(ttl.seconds(), Some(LeaseGrantOptions::new().with_id(id))).await
            {
                // "Lease already exists": another copy of this request came first.
                Err(error) if has_code(&error, Code::FailedPrecondition) => Ok(()),
                granted => granted.map(drop),
            }
        });
        granted.await.map(|()| Lease::until(ttl.deadline(sent)))
    }
}

#[async_trait]
impl Seat for EtcdSeat {
    async fn take(&mut self) -> Result<Option<Lease>, Error> {
        let lease = self.grant().await?;
        let Some(fence) = Fence::elect(&self.etcd, self.lease_id, &self.address).await? else {
            return Ok(None);
        };
        let keep = renewal::keep(self.etcd.clone(), self.lease_id, self.ttl, lease.clone());
        self.renewal = Some(AbortOnDropHandle::new(tokio::spawn(keep)));
        self.writer = Some(Writer::new(self.etcd.clone(), fence).await?);
        self.history = Some(AbortOnDropHandle::new(tokio::spawn(history::tend(self.etcd.clone()))));
        Ok(Some(lease))
    }

    async fn commit(&mut self, batch: Batch) -> Result<(), Error> {
        self.writer.as_mut().ok_or(Error::Deposed)?.commit(batch).await
    }

    fn blob_writer(&self) -> Option<Arc<dyn BlobWriter>> {
        Some(Arc::new(self.writer.as_ref()?.aside()))
    }

    async fn leave(&mut self) {
        (self.renewal, self.history, self.writer) = (None, None, None);
        let revoke = || self.etcd.revoke(self.lease_id);
        // The first attempt may find only that a connection is stale.
        let revoke = revoke().or_else(|_| revoke());
        if !matches!(tokio::time::timeout(LEAVE_WAIT, revoke).await, Ok(Ok(()))) {
            tracing::debug!("could not revoke the leader's lease, and will try again");
            self.etcd.abandoned.store(self.lease_id, Ordering::Relaxed);
        }
    }
}
