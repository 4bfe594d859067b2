//! The journal: a file for the node's identity, and one for each unit.

mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use usher_model::ids::{Nonce, UnitId};
use usher_model::time::Time;
use usher_node::{Identity, Record, Write};
use usher_telemetry::clock;

use crate::Error;
use crate::folder::{Folder, create_private, discard, entries, unit_of};

const RETRY: Duration = Duration::from_secs(1);
/// How often it looks for files that someone has deleted.
const AUDIT: Duration = Duration::from_secs(5);

pub(crate) struct Journal {
    folder: Folder,
    _lock: File,
    /// The latest write to each file that is not on the disk yet. The identity's key is `None`.
    pending: BTreeMap<Option<UnitId>, Write>,
    /// What each file is to hold, to write it again if it is deleted.
    latest: BTreeMap<Option<UnitId>, Write>,
    audit_at: Time,
    /// Why, and when to try again.
    failure: Option<(String, Time)>,
    /// Deletes what the last commit made needless. That can be slower than the commit itself.
    tidying: Option<JoinHandle<()>>,
}

impl Journal {
    pub async fn open(folder: Folder) -> Result<(Self, Identity, Vec<Record>), Error> {
        let lock = folder.lock().await?;
        let path = folder.identity();
        let identity: Identity = if path.try_exists().map_err(Error::at(&path))? {
            file::read(&path)?
        } else {
            let identity = Identity::new(Nonce(fastrand::u64(..)));
            file::replace(&path, &identity).map_err(Error::at(&path))?;
            identity
        };
        let mut records: Vec<Record> = Vec::new();
        let dir = folder.journal();
        // The last agent may have died before what it wrote was durable.
        file::sync(&dir).map_err(Error::at(&dir))?;
        for entry in fs::read_dir(&dir).map_err(Error::at(&dir))? {
            let path = entry.map_err(Error::at(&dir))?.path();
            if path.extension().is_some_and(|extension| extension == "jsonl") {
                file::sync(&path).map_err(Error::at(&path))?;
                records.push(file::read(&path)?);
            }
        }
        for dir in entries(&folder.all_processes()) {
            if unit_of(&dir).is_some_and(|unit| !records.iter().any(|it| *it.unit() == unit)) {
                discard(&dir);
            }
        }
        let (pending, failure, tidying) = Default::default();
        let writes = records.iter().map(|record| Write::Unit(Box::new(record.clone())));
        let writes = writes.chain([Write::Identity(identity.clone())]);
        let latest = writes.map(|write| (key(&write), write)).collect();
        let audit_at = clock::now().time + AUDIT;
        let journal = Self { folder, _lock: lock, pending, latest, audit_at, failure, tidying };
        Ok((journal, identity, records))
    }

    /// What cannot be written is kept for the next time: a full disk must not keep anything from
    /// being stopped or reported. Ask [`Self::covers`] before a start.
    pub async fn commit(&mut self, writes: Vec<Write>) {
        let now = clock::now().time;
        let retry = self.retry_at().is_some_and(|at| at <= now);
        let restore = (retry || self.audit_at <= now) && self.audit();
        if !writes.is_empty() || retry || restore {
            self.write(writes).await;
        }
    }

    /// Makes a last try at all that is not on the disk, and leaves nothing half deleted.
    pub async fn close(mut self) {
        if self.audit() || !self.pending.is_empty() {
            self.write(Vec::new()).await;
        }
        self.tidied().await;
    }

    /// Queues the files that are missing, and says whether there were any.
    fn audit(&mut self) -> bool {
        self.audit_at = clock::now().time + AUDIT;
        let before = self.pending.len();
        for (key, write) in &self.latest {
            if !path(&self.folder, write).exists() {
                self.pending.entry(key.clone()).or_insert_with(|| write.clone());
            }
        }
        let any = self.pending.len() > before;
        if any {
            tracing::warn!("files of the journal were deleted; writing them again");
        }
        any
    }

