//! Finding a running shim through `/proc`, when its files are deleted or could not be written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::procfs::{Identity, living};
use crate::records::{CONTROL, LOCK};

/// The shims whose folder is, or was, `root` or lies below it. Each holds its lock as its output.
pub(crate) fn shims_under(root: &Path) -> Vec<(PathBuf, Identity)> {
    let Some((real_root, device)) = resolve(root) else { return Vec::new() };
    let folder_of = |shim: Identity| {
        let output = PathBuf::from(format!("/proc/{}/fd/1", shim.pid));
        let lock = name_of(&output).filter(|path| path.ends_with(LOCK))?;
        let below = lock.parent()?.strip_prefix(&real_root).ok()?;
        // In another mount namespace, the same path can be another file.
        let held = output.metadata().ok().filter(|held| held.dev() == device)?;
        let is_ours = held.nlink() == 0 || lock.metadata().is_ok_and(|it| it.ino() == held.ino());
        (is_ours && shim.words() == ["usher", "shim"]).then(|| root.join(below))
    };
    let leaders = living().filter(|stat| stat.session == stat.identity.pid);
    leaders.filter_map(|stat| Some((folder_of(stat.identity)?, stat.identity))).collect()
}

/// The pid of a shim's main process, which is also the number of its group.
pub(crate) fn main_of(shim: Identity) -> Option<u32> {
    let children = living().filter(|stat| {
        stat.parent == shim.pid && stat.session == shim.pid && stat.group != shim.pid
    });
    children.min_by_key(|stat| (stat.identity.start_time, stat.identity.pid)).map(|stat| stat.group)
}

/// A path that opens the FIFO which a shim reads, though that may have no name.
pub(crate) fn control_of(shim: Identity) -> Option<PathBuf> {
    let open_files = fs::read_dir(format!("/proc/{}/fd", shim.pid)).ok()?.flatten();
    open_files
        .map(|it| it.path())
        .find(|link| name_of(link).is_some_and(|it| it.ends_with(CONTROL)))
}

/// The path that an open file has, or had.
fn name_of(link: &Path) -> Option<PathBuf> {
    let target = fs::read_link(link).ok()?;
    let deleted = ["lock (deleted)", "control (deleted)"].map(|name| target.ends_with(name));
    Some(match deleted {
        [true, _] => target.with_file_name(LOCK),
        [_, true] => target.with_file_name(CONTROL),
        _ => target,
    })
}

/// A path as the kernel shows it, and its file system, though its last parts may be gone.
fn resolve(path: &Path) -> Option<(PathBuf, u64)> {
    path.ancestors().find_map(|existing| {
        let real = existing.canonicalize().ok()?;
        Some((real.join(path.strip_prefix(existing).ok()?), real.metadata().ok()?.dev()))
    })
}
