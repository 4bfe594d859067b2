//! One spell of leading.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use usher_model::ids::{ClusterId, Epoch};
use usher_telemetry::metrics;

use crate::backend::{Backend, Seat};
use crate::meta::{self, Meta};
use crate::{Blobs, Error, Lease, Records, Standing, Write};

/// The right to write. End it with [`Self::resign`]: if it is only dropped, etcd waits out its TTL.
pub struct Term {
    backend: Arc<dyn Backend>,
    seat: Box<dyn Seat>,
    lease: Lease,
    meta: Meta,
    standing: watch::Sender<Standing>,
}

impl Term {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        seat: Box<dyn Seat>,
        lease: Lease,
        meta: Meta,
        standing: watch::Sender<Standing>,
    ) -> Self {
        standing.send_replace(Standing::Leading);
        metrics::set_leading(true);
        Self { backend, seat, lease, meta, standing }
    }

    pub fn epoch(&self) -> Epoch {
        self.meta.epoch
    }

    pub fn cluster(&self) -> &ClusterId {
        &self.meta.cluster
    }

    /// It is renewed for as long as the term lasts, or as [`Lease::renew_for`] says.
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    pub fn blobs(&self) -> Blobs {
        Blobs { backend: self.backend.clone(), writer: self.seat.blob_writer() }
    }

    /// Every record. Safe to cancel.
    pub async fn load(&self) -> Result<Records, Error> {
        tokio::select! {
            biased;
            () = self.lease.lost() => Err(Error::Deposed),
            stored = self.backend.load() => stored.map(|(stored, _)| meta::records(stored)),
        }
    }

    /// Stores all of `writes` durably, or none. With no writes it does not touch the store.
    ///
    /// After [`Error::Full`] nothing was stored and the term goes on. Any other error ends the term,
    /// and so does dropping this future: only the next term can tell what became of the batch.
    pub async fn commit(&mut self, writes: Vec<Write>) -> Result<(), Error> {
        if !self.lease.is_held() {
            return Err(Error::Deposed);
        }
        if writes.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let mut doubt = Doubt(Some(&self.lease));
        let result = tokio::select! {
            result = self.seat.commit(meta::batch(writes)) => result,
            () = self.lease.lost() => Err(Error::Deposed),
        };
        if matches!(result, Ok(()) | Err(Error::Full(_))) {
            doubt.0 = None;
        }
        result.inspect(|()| metrics::store_committed(began.elapsed())).inspect_err(Error::count)
    }

    /// Lets a standby lead at once. Stop all work first. Takes a few seconds at most.
    pub async fn resign(mut self) {
        self.lease.end();
        // Calls wait for a coordinator that is `Leading`.
        self.standing.send_replace(Standing::Campaigning);
        self.seat.leave().await;
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.lease.end();
        self.standing.send_replace(Standing::Campaigning);
        metrics::set_leading(false);
    }
}

/// Ends the lease unless the outcome of a commit has become known.
struct Doubt<'a>(Option<&'a Lease>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(lease) = self.0 {
            lease.end();
        }
    }
}
