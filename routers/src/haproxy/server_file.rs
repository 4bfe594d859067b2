//! Our `server` lines in a configuration file, so that a reload or a restart keeps the servers.
//!
//! HAProxy has no `include`, and every file must begin a section of its own. So the file is the
//! user's and holds the whole backend, and only our lines in that section change. Its frontends get
//! the one option without which a reload loses requests.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use usher_client::route::Fault;

use super::layout::spare_idle_clients;
use super::section::{Lines, Section};
use crate::managed_file;

const LOCK_ATTEMPTS: u32 = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub(super) struct ServerFile {
    pub path: PathBuf,
    pub section: Section,
}

impl ServerFile {
    /// Writes only if the file lists other servers than these.
    pub async fn keep(&self, servers: Lines) -> Result<(), Fault> {
        let failed = |error: io::Error| {
            Fault(format!(
                "cannot update server_file {}: {error}; it must be a file that HAProxy loads, with \
                 the section `backend {}`, in a folder that the router may write to",
                self.path.display(),
                self.section.backend,
            ))
        };
        let lock = lock_folder(&self.path).await.map_err(failed)?;
        let file = self.clone();
        let update = tokio::task::spawn_blocking(move || {
            let _lock = lock;
            let old = fs::read(&file.path)?;
            let new = file.section.edit(&spare_idle_clients(&old, &file.section.backend), &servers);
            let new = new.ok_or_else(|| io::Error::other("no such section"))?;
            if new == old { Ok(()) } else { managed_file::replace_blocking(&file.path, &new) }
        });
        update.await.map_err(|error| failed(error.into()))?.map_err(failed)
    }
}

/// Routers of several backends may share one file, and must not undo each other's changes.
async fn lock_folder(path: &Path) -> io::Result<File> {
    let folder = File::open(managed_file::folder(&fs::canonicalize(path)?))?;
    for _ in 0..LOCK_ATTEMPTS {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("another process keeps its folder locked"))
}
