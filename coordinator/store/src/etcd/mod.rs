//! The etcd back end.
//!
//! `PREFIX/leader` holds the leader's address and lives as long as its lease. Records are below
//! `PREFIX/data/`, as [`layout`] says, and the pieces of blobs below `PREFIX/blobs/`.
//! etcd's Election API is not used: a candidate whose lease
//! has been revoked can win there.

mod config;
mod fence;
mod history;
mod layout;
mod members;
mod renewal;
mod seat;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{GetOptions, KeyValue, WatchOptions};
use tokio::sync::watch;
use tonic::Code;

pub use self::config::{EtcdConfig, Login, Password};
use self::layout::Kind;
use self::members::{Members, has_code};
use self::seat::EtcdSeat;
use crate::backend::{Backend, Leader, Mark, Seat};
use crate::{Error, Records, Write, meta};

/// A watch on a member that is frozen or cut off is silent, so none is trusted for longer.
const WATCH_SPELL: Duration = Duration::from_secs(1);

const PAGE_KEYS: usize = 256;
const PAGE_BYTES: usize = 2 * PAGE_KEYS * layout::PART_BYTES;

/// How often a read starts again because etcd was compacted under it.
const READ_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub(crate) struct Etcd {
    members: Arc<Members>,
    /// Has no `/` at its end.
    prefix: Arc<str>,
    /// A lease of ours that is over and could not be revoked, or 0.
    abandoned: Arc<AtomicI64>,
    /// Set by [`history`].
    warning: watch::Sender<Option<String>>,
}

impl Etcd {
    pub(crate) fn new(config: EtcdConfig) -> Result<Self, Error> {
        let prefix = config.prefix.trim_end_matches('/').into();
        Ok(Self {
            members: Arc::new(Members::new(config)?),
            prefix,
            abandoned: Arc::default(),
            warning: watch::Sender::default(),
        })
    }

    fn leader_key(&self) -> String {
        format!("{}/leader", self.prefix)
    }

    fn turn_key(&self) -> String {
        format!("{}/turn", self.prefix)
    }

    fn data_key(&self, key: &str) -> String {
        format!("{}/data/{key}", self.prefix)
    }

    fn blob_key(&self, key: &str) -> String {
        format!("{}/blobs/{key}", self.prefix)
    }

    async fn get(&self, key: &str) -> Result<Option<KeyValue>, Error> {
        let mut found =
            self.members.ask(|mut etcd| async move { etcd.get(key, None).await }).await?;
        Ok(found.take_kvs().pop())
    }

    async fn revoke(&self, lease: i64) -> Result<(), Error> {
        let revoke = self.members.ask(move |mut etcd| async move {
            match etcd.lease_revoke(lease).await {
                Err(error) if has_code(&error, Code::NotFound) => Ok(()),
                revoked => revoked.map(drop),
            }
        });
        revoke.await
    }

    /// All data keys, at one revision.
    async fn list(&self, options: GetOptions) -> Result<Records, Error> {
        self.list_below(&self.data_key(""), options).await
    }

    async fn list_below(&self, folder: &str, options: GetOptions) -> Result<Records, Error> {
        // No UTF-8 text holds this byte.
        let end = [folder.as_bytes(), &[0xff]].concat();
        self.list_range(folder.len(), folder.into()..end, options).await
    }

    /// The data keys of the log's entries with these numbers.
    async fn list_log(&self, numbers: Range<u64>, options: GetOptions) -> Result<Records, Error> {
        let keys = Kind::Log.keys(numbers);
        let keys = self.data_key(&keys.start).into()..self.data_key(&keys.end).into();
        self.list_range(self.data_key("").len(), keys, options).await
    }

    /// Each key loses its first `base` bytes.
    async fn list_range(
        &self,
        base: usize,
        keys: Range<Vec<u8>>,
        options: GetOptions,
    ) -> Result<Records, Error> {
        for _ in 0..READ_ATTEMPTS {
            if let Some(stored) = self.list_once(base, keys.clone(), &options).await? {
                return Ok(stored);
            }
        }
        Err(Error::Unavailable("etcd is compacted faster than it can be read".to_owned()))
    }

