//! What can go wrong around a command. What goes wrong with the command itself is its `Exit`.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "{} has format {found}, which a newer usher wrote; run that version or a later one",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("cannot start or reach usher's shim: {0}")]
    Shim(#[from] io::Error),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
