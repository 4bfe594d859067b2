//! A store's contents as a file, and back.
//!
//! The file is a line that names its kind and version, the store's own record on one line, the
//! records and blobs as in [`crate::frame`], and a line with the SHA-256 of all that came before.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::blob::Digest;
use usher_model::ids::{ClusterId, Epoch};
use usher_model::time::WallTime;

use crate::backend::Seat;
use crate::meta::{self, Meta};
use crate::{Blobs, Error, FORMAT, Records, Store, frame};

const MAGIC: &str = "usher backup ";
const VERSION: u32 = 1;
/// Begins the key of a blob, and that of no record.
const BLOB: &str = "\0blob/";
const CHECKSUM_LINE: usize = "sha256 \n".len() + 64;

/// How long a restore that was killed keeps coordinators out.
const RESTORE_TTL: Duration = Duration::from_secs(20);

/// More terms than can have begun since any backup.
const EPOCH_LEAP: u64 = 1_000_000;

/// Everything in a store at one moment. It holds plans' `env` values, and their manifests' Secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Backup {
    meta: Meta,
    pub records: Records,
    blobs: BTreeMap<Digest, Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBackup {
    #[error("it is not a file that `usher backup` wrote")]
    Foreign,
    #[error("a newer usher wrote it; upgrade usher to restore it")]
    Newer,
    #[error("it is damaged or cut short")]
    Damaged,
}

/// What a restore does about records that are there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
}

impl Backup {
    pub fn cluster(&self) -> &ClusterId {
        &self.meta.cluster
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut file = format!("{MAGIC}{VERSION}\n").into_bytes();
        file.extend(self.meta.encode());
        file.push(b'\n');
        for (key, value) in &self.records {
            frame::push(&mut file, key, Some(value));
        }
        for (digest, bytes) in &self.blobs {
            frame::push(&mut file, &format!("{BLOB}{digest}"), Some(bytes));
        }
        file.extend(checksum_line(&file));
        file
    }

    pub fn decode(file: &[u8]) -> Result<Self, BadBackup> {
        let mut rest = file.strip_prefix(MAGIC.as_bytes()).ok_or(BadBackup::Foreign)?;
        let version =
            frame::line(&mut rest).and_then(|line| str::from_utf8(line).ok()?.parse().ok());
        match version {
            Some(VERSION) => {}
            Some(version) if version > VERSION => return Err(BadBackup::Newer),
            _ => return Err(BadBackup::Damaged),
        }
        let end = rest.len().checked_sub(CHECKSUM_LINE).ok_or(BadBackup::Damaged)?;
        let (mut body, checksum) = rest.split_at(end);
        if checksum != checksum_line(&file[..file.len() - CHECKSUM_LINE]) {
            return Err(BadBackup::Damaged);
        }
        let meta = match frame::line(&mut body).map(Meta::decode) {
            Some(Ok(meta)) => meta,
            Some(Err(Error::NewerFormat(_))) => return Err(BadBackup::Newer),
            _ => return Err(BadBackup::Damaged),
        };
        let (mut records, mut blobs) = (Records::new(), BTreeMap::new());
        for (key, value) in frame::parse(body).ok_or(BadBackup::Damaged)? {
            let value = value.ok_or(BadBackup::Damaged)?.to_vec();
            match key.strip_prefix(BLOB) {
                Some(digest) => {
                    blobs.insert(digest.parse().map_err(|_| BadBackup::Damaged)?, value)
                }
                None => records.insert(key.to_owned(), value),
            };
        }
        Ok(Self { meta, records, blobs })
    }
}

fn checksum_line(bytes: &[u8]) -> Vec<u8> {
    format!("sha256 {}\n", Digest::of(bytes)).into_bytes()
}

impl Store {
    /// The store as it was between two commits. It needs no term, and does not disturb one.
    pub async fn backup(&self) -> Result<Backup, Error> {
        // A newer format may be laid out in a way that would read as damage.
        self.meta().await?;
        let (stored, _) = self.backend.load().await?;
        let meta = Meta::decode(stored.get(meta::KEY).ok_or(Error::Empty)?)?;
        // After the records, as a blob is stored before any record names it.
        let (source, mut blobs) =
            (Blobs { backend: self.backend.clone(), writer: None }, BTreeMap::new());
        for digest in source.list().await? {
            let mut bytes = Vec::new();
            if source.read(&digest, |piece| bytes.extend_from_slice(piece)).await? {
                blobs.insert(digest, bytes);
            }
        }
        Ok(Backup { meta, records: meta::records(stored), blobs })
    }

    /// Makes the store hold `backup` and nothing else, in one atomic step. Refuses while a
    /// coordinator leads. The cluster id is the backup's, and the next epoch is past any issued.
    pub async fn restore(
        &self,
        backup: &Backup,
        existing: Existing,
        now: WallTime,
    ) -> Result<(), Error> {
        self.last_epoch(existing).await?;
        let mut seat = self.backend.seat("", RESTORE_TTL);
        let result = self.restore_in(&mut *seat, backup, existing, now).await;
        seat.leave().await;
        result
    }

    async fn restore_in(
        &self,
        seat: &mut dyn Seat,
        backup: &Backup,
        existing: Existing,
        now: WallTime,
    ) -> Result<(), Error> {
        if seat.take().await?.is_none() {
            let address = self.backend.leader().await?.map(|leader| leader.address);
            return Err(Error::Led(match address.filter(|address| !address.is_empty()) {
                Some(address) => format!("the coordinator at {address}"),
                None => "another process".to_owned(),
            }));
        }
        let old = meta::records(self.backend.load().await?.0);
        if existing == Existing::Refuse && !old.is_empty() {
            return Err(Error::NotEmpty(old.len()));
        }
        // The leap alone would repeat epochs if one backup were restored twice; the clock does not.
        let known = backup.meta.epoch.max(self.last_epoch(existing).await?);
        let epoch = Epoch(known.0.saturating_add(EPOCH_LEAP).max(now.0 / 1000));
        let meta = Meta { format: FORMAT, epoch, cluster: backup.cluster().clone() };
        // They count only once the records name them. The next leader deletes those that none does.
        let blobs = Blobs { backend: self.backend.clone(), writer: seat.blob_writer() };
        for (digest, bytes) in &backup.blobs {
            blobs.put(digest, bytes).await?;
        }
        let deletions = old.into_keys().map(|key| (key, None));
        let records = backup.records.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        let mut batch = meta::batch(deletions.chain(records));
        batch.extend([meta.write()]);
        seat.commit(batch).await
    }

    /// Fails on a store of a newer format, which is not ours to replace.
    async fn last_epoch(&self, existing: Existing) -> Result<Epoch, Error> {
        match self.meta().await {
            Err(Error::Damaged(_)) if existing == Existing::Replace => Ok(Epoch(0)),
            meta => Ok(meta?.map_or(Epoch(0), |meta| meta.epoch)),
        }
    }
}
