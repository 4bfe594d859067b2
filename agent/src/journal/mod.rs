//! The journal: a file for the node's identity, and one for each unit.

mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use usher_model::ids::{Nonce, UnitId};
use usher_model::time::Time;
use usher_node::{Identity, Record, Write};
use usher_telemetry::clock;

use crate::Error;
use crate::folder::{Folder, entries, unit_of};

const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Journal {
    folder: Folder,
    _lock: File,
    /// The latest write to each file that is not on the disk yet. The identity's key is `None`.
    pending: BTreeMap<Option<UnitId>, Write>,
    /// Why, and when to try again.
    failure: Option<(String, Time)>,
    /// Deletes what the last commit made needless. That can be slower than the commit itself.
    tidying: Option<JoinHandle<()>>,
}

impl Journal {
    pub async fn open(folder: Folder) -> Result<(Self, Identity, Vec<Record>), Error> {
        let lock = folder.lock().await?;
        let path = folder.identity();
        let identity = if path.try_exists().map_err(Error::at(&path))? {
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
                let _ = fs::remove_dir_all(dir);
            }
        }
        let (pending, failure, tidying) = Default::default();
        Ok((Self { folder, _lock: lock, pending, failure, tidying }, identity, records))
    }

    /// What cannot be written is kept for the next time: a full disk must not keep anything from
    /// being stopped or reported. Ask [`Self::covers`] before a start.
    pub async fn commit(&mut self, writes: Vec<Write>) {
        let retry = self.retry_at().is_some_and(|at| at <= clock::now().time);
        if writes.is_empty() && !retry {
            return;
        }
        // It would take the files of a process that these writes let start for leftovers.
        self.tidied().await;
        self.pending.extend(writes.into_iter().map(|write| (key(&write), write)));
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

    pub async fn tidied(&mut self) {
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

/// After a failure nothing is known of what the disk holds, so files are written `afresh`.
fn store(folder: &Folder, write: &Write, afresh: bool) -> Result<(), Error> {
    match write {
        Write::Identity(identity) => {
            let path = folder.identity();
            file::replace(&path, identity).map_err(Error::at(&path))
        }
        Write::Unit(record) => {
            let path = folder.record(record.unit());
            let write = if afresh { file::replace } else { file::update };
            write(&path, record).map_err(Error::at(&path))
        }
        // Need not be durable: the unit has ended, and the leader would have it forgotten again.
        Write::Forget(unit) => {
            let path = folder.record(unit);
            file::remove(&path).map_err(Error::at(&path))
        }
    }
}

/// A shim's files are deleted only once no record on the disk names them, as their absence would
/// read as a start that was never made.
fn tidy(folder: &Folder, stored: &Write) {
    match stored {
        Write::Identity(_) => {}
        Write::Unit(record) => {
            let named: Vec<_> = record.processes().iter().map(|it| folder.process(it)).collect();
            for dir in entries(&folder.processes(record.unit())).filter(|it| !named.contains(it)) {
                let _ = fs::remove_dir_all(dir);
            }
        }
        Write::Forget(unit) => drop(fs::remove_dir_all(folder.processes(unit))),
    }
}
