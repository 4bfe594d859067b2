//! A term's blobs: taking uploads, and deleting what nothing names. None passes through the loop.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;
use usher_fleet::State;
use usher_model::blob::{Digest, UPLOAD_LIFE, Uploads};
use usher_store::{Blobs, Error};
use usher_telemetry::clock;

use super::Leader;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Shelf {
    blobs: Blobs,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    uploads: Uploads,
    /// All that is stored, if that is known.
    stored: Option<BTreeSet<Digest>>,
}

/// While it lasts, no blob is deleted.
pub(crate) struct Hold<'a>(MutexGuard<'a, Ledger>);

impl Hold<'_> {
    /// An apply that names this blob is on record, or has changed nothing.
    pub fn claim(&mut self, digest: &Digest) {
        self.0.uploads.claim(digest);
    }
}

impl Shelf {
    pub(super) fn new(blobs: Blobs) -> Self {
        Self { blobs, ledger: Mutex::default() }
    }

    pub async fn hold(&self) -> Hold<'_> {
        Hold(self.ledger.lock().await)
    }

    pub async fn has(&self, digest: &Digest) -> Result<bool, Status> {
        self.blobs.has(digest).await.map_err(failed)
    }

    pub async fn piece(&self, digest: &Digest, number: usize) -> Result<Option<Vec<u8>>, Status> {
        self.blobs.piece(digest, number).await.map_err(failed)
    }

    pub async fn get(&self, digest: &Digest) -> Result<Vec<u8>, Status> {
        let mut pieces = Vec::new();
        while let Some(piece) = self.piece(digest, pieces.len()).await? {
            pieces.push(piece);
        }
        let bytes = pieces.concat();
        let lost = || Status::data_loss(format!("blob {digest} is lost; apply its plan again"));
        (Digest::of(&bytes) == *digest).then_some(bytes).ok_or_else(lost)
    }

    pub async fn put(&self, digest: Digest, bytes: &[u8]) -> Result<(), Status> {
        let mut ledger = self.ledger.lock().await;
        if !ledger.uploads.admit(digest, bytes.len(), clock::now().time) {
            let life = humantime::format_duration(UPLOAD_LIFE);
            return Err(Status::resource_exhausted(format!(
                "too many uploads wait for an apply; those that get none are deleted after {life}"
            )));
        }
        ledger.stored.iter_mut().for_each(|stored| _ = stored.insert(digest));
        if self.has(&digest).await? {
            return Ok(());
        }
        self.blobs.put(&digest, bytes).await.map_err(failed)
    }

    /// With no blobs, it asks neither the store nor the loop.
    async fn sweep(&self, leader: &Leader) -> Result<(), Status> {
        let mut ledger = self.ledger.lock().await;
        let mut stored = match ledger.stored.take() {
            Some(stored) => stored,
            None => self.blobs.list().await.map_err(failed)?,
        };
        if !stored.is_empty() {
            let kept = ledger.uploads.kept(leader.read(State::blobs).await?, clock::now().time);
            for digest in stored.difference(&kept) {
                self.blobs.delete(digest).await.map_err(failed)?;
            }
            stored.retain(|digest| kept.contains(digest));
        }
        ledger.stored = Some(stored);
        Ok(())
    }
}

/// Runs for as long as the term does.
pub(super) async fn tend(leader: Leader) -> Infallible {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        if let Err(status) = leader.shelf().sweep(&leader).await {
            tracing::debug!(
                "could not delete unused blobs, and will try again: {}",
                status.message()
            );
        }
    }
}

fn failed(error: Error) -> Status {
    match error {
        Error::Full(_) => Status::resource_exhausted(format!("nothing was changed: {error}")),
        _ => Status::unavailable(error.to_string()),
    }
}
