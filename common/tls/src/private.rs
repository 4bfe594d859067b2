//! Files and folders that only their owner can open.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes the folder and its parents. One that exists keeps its mode: it may be `/tmp` or a home.
pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces the file in one step, so that a reader sees all of the old or all of the new.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    stage(path, content)?.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Like [`write`], but fails with `AlreadyExists` rather than replace anything.
pub fn write_new(path: &Path, content: &[u8]) -> io::Result<()> {
    stage(path, content)?.persist_noclobber(path).map(drop).map_err(|failed| failed.error)
}

fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    // A temporary file has mode 0600 from its creation on.
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}
