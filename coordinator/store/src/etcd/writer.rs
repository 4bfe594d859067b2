//! Appending to the log, and folding it in the background so that it stays short.

use etcd_client::GetOptions;
use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::fence::{Aside, Fence};
use super::layout::{self, Entry, Kind, PARTS_IN_A_TRANSACTION};
use super::{Etcd, blocking};
use crate::backend::Batch;
use crate::{Error, frame, meta};

/// The log is folded once it has this many entries.
const MOST_ENTRIES: usize = 1000;
/// Or once it is larger than both this and the base, so that folding at most doubles the writing.
const LEAST_BYTES: usize = 4 << 20;

pub(super) struct Writer {
    etcd: Etcd,
    fence: Fence,
    next: u64,
    /// Whether parts of a batch that was not committed may be left under the next number.
    littered: bool,
    /// Whether entries of format 1 are left. A fold replaces them with a base that has checksums.
    unchecked: bool,
    base_bytes: usize,
    /// Entries and bytes since the last fold began.
    unfolded: (usize, usize),
    folding: Option<AbortOnDropHandle<Result<Entry, Error>>>,
}

impl Writer {
    pub(super) async fn new(etcd: Etcd, fence: Fence) -> Result<Self, Error> {
        let keys = etcd.list(GetOptions::new().with_keys_only()).await?;
        let chain = layout::chain(keys.keys())?;
        let next = layout::next_number(&chain);
        let sizes = |kind| chain.iter().filter(move |it| it.kind == kind).map(|it| it.bytes);
        Ok(Self {
            etcd,
            fence,
            next,
            littered: keys.range(Kind::Log.keys(next..u64::MAX)).next().is_some(),
            unchecked: keys.keys().any(|key| layout::lacks_checksum(key)),
            base_bytes: sizes(Kind::Base).sum(),
            unfolded: (sizes(Kind::Log).count(), sizes(Kind::Log).sum()),
            folding: None,
        })
    }

    pub(super) fn aside(&self) -> Aside {
        self.fence.aside()
    }

    pub(super) async fn commit(&mut self, mut batch: Batch) -> Result<(), Error> {
        if self.littered {
            self.fence.delete(Kind::Log.keys(self.next..u64::MAX)).await?;
        }
        // A term's first batch is its own record alone, and nothing is to slow down its start.
        let meta = batch.remove_entry(meta::KEY);
        let may_fold = !batch.is_empty() || self.unchecked;
        let mut frames = Vec::new();
        batch.into_iter().for_each(|(key, value)| frame::push(&mut frames, &key, value.as_deref()));
        let (entry, mut parts) = Entry::pack(Kind::Log, self.next, frames);
        let mut last = parts.split_off(parts.len().saturating_sub(PARTS_IN_A_TRANSACTION));
        last.extend(meta);
        self.littered = !parts.is_empty();
        for transaction in parts.chunks(PARTS_IN_A_TRANSACTION).chain([&last[..]]) {
            self.fence.write(transaction).await?;
        }
        (self.littered, self.next) = (false, self.next + 1);
        self.unfolded = (self.unfolded.0 + 1, self.unfolded.1 + entry.bytes);
        if may_fold {
            self.fold_if_due();
        }
        Ok(())
    }

    fn fold_if_due(&mut self) {
        if let Some(Some(Ok(Ok(base)))) =
            self.folding.take_if(|task| task.is_finished()).map(FutureExt::now_or_never)
        {
            self.base_bytes = base.bytes;
        }
        let (entries, bytes) = self.unfolded;
        let due =
            self.unchecked || entries >= MOST_ENTRIES || bytes > self.base_bytes.max(LEAST_BYTES);
        if due && self.folding.is_none() {
            (self.unfolded, self.unchecked) = ((0, 0), false);
            let fold = fold(self.etcd.clone(), self.fence.aside()).inspect(|folded| {
                if let Err(error) = folded {
                    tracing::warn!(
                        "could not shorten the store's log, and will try again: {error}"
                    );
                }
            });
            self.folding = Some(AbortOnDropHandle::new(tokio::spawn(fold)));
        }
    }
}

/// Stores a new base, and deletes what that makes needless. It changes no record at any step.
async fn fold(etcd: Etcd, aside: Aside) -> Result<Entry, Error> {
    let stored = etcd.list(GetOptions::new()).await?;
    let (base, parts) = blocking(move || {
        let mut frames = Vec::new();
        let last =
            layout::replay(&stored, |key, value| frame::push(&mut frames, key, Some(value)))?;
        drop(stored);
        Ok(Entry::pack(Kind::Base, last, frames))
    })
    .await?;
    // One at a time, so that no commit waits behind much.
    for part in parts {
        aside.put(part).await?;
    }
    aside.delete([Kind::Base, Kind::Log].map(|kind| kind.keys(0..base.number))).await?;
    Ok(base)
}