    async fn write(&mut self, writes: Vec<Write>) {
        // It would take the files of a process that these writes let start for leftovers.
        self.tidied().await;
        for write in writes {
            match write {
                Write::Forget(_) => self.latest.remove(&key(&write)),
                Write::Identity(_) | Write::Unit(_) => {
                    self.latest.insert(key(&write), write.clone())
                }
            };
            self.pending.insert(key(&write), write);
        }
        let (folder, mut pending) = (self.folder.clone(), self.pending.clone());
        let afresh = self.failure.is_some();
        let store_all = move || {
            let mut failure = None;
            let stored = pending.extract_if(.., |_, write| {
                store(&folder, write, afresh).map_err(|error| failure = Some(error)).is_ok()
            });
            let stored: Vec<Write> = stored.map(|(_, write)| write).collect();
            (pending, failure, move || stored.iter().for_each(|write| tidy(&folder, write)))
        };
        let failure = match spawn_blocking(store_all).await {
            Ok((pending, failure, tidy_all)) => {
                (self.pending, self.tidying) = (pending, Some(spawn_blocking(tidy_all)));
                failure.map(|error| error.to_string())
            }
            Err(error) => Some(error.to_string()),
        };
        match (&self.failure, &failure) {
            (None, Some(why)) => tracing::error!("{why}; nothing starts until it can be journaled"),
            (Some(_), None) => tracing::info!("the journal can be written again"),
            _ => {}
        }
        self.failure = failure.map(|why| (why, clock::now().time + RETRY));
    }

    async fn tidied(&mut self) {
        if let Some(tidying) = self.tidying.take() {
            let _ = tidying.await;
        }
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.failure.as_ref().map(|(_, at)| *at)
    }

    /// Fails unless all about this unit is on the disk.
    pub fn covers(&self, unit: &UnitId) -> Result<(), String> {
        let behind = [None, Some(unit.clone())].iter().any(|key| self.pending.contains_key(key));
        match &self.failure {
            Some((why, _)) if behind => Err(format!("the agent cannot write its journal: {why}")),
            _ => Ok(()),
        }
    }
}

fn key(write: &Write) -> Option<UnitId> {
    match write {
        Write::Identity(_) => None,
        Write::Unit(record) => Some(record.unit().clone()),
        Write::Forget(unit) => Some(unit.clone()),
    }
}

fn path(folder: &Folder, write: &Write) -> PathBuf {
    key(write).map_or_else(|| folder.identity(), |unit| folder.record(&unit))
}

/// After a failure nothing is known of what the disk holds, so files are written `afresh`.
fn store(folder: &Folder, write: &Write, afresh: bool) -> Result<(), Error> {
    let path = path(folder, write);
    if !folder.journal().exists() {
        folder.make().map_err(Error::at(&path))?;
    }
    let stored = match write {
        Write::Identity(identity) => file::replace(&path, identity),
        Write::Unit(record) => {
            // An empty folder then means that a start was never made, and none that the folder was
            // deleted. If this fails, so will the start, or its result counts as unknown.
            for process in record.processes() {
                let _ = create_private(&folder.process(&process));
            }
            if afresh { file::replace(&path, record) } else { file::update(&path, record) }
        }
        // Need not be durable: the unit has ended, and the leader would have it forgotten again.
        Write::Forget(_) => file::remove(&path),
    };
    stored.map_err(Error::at(&path))
}

/// A shim's files are deleted only once no record on the disk names them, as the next agent
/// would need them.
fn tidy(folder: &Folder, stored: &Write) {
    match stored {
        Write::Identity(_) => {}
        Write::Unit(record) => {
            let named: Vec<_> = record.processes().iter().map(|it| folder.process(it)).collect();
            for dir in entries(&folder.processes(record.unit())).filter(|it| !named.contains(it)) {
                discard(&dir);
            }
        }
        Write::Forget(unit) => discard(&folder.processes(unit)),
    }
}
