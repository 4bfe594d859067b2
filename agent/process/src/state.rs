//! A folder in which a command keeps its data. Nothing in usher deletes one.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::unistd::User;
use serde::{Deserialize, Serialize};

/// Lets anyone reach what they know the name of and have the rights to, but list nothing.
const PASSAGE: u32 = 0o011;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateDir {
    pub path: PathBuf,
    /// The outermost of the folders above it that are usher's own.
    pub top: PathBuf,
    /// Give it to the command's user even if it exists. Only a service's own process does so: the
    /// instance that it replaces, perhaps another user's, still runs during `prepare`.
    pub take_over: bool,
}

impl StateDir {
    /// `user` is the command's, if the plan names one.
    pub(crate) fn make(&self, user: Option<&User>) -> io::Result<()> {
        let above = || self.path.ancestors().skip(1).take_while(|it| it.starts_with(&self.top));
        let is_new = !self.path.try_exists()?;
        if is_new {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(0o700 | PASSAGE);
            self.path.parent().map_or(Ok(()), |parent| builder.create(parent))?;
            builder.mode(0o700).create(&self.path)?;
            // A database makes its own files durable, but not the names that lead to them.
            above().try_for_each(|folder| File::open(folder)?.sync_all())?;
        }
        let Some(user) = user else { return Ok(()) };
        let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
        if (is_new || self.take_over) && self.path.metadata()?.uid() != uid {
            chown(&self.path, Some(uid), Some(gid))?;
        }
        above().try_for_each(|folder| let_through(folder, Some(uid)))
    }
}

/// With no `uid`, anyone.
pub(crate) fn let_through(folder: &Path, uid: Option<u32>) -> io::Result<()> {
    let found = folder.metadata()?;
    if uid == Some(0) || uid == Some(found.uid()) || found.mode() & PASSAGE == PASSAGE {
        return Ok(());
    }
    fs::set_permissions(folder, Permissions::from_mode(found.mode() & 0o7777 | PASSAGE))
}
