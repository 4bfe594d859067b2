//! A store's contents as a file, and back.
//!
//! The file is a line that names its kind and version, the store's own record on one line, the
//! records as in [`crate::frame`], and a line with the SHA-256 of all that came before.

use std::time::Duration;

use sha2::{Digest, Sha256};
use usher_model::ids::{ClusterId, Epoch};
use usher_model::time::WallTime;

use crate::backend::Seat;
use crate::meta::{self, Meta};
use crate::{Error, FORMAT, Records, Store, frame};

const MAGIC: &str = "usher backup ";
const VERSION: u32 = 1;
const CHECKSUM_LINE: usize = "sha256 \n".len() + 64;

/// How long a restore that was killed keeps coordinators out.
const RESTORE_TTL: Duration = Duration::from_secs(20);

/// More terms than can have begun since any backup.
const EPOCH_LEAP: u64 = 1_000_000;

/// Everything in a store at one moment. Its records hold plans' `env` values.
#[derive(Clone, PartialEq, Eq)]
pub struct Backup {
    meta: Meta,
    pub records: Records,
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
        let records: Option<Records> = frame::parse(body).and_then(|writes| {
            writes.into_iter().map(|(key, value)| Some((key.to_owned(), value?.to_vec()))).collect()
        });
        Ok(Self { meta, records: records.ok_or(BadBackup::Damaged)? })
    }
}

fn checksum_line(bytes: &[u8]) -> Vec<u8> {
    let hex: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256 {hex}\n").into_bytes()
}

impl Store {
    /// The store as it was between two commits. It needs no term, and does not disturb one.
    pub async fn backup(&self) -> Result<Backup, Error> {
        // A newer format may be laid out in a way that would read as damage.
        self.meta().await?;
        let stored = self.backend.load().await?;
        let meta = Meta::decode(stored.get(meta::KEY).ok_or(Error::Empty)?)?;
        Ok(Backup { meta, records: meta::records(stored) })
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
        let old = meta::records(self.backend.load().await?);
        if existing == Existing::Refuse && !old.is_empty() {
            return Err(Error::NotEmpty(old.len()));
        }
        // The leap alone would repeat epochs if one backup were restored twice; the clock does not.
        let known = backup.meta.epoch.max(self.last_epoch(existing).await?);
        let epoch = Epoch(known.0.saturating_add(EPOCH_LEAP).max(now.0 / 1000));
        let meta = Meta { format: FORMAT, epoch, cluster: backup.cluster().clone() };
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
