//! Keeping up with what the leader stores, so that a standby has little to read when its turn comes.

use std::sync::Arc;
use std::time::Duration;

use usher_model::ids::ClusterId;
use usher_model::time::Time;
use usher_telemetry::clock;

use crate::backend::{Backend, Mark};
use crate::meta::{self, Meta};
use crate::{Error, Records, Store, Write};

/// After a longer gap, etcd may have been put back to a snapshot and have come to a like batch.
const LONGEST_GAP: Duration = Duration::from_secs(30);

/// A place in the store's history. It needs no term, and does not disturb one.
pub struct Follower {
    backend: Arc<dyn Backend>,
    /// `None` if the store keeps no log.
    mark: Option<Mark>,
    /// When the last read began.
    read: Time,
}

impl Store {
    /// Every record, and a follower of what is committed after them.
    pub async fn follow(&self) -> Result<(ClusterId, Records, Follower), Error> {
        let read = clock::now().time;
        let (stored, mark) = self.backend.load().await?;
        let meta = Meta::decode(stored.get(meta::KEY).ok_or(Error::Empty)?)?;
        let follower = Follower { backend: self.backend.clone(), mark, read };
        Ok((meta.cluster, meta::records(stored), follower))
    }
}

impl Follower {
    /// What whole batches have changed since the last call, in order, or `None` if that can no longer
    /// be told. It covers every batch that was committed before this call. Safe to cancel.
    pub async fn writes(&mut self) -> Result<Option<Vec<Write>>, Error> {
        let began = clock::now().time;
        let Some(mark) = self.mark.as_ref().filter(|_| began - self.read < LONGEST_GAP) else {
            return Ok(None);
        };
        let Some((writes, mark)) = self.backend.since(mark).await? else { return Ok(None) };
        (self.mark, self.read) = (Some(mark), began);
        Ok(Some(meta::records(writes)))
    }
}
