//! One file of the journal: lines of versioned JSON, of which the last whole one counts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::folder::write_private;

pub(super) const FORMAT: u32 = 2;
/// A file this long is replaced by its next line.
const LONGEST: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let bytes = fs::read(path).map_err(Error::at(path))?;
    // A crash can cut a line short, or leave zeros in it. Nothing was done on such a line's account.
    let whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
    let line = bytes.split_inclusive(|byte| *byte == b'\n').rfind(whole).unwrap_or(&bytes);
    let damaged = |cause| Error::Damaged { path: path.to_owned(), cause };
    let outline: Versioned<Option<IgnoredAny>> = serde_json::from_slice(line).map_err(damaged)?;
    if outline.format > FORMAT {
        return Err(Error::NewerFormat { path: path.to_owned(), found: outline.format });
    }
    serde_json::from_slice(line).map(|line: Versioned<T>| line.content).map_err(damaged)
}

/// Atomic and durable, whatever the file held.
pub(super) fn replace(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = write_private(&draft)?;
    file.write_all(&line(content)?)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    sync(path.parent().unwrap_or(path))
}

/// The same for a file whose name is durable already, with one wait for the disk and not two.
pub(super) fn update(path: &Path, content: &impl Serialize) -> io::Result<()> {
    match append(path, content) {
        Ok(true) => Ok(()),
        Ok(false) | Err(_) => replace(path, content),
    }
}

/// Of a file or a folder.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// With any draft that a full disk left.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    let _ = fs::remove_file(path.with_extension("draft"));
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// False if the file is too long, or ends in the middle of a line.
fn append(path: &Path, content: &impl Serialize) -> io::Result<bool> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let (length, mut last) = (file.metadata()?.len(), [0]);
    file.read_exact_at(&mut last, length.saturating_sub(1))?;
    if length >= LONGEST || last != *b"\n" {
        return Ok(false);
    }
    file.write_all(&line(content)?)?;
    file.sync_data().map(|()| true)
}

fn line(content: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
    bytes.push(b'\n');
    Ok(bytes)
}