    /// `None` if the revision was compacted before the last page.
    async fn list_once(
        &self,
        base: usize,
        Range { start: mut from, end }: Range<Vec<u8>>,
        options: &GetOptions,
    ) -> Result<Option<Records>, Error> {
        let (mut stored, mut revision) = (Records::new(), 0);
        loop {
            let options = options.clone().with_range(end.clone()).with_limit(PAGE_KEYS as i64);
            let (key, options) = (&from, &options.with_revision(revision));
            let page = self.members.ask(|etcd| async move {
                let mut kv = etcd.kv_client().max_decoding_message_size(PAGE_BYTES);
                match kv.get(key.clone(), Some(options.clone())).await {
                    Err(error) if has_code(&error, Code::OutOfRange) => Ok(None),
                    page => page.map(Some),
                }
            });
            let Some(mut page) = page.await? else { return Ok(None) };
            if revision == 0 {
                revision = page.header().map_or(0, |header| header.revision());
            }
            for entry in page.take_kvs() {
                let (key, value) = entry.into_key_value();
                let name = String::from_utf8_lossy(key.get(base..).unwrap_or_default());
                stored.insert(name.into_owned(), value);
                from = [key.as_slice(), &[0]].concat();
            }
            if !page.more() {
                return Ok(Some(stored));
            }
        }
    }

    /// Whether the leader's key changed after `revision`. `false` if the watch broke.
    async fn leader_changes(&self, revision: i64) -> bool {
        let watch = self.members.ask(|mut etcd| async move {
            let options = WatchOptions::new().with_start_revision(revision + 1);
            etcd.watch(self.leader_key(), Some(options)).await
        });
        let Ok(mut watch) = watch.await else { return false };
        // A compacted revision or an expired log-in cancels a watch, and is no error.
        while let Ok(Some(news)) = watch.message().await
            && !news.canceled()
        {
            if !news.events().is_empty() {
                return true;
            }
        }
        false
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn leader(&self) -> Result<Option<Leader>, Error> {
        // etcd restarts every TTL when it regains a quorum, and nobody would lead until then.
        if let lease @ 1.. = self.abandoned.load(Ordering::Relaxed) {
            self.revoke(lease).await?;
            self.abandoned.store(0, Ordering::Relaxed);
        }
        let get =
            |mut etcd: etcd_client::Client| async move { etcd.get(self.leader_key(), None).await };
        let found = self.members.ask(get).await?;
        Ok(found.kvs().first().map(|entry| Leader {
            address: String::from_utf8_lossy(entry.value()).into_owned(),
            seen_at: found.header().map_or(0, |header| header.revision()),
        }))
    }

    async fn outlast(&self, leader: &Leader) {
        let watch = async {
            if !self.leader_changes(leader.seen_at).await {
                tokio::time::sleep(WATCH_SPELL / 10).await;
            }
        };
        let _ = tokio::time::timeout(WATCH_SPELL, watch).await;
    }

    fn seat(&self, address: &str, ttl: Duration) -> Box<dyn Seat> {
        Box::new(EtcdSeat::new(self.clone(), address, ttl))
    }

    async fn meta(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get(&self.data_key(meta::KEY)).await?.map(|entry| entry.into_key_value().1))
    }

    async fn load(&self) -> Result<(Records, Option<Mark>), Error> {
        let mut stored = self.list(GetOptions::new()).await?;
        blocking(move || {
            let mut records = Vec::from_iter(stored.remove_entry(meta::KEY));
            let keep = |key: &str, value: &[u8]| records.push((key.to_owned(), value.to_vec()));
            let last = layout::replay(&stored, keep)?;
            Ok((Records::from_iter(records), layout::mark(&stored, last)))
        })
        .await
    }

    async fn since(&self, mark: &Mark) -> Result<Option<(Vec<Write>, Mark)>, Error> {
        let next = mark.number + 1;
        let later = self.list_log(next..u64::MAX, GetOptions::new()).await?;
        // Second, so that it proves that no fold had taken any of those away.
        let marked = self.list_log(mark.number..next, GetOptions::new().with_keys_only()).await?;
        if !marked.keys().eq(&mark.keys) {
            return Ok(None);
        } else if later.is_empty() {
            return Ok(Some((Vec::new(), mark.clone())));
        }
        let mark = mark.clone();
        blocking(move || {
            let (writes, last) = layout::writes_from(&later, next)?;
            Ok(Some((writes, layout::mark(&later, last).unwrap_or(mark))))
        })
        .await
    }

    async fn blob_keys(&self) -> Result<Vec<String>, Error> {
        let stored =
            self.list_below(&self.blob_key(""), GetOptions::new().with_keys_only()).await?;
        Ok(stored.into_keys().collect())
    }

    async fn blob_piece(&self, key: String) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get(&self.blob_key(&key)).await?.map(|entry| entry.into_key_value().1))
    }

    fn warning(&self) -> Option<String> {
        self.warning.borrow().clone()
    }
}

/// For work that is as large as the store.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::Unavailable(error.to_string()))?
}
