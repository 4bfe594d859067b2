//! A node's files, under `DATA_DIR/nodes/NAME`.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use usher_model::ids::{NodeName, UnitId};
use usher_node::ProcessId;

use crate::Error;

/// A child of the last agent holds the lock from its fork until its exec.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const ATTACHED: &str = "attached";

#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    /// Makes it, for its owner only: the journal holds `env` values.
    pub fn create(data_dir: &Path, node: &NodeName) -> Result<Self, Error> {
        let path = data_dir.join("nodes").join(node.as_str());
        let folder = Self(std::path::absolute(&path).map_err(Error::at(&path))?);
        folder.make().map_err(Error::at(&path))?;
        Ok(folder)
    }

    /// Makes those of its folders that are missing.
    pub fn make(&self) -> io::Result<()> {
        for dir in [self.journal(), self.all_processes(), self.all_logs()] {
            create_private(&dir)?;
        }
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))
    }

    /// No other agent can use the folder until the result is dropped.
    pub async fn lock(&self) -> Result<File, Error> {
        let path = self.0.join("lock");
        let file = write_private(&path).map_err(Error::at(&path))?;
        let give_up = tokio::time::Instant::now() + LOCK_PATIENCE;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(Error::at(&path)(error)),
                Err(TryLockError::WouldBlock) if tokio::time::Instant::now() > give_up => {
                    return Err(Error::Locked(self.0.clone()));
                }
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
            }
        }
    }

    pub fn identity(&self) -> PathBuf {
        self.0.join("identity.json")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub fn record(&self, unit: &UnitId) -> PathBuf {
        self.journal().join(format!("{}.jsonl", file_name(unit)))
    }

    pub fn all_processes(&self) -> PathBuf {
        self.0.join("processes")
    }

    pub fn processes(&self, unit: &UnitId) -> PathBuf {
        self.all_processes().join(file_name(unit))
    }

    /// Its shim's files.
    pub fn process(&self, process: &ProcessId) -> PathBuf {
        self.processes(&process.unit).join(process.number.to_string())
    }

    /// Where its built-in proxies keep their last sets.
    pub fn routers(&self) -> PathBuf {
        self.0.join("routers")
    }

    pub fn all_logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Shared by all the unit's processes.
    pub fn logs(&self, unit: &UnitId) -> PathBuf {
        self.all_logs().join(file_name(unit))
    }
}

/// `PLAN.STEP.SERIAL`; neither name can hold a dot.
pub(crate) fn file_name(unit: &UnitId) -> String {
    unit.to_string().replace('/', ".")
}

/// The unit whose processes or logs are in this folder.
pub(crate) fn unit_of(path: &Path) -> Option<UnitId> {
    path.file_name()?.to_str()?.replace('.', "/").parse().ok()
}

/// Empty if it cannot be read.
pub(crate) fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Has a file that lies elsewhere [discarded](discard) with the folder of a process.
pub(crate) fn attach(dir: &Path, file: &Path) -> io::Result<()> {
    let name = file.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    symlink(file, dir.join(name).with_extension(ATTACHED))
}

/// Deletes the folder of a process, or of a unit's processes, with the files [attached](attach) to it.
pub(crate) fn discard(dir: &Path) {
    for entry in entries(dir) {
        match fs::read_link(&entry) {
            Ok(file) if entry.extension().is_some_and(|it| it == ATTACHED) => {
                let _ = fs::remove_file(file);
            }
            Err(_) if entry.is_dir() => discard(&entry),
            _ => {}
        }
    }
    let _ = fs::remove_dir_all(dir);
}

pub(crate) fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

pub(crate) fn write_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}
