//! The folder of a command that outlives its starter. Shims outlive upgrades, so every later version
//! must read these files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use usher_model::agent::Ending;

use crate::Error;
use crate::remains::Remains;

const FORMAT: u32 = 1;

/// Locked from before the shim is forked until it exits.
pub(crate) const LOCK: &str = "lock";
/// A FIFO that takes [`Order`](crate::wire::Order)s.
pub(crate) const CONTROL: &str = "control";

/// Written before the command starts. A folder that has one never starts a command again.
///
/// It need not survive a loss of power: after a reboot, the journal's word that a start was intended
/// is enough for it never to be made again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub boot_id: String,
    #[serde(flatten)]
    pub remains: Remains,
}

/// The command's main process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Started {
    pub pid: u32,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

pub(crate) trait Record: Serialize + DeserializeOwned {
    const NAME: &str;

    fn read(dir: &Path) -> Result<Option<Self>, Error> {
        let path = dir.join(Self::NAME);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::at(&path))?,
        };
        let damaged = |error| Error::at(&path)(io::Error::new(io::ErrorKind::InvalidData, error));
        let Versioned { format, body: () } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(Error::NewerFormat { path, found: format });
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    /// Takes the record's room on the disk now, in case the disk is full by the time it is written.
    fn reserve(dir: &Path) -> io::Result<()> {
        open_private(&draft::<Self>(dir))?.write_all(&[b' '; 4096])
    }

    fn exists(dir: &Path) -> bool {
        dir.join(Self::NAME).exists()
    }

    /// Readers see all of it or nothing. A folder that was deleted is made again.
    fn write(&self, dir: &Path) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&Versioned { format: FORMAT, body: self })?;
        bytes.push(b'\n');
        create_private(dir)?;
        let mut file = open_private(&draft::<Self>(dir))?;
        file.write_all(&bytes)?;
        file.set_len(bytes.len() as u64)?;
        fs::rename(draft::<Self>(dir), dir.join(Self::NAME))
    }

    /// Makes what was written survive a loss of power.
    fn sync(dir: &Path) -> io::Result<()> {
        File::open(dir.join(Self::NAME))?.sync_data()?;
        File::open(dir)?.sync_all()
    }
}

impl Record for Claim {
    const NAME: &str = "claim.json";
}

impl Record for Started {
    const NAME: &str = "started.json";
}

/// Written once no descendant is left.
impl Record for Ending {
    const NAME: &str = "exit.json";
}

fn draft<R: Record>(dir: &Path) -> PathBuf {
    dir.join(R::NAME).with_extension("draft")
}

pub(crate) fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

#[cfg(test)]
mod tests {
    use usher_model::agent::Exit;
    use usher_model::spec::Signal;

    use super::*;
    use crate::procfs::Identity;

    fn reads_and_writes_as_the_sample<R: Record + PartialEq + std::fmt::Debug>(record: R) {
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/format-1");
        assert_eq!(R::read(&sample).unwrap().as_ref(), Some(&record));
        let dir = tempfile::tempdir().unwrap();
        R::reserve(dir.path()).unwrap();
        record.write(dir.path()).unwrap();
        let text = |dir: &Path| fs::read_to_string(dir.join(R::NAME)).unwrap();
        assert_eq!(text(dir.path()), text(&sample));
    }

    #[test]
    fn the_files_of_format_1_are_still_read() {
        reads_and_writes_as_the_sample(Claim {
            boot_id: "5f0c1d0e-8a54-4c3b-9d0a-7e1f2b3c4d5e".into(),
            remains: Remains { shim: Identity { pid: 4100, start_time: 987_654 }, cgroups: None },
        });
        reads_and_writes_as_the_sample(Started { pid: 4101 });
        reads_and_writes_as_the_sample(Ending {
            exit: Exit::Signal(Signal::TERM),
            output: "bye\n".into(),
        });
    }

    #[test]
    fn a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(Claim::NAME), r#"{"format":2,"other":true}"#).unwrap();
        assert!(matches!(Claim::read(dir.path()), Err(Error::NewerFormat { found: 2, .. })));
    }
}
