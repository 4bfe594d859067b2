//! What a back end must do. Epochs, formats and backups are built on this, once for both.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Error, Lease, Records, Write};

/// At most one write for each key.
pub(crate) type Batch = BTreeMap<String, Option<Vec<u8>>>;

pub(crate) struct Leader {
    pub address: String,
    /// Where in the back end's history this was read.
    pub seen_at: i64,
}

/// A batch in the back end's log.
#[derive(Clone)]
pub(crate) struct Mark {
    pub number: u64,
    /// The keys of its parts. They hold checksums, and so tell it from another of that number.
    pub keys: Vec<String>,
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn leader(&self) -> Result<Option<Leader>, Error>;

    /// Returns soon after `leader` has gone, and perhaps before.
    async fn outlast(&self, leader: &Leader);

    /// A seat that has not been taken yet.
    fn seat(&self, address: &str, ttl: Duration) -> Box<dyn Seat>;

    /// The value of [`crate::meta::KEY`]. Exact only for whoever has just taken the seat.
    async fn meta(&self) -> Result<Option<Vec<u8>>, Error>;

    /// Everything, as it was between two commits. With the last batch, if the back end keeps a log.
    async fn load(&self) -> Result<(Records, Option<Mark>), Error>;

    /// The writes of all later batches, and the last of those. `None` if the log no longer has `mark`.
    async fn since(&self, _mark: &Mark) -> Result<Option<(Vec<Write>, Mark)>, Error> {
        Ok(None)
    }

    /// The keys of the pieces of all blobs.
    async fn blob_keys(&self) -> Result<Vec<String>, Error>;

    async fn blob_piece(&self, key: String) -> Result<Option<Vec<u8>>, Error>;

    fn warning(&self) -> Option<String> {
        None
    }
}

/// One attempt to lead. Whatever became of it, and even if `take` was cancelled, `leave` ends it.
#[async_trait]
pub(crate) trait Seat: Send + Sync {
    /// `None` if another was faster.
    async fn take(&mut self) -> Result<Option<Lease>, Error>;

    /// Stores the whole batch or none of it, unless the seat has passed on.
    async fn commit(&mut self, batch: Batch) -> Result<(), Error>;

    /// `None` unless the seat is taken.
    fn blob_writer(&self) -> Option<Arc<dyn BlobWriter>>;

    /// Frees the seat, or failing that lets it expire. Bounded.
    async fn leave(&mut self);
}

/// Writes the pieces of blobs, unless the seat has passed on.
#[async_trait]
pub(crate) trait BlobWriter: Send + Sync {
    async fn put(&self, key: String, piece: Vec<u8>) -> Result<(), Error>;

    async fn delete(&self, keys: Range<String>) -> Result<(), Error>;
}
