//! The folders with units' files, under `DATA_DIR/files/NODE`, and the contents that they are made from.
//!
//! A unit's contents stay on disk for as long as it may need them, so that it can be restarted with no
//! coordinator. The shim writes the files themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use usher_client::{Client, Patience, blob};
use usher_model::agent::Writing;
use usher_model::blob::Digest;
use usher_model::ids::UnitId;
use usher_node::Record;
use usher_process::FilesDir;

use crate::folder::{entries, file_name};

pub(super) fn root(all: &Path, unit: &UnitId) -> PathBuf {
    all.join(file_name(unit))
}

/// Fetches the contents that are not on disk yet. It outlasts any outage of the coordinators.
pub(super) async fn stock(dir: Option<&FilesDir>, client: &Client) -> Result<(), String> {
    let writes = |dir: &&FilesDir| !matches!(dir.writing, Writing::Nothing | Writing::Restore(_));
    let Some(dir) = dir.filter(writes) else { return Ok(()) };
    let (root, wanted) = (dir.root.clone(), dir.files.values().filter_map(|file| file.content));
    let wanted: BTreeSet<Digest> = wanted.collect();
    let missing = on_disk(move || {
        FilesDir::make(&root)?;
        // One that a power cut left short is fetched again.
        let is_whole = |digest: &Digest| {
            let bytes = std::fs::read(FilesDir::contents(&root).join(digest.to_string()));
            bytes.is_ok_and(|bytes| Digest::of(&bytes) == *digest)
        };
        Ok(Vec::from_iter(wanted.into_iter().filter(|digest| !is_whole(digest))))
    });
    for digest in missing.await? {
        let bytes = blob::get(client, &digest, Patience::FOREVER).await;
        let bytes = bytes.map_err(|error| format!("cannot fetch its files: {error}"))?;
        let root = dir.root.clone();
        on_disk(move || save(&root, &bytes)).await?;
    }
    Ok(())
}

pub(super) fn save(root: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = FilesDir::contents(root);
    let mut file = tempfile::NamedTempFile::new_in(root)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(Digest::of(bytes).to_string()))?;
    Ok(())
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    let done = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    done.map_err(|error| format!("cannot keep its files on this node: {error}"))
}

/// Deletes what no unit needs any more.
pub(super) struct Sweeper {
    all: PathBuf,
    /// The contents of each unit that has had files.
    kept: BTreeMap<UnitId, BTreeSet<String>>,
}

impl Sweeper {
    /// `records` are those of the journal. `all` is empty for `usher exec`, which has no files.
    pub fn new(all: PathBuf, records: &[Record]) -> Self {
        let known: BTreeSet<PathBuf> = records.iter().map(|it| root(&all, it.unit())).collect();
        entries(&all).filter(|dir| !known.contains(dir)).for_each(|dir| remove(&dir));
        let mut sweeper = Self { all, kept: BTreeMap::new() };
        records.iter().for_each(|record| sweeper.track(record));
        sweeper
    }

    pub fn track(&mut self, record: &Record) {
        let unit = record.unit();
        if record.assignment().files.is_empty() && !self.kept.contains_key(unit) {
            return;
        } else if record.has_ended() {
            return self.forget(unit);
        }
        let needed: BTreeSet<String> = record.contents().map(Digest::to_string).collect();
        let before = self.kept.insert(unit.clone(), needed.clone()).unwrap_or_default();
        for name in before.difference(&needed) {
            let _ = std::fs::remove_file(FilesDir::contents(&root(&self.all, unit)).join(name));
        }
    }

    pub fn forget(&mut self, unit: &UnitId) {
        self.kept.remove(unit);
        if !self.all.as_os_str().is_empty() {
            remove(&root(&self.all, unit));
        }
    }
}

fn remove(dir: &Path) {
    match std::fs::remove_dir_all(dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot remove {}: {error}", dir.display());
        }
        Ok(()) | Err(_) => {}
    }
}
