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

#[derive(Debug, PartialEq, Eq)]
pub enum News {
    /// Every record, in place of all that was read before.
    All(ClusterId, Records),
    /// What whole batches have changed since the last news, in order.
    Writes(Vec<Write>),
}

/// It needs no term, and does not disturb one.
pub struct Follower {
    backend: Arc<dyn Backend>,
    /// With when the read that found it began.
    mark: Option<(Mark, Time)>,
}

impl Store {
    pub fn follower(&self) -> Follower {
        Follower { backend: self.backend.clone(), mark: None }
    }
}

impl Follower {
    /// Covers every batch that was committed before the call. Safe to cancel.
    pub async fn news(&mut self) -> Result<News, Error> {
        let began = clock::now().time;
        if let Some((mark, _)) = self.mark.as_ref().filter(|(_, read)| began - *read < LONGEST_GAP)
            && let Some((writes, mark)) = self.backend.since(mark).await?
        {
            self.mark = Some((mark, began));
            return Ok(News::Writes(meta::records(writes)));
        }
        let (stored, mark) = self.backend.load().await?;
        let meta = Meta::decode(stored.get(meta::KEY).ok_or(Error::Empty)?)?;
        self.mark = mark.map(|mark| (mark, began));
        Ok(News::All(meta.cluster, meta::records(stored)))
    }

    /// Makes the next news [`News::All`].
    pub fn rewind(&mut self) {
        self.mark = None;
    }
}
