//! Keeping etcd's history from filling it.
//!
//! As installed, etcd keeps every old value. A compaction drops the history of every key, so the
//! leader compacts only an etcd that holds no key but this fleet's, and otherwise warns.

use std::time::Duration;

use etcd_client::GetOptions;
use tonic::Code;
use usher_telemetry::metrics;

use super::Etcd;
use super::members::has_code;
use crate::Error;

/// Between looks at etcd's size. It is also the least history that readers are left.
const INTERVAL: Duration = Duration::from_secs(5);
/// How much etcd grows before anything more is asked of it.
const STEP: i64 = 4 << 20;
/// How much an etcd that was never compacted grows before the warning.
const NEVER_COMPACTED: i64 = 16 << 20;
/// And one that was, which may be between two compactions: an eighth of the default quota.
const NOT_COMPACTED_SINCE: i64 = 256 << 20;

#[derive(Clone, Copy)]
struct Look {
    revision: i64,
    /// Not counting free pages.
    bytes: i64,
}

struct History {
    etcd: Etcd,
    last: Option<Look>,
    /// The least size since the last step was dealt with.
    floor: i64,
    /// The earliest revision that is not known to be compacted, and the size that raises the warning
    /// while it is not.
    alarm: Look,
}

/// Runs for as long as the term does.
pub(super) async fn tend(etcd: Etcd) {
    let alarm = Look { revision: 1, bytes: NEVER_COMPACTED };
    let mut history = History { etcd, last: None, floor: 0, alarm };
    loop {
        match history.look().await {
            Ok(()) => {}
            Err(error @ Error::Refused(_)) => {
                return tracing::warn!(
                    "cannot watch etcd's size, so see that it is compacted: {error}"
                );
            }
            Err(error) => tracing::debug!(%error, "could not look at etcd's history"),
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

impl History {
    async fn look(&mut self) -> Result<(), Error> {
        let status = self.etcd.members.ask(|mut etcd| async move { etcd.status().await }).await?;
        let revision = status.header().map_or(0, |header| header.revision());
        let now = Look { revision, bytes: status.raft_used_db_size() };
        let Some(before) = self.last.replace(now) else { return Ok(()) };
        self.floor = self.floor.min(now.bytes);
        let grown = now.bytes >= self.floor + STEP;
        if grown {
            match self.compact_if_alone(before.revision).await {
                // A user that may read only its prefix cannot tell who else is there.
                Ok(()) | Err(Error::Refused(_)) => self.floor = now.bytes,
                Err(error) => return Err(error),
            }
        }
        if grown || self.etcd.warning.borrow().is_some() {
            if self.is_compacted(self.alarm.revision).await? {
                self.alarm = Look { revision, bytes: now.bytes + NOT_COMPACTED_SINCE };
            }
            self.warn((now.bytes >= self.alarm.bytes).then(|| warning(now.bytes)));
        }
        Ok(())
    }

    async fn compact_if_alone(&self, revision: i64) -> Result<(), Error> {
        let count = async |key: String, options: GetOptions| {
            let (key, options) = (&key, &options.with_count_only());
            let get = |mut etcd: etcd_client::Client| async move {
                etcd.get(key.as_str(), Some(options.clone())).await
            };
            self.etcd.members.ask(get).await
        };
        let all = count(String::new(), GetOptions::new().with_all_keys()).await?;
        let then = GetOptions::new().with_revision(all.header().map_or(0, |it| it.revision()));
        let own = count(self.etcd.data_key(""), then.clone().with_prefix()).await?.count()
            + count(self.etcd.blob_key(""), then.clone().with_prefix()).await?.count()
            + count(self.etcd.leader_key(), then.clone()).await?.count()
            + count(self.etcd.turn_key(), then).await?.count();
        if own != all.count() {
            return Ok(());
        }
        tracing::debug!(revision, "compacting etcd");
        let compact = self.etcd.members.ask(|mut etcd| async move {
            match etcd.compact(revision, None).await {
                // It is compacted that far already.
                Err(error) if has_code(&error, Code::OutOfRange) => Ok(()),
                compacted => compacted.map(drop),
            }
        });
        compact.await
    }

    async fn is_compacted(&self, revision: i64) -> Result<bool, Error> {
        let key = &self.etcd.turn_key();
        let read = self.etcd.members.ask(|mut etcd| async move {
            match etcd.get(key.as_str(), Some(GetOptions::new().with_revision(revision))).await {
                Err(error) if has_code(&error, Code::OutOfRange) => Ok(true),
                read => read.map(|_| false),
            }
        });
        read.await
    }

    fn warn(&self, warning: Option<String>) {
        metrics::set_etcd_uncompacted(warning.is_some());
        if let (None, Some(warning)) = (self.etcd.warning.send_replace(warning.clone()), warning) {
            tracing::warn!("{warning}");
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.warn(None);
    }
}

fn warning(bytes: i64) -> String {
    format!(
        "etcd is not being compacted, holds {} MiB, and will fill up. usher compacts only an etcd \
         that it can see has no other keys; start etcd with --auto-compaction-retention=1h",
        bytes >> 20
    )
}
