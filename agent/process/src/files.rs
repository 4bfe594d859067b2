//! Writes a command's `$USHER_FILES`. The shim does it, as only the shim has read the `env_file`s.
//!
//! Every folder here stays the agent's own and only the files go to the step's user, who therefore
//! cannot put a link where the agent will write.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::unistd::User;
use serde::{Deserialize, Serialize};
use usher_model::agent::Writing;
use usher_model::spec::{self, FileName, Files};

use crate::environment::Environment;
use crate::state::let_through;

const KEPT: &str = "kept-";

/// A unit's folder, and what is to be written there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilesDir {
    pub root: PathBuf,
    /// The outermost of the folders above it that are usher's own.
    pub top: PathBuf,
    pub files: Files,
    pub writing: Writing,
    /// Variables that templates see, over those of the command.
    pub for_templates: BTreeMap<String, String>,
}

/// None quotes a file's content.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadFiles {
    #[error("the template of its file {0} fails on line {line}: {summary}", line = .1.line, summary = .1.summary)]
    Template(FileName, usher_template::Fault),
    #[error("cannot write its files in {0:?}: {1}")]
    Disk(PathBuf, io::Error),
}

impl FilesDir {
    /// The command's `$USHER_FILES`.
    pub fn path(&self) -> PathBuf {
        self.root.join(if self.writing == Writing::Trial { "trial" } else { "files" })
    }

    /// Where the caller puts each content beforehand, named by its digest.
    pub fn contents(root: &Path) -> PathBuf {
        root.join("contents")
    }

    /// Makes the folder for the contents.
    pub fn make(root: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o711).create(root)?;
        DirBuilder::new().recursive(true).mode(0o700).create(Self::contents(root))
    }

    /// `user` is the command's, if the plan names one.
    pub(crate) fn write(&self, env: &Environment, user: Option<&User>) -> Result<(), BadFiles> {
        let disk = |error| BadFiles::Disk(self.root.clone(), error);
        if self.writing == Writing::Nothing {
            return Ok(());
        }
        // A write that was abandoned may still be on its way out.
        let lock = File::open(Self::contents(&self.root)).map_err(disk)?;
        lock.lock().map_err(disk)?;
        if let Writing::Restore(number) = self.writing {
            return self.restore(number).map_err(disk);
        }
        let mut made = Vec::new();
        for (name, file) in &self.files {
            let content = file.content.map(|it| Self::contents(&self.root).join(it.to_string()));
            let bytes = content.map_or(Ok(Vec::new()), fs::read).map_err(disk)?;
            match self.render(file, bytes, env) {
                Ok(bytes) => made.push((name, file.mode, bytes)),
                Err(_) if self.writing == Writing::Possible => {}
                Err(fault) => return Err(BadFiles::Template(name.clone(), fault)),
            }
        }
        self.install(&made, user).map_err(disk)
    }

    fn render(
        &self,
        file: &spec::File,
        bytes: Vec<u8>,
        env: &Environment,
    ) -> Result<Vec<u8>, usher_template::Fault> {
        let Some(inputs) = &file.template else { return Ok(bytes) };
        let text = |it: &std::ffi::OsString| it.to_string_lossy().into_owned();
        let own = env.iter().map(|(name, value)| (text(name), text(value)));
        let env = own.chain(self.for_templates.clone()).collect();
        usher_template::render(&String::from_utf8_lossy(&bytes), inputs, env)
    }

    fn install(&self, made: &[(&FileName, u32, Vec<u8>)], user: Option<&User>) -> io::Result<()> {
        if let Writing::Replace(number) = self.writing {
            self.keep(number)?;
        }
        let folder = self.path();
        clear_except(
            &folder,
            made.iter().map(|(name, ..)| PathBuf::from(name.as_str())).collect(),
        )?;
        for (name, mode, bytes) in made {
            self.place(&folder, Path::new(name.as_str()), |new| {
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(new)?;
                file.write_all(bytes)?;
                fchown(&file, user.map(|it| it.uid.as_raw()), user.map(|it| it.gid.as_raw()))?;
                file.set_permissions(Permissions::from_mode(*mode))
            })?;
        }
        // A program may read its files after it has changed to a user of its own.
        let mut above = self.root.ancestors().take_while(|it| it.starts_with(&self.top));
        above.try_for_each(|folder| let_through(folder, None))
    }

    /// Makes a file beside the folder, and then moves it in, so that no reader sees half of it.
    fn place(
        &self,
        folder: &Path,
        name: &Path,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (new, path) = (self.root.join("new"), folder.join(name));
        gone(fs::remove_file(&new))?;
        make(&new)?;
        make_folders(folder, name.parent().unwrap_or(Path::new("")))?;
        fs::rename(new, path)
    }

    /// Links the present files into a folder of their own, unless an earlier try has.
    fn keep(&self, number: u64) -> io::Result<()> {
        let (kept, partial) = (self.root.join(format!("{KEPT}{number}")), self.root.join(KEPT));
        if kept.try_exists()? {
            return Ok(());
        }
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(KEPT) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        self.mirror(&self.path(), &partial)?;
        fs::rename(partial, kept)
    }

    /// With nothing kept, nothing was replaced.
    fn restore(&self, number: u64) -> io::Result<()> {
        let kept = self.root.join(format!("{KEPT}{number}"));
        if kept.try_exists()? { self.mirror(&kept, &self.path()) } else { Ok(()) }
    }

    fn mirror(&self, from: &Path, to: &Path) -> io::Result<()> {
        let names = files_in(from)?;
        clear_except(to, names.clone())?;
        names
            .iter()
            .try_for_each(|name| self.place(to, name, |new| fs::hard_link(from.join(name), new)))
    }
}

/// Makes `folder` and those down to `inner`, which anyone may list whatever the umask is.
fn make_folders(folder: &Path, inner: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join(inner))?;
    let open = |it| fs::set_permissions(folder.join(it), Permissions::from_mode(0o755));
    inner.ancestors().try_for_each(open)
}

/// Relative to `folder`. No link is followed.
fn files_in(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut files, mut folders) =
        (BTreeSet::new(), Vec::from_iter(folder.exists().then(PathBuf::new)));
    while let Some(inner) = folders.pop() {
        for entry in fs::read_dir(folder.join(&inner))? {
            let entry = entry?;
            let name = inner.join(entry.file_name());
            if entry.file_type()?.is_dir() { folders.push(name) } else { _ = files.insert(name) }
        }
    }
    Ok(files)
}

/// Leaves `folder` there, with no other files than these.
fn clear_except(folder: &Path, wanted: BTreeSet<PathBuf>) -> io::Result<()> {
    make_folders(folder, Path::new(""))?;
    for name in files_in(folder)?.difference(&wanted) {
        gone(fs::remove_file(folder.join(name)))?;
        // It stops at the first that is not empty.
        let mut above = name.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        let _ = above.try_for_each(|it| fs::remove_dir(folder.join(it)));
    }
    Ok(())
}

fn gone(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use usher_model::blob::Digest;
    use usher_model::spec::{Inputs, OnChange};

    use super::*;

    fn write(top: &Path, writing: Writing, all: &[(&str, &str)]) -> Result<String, BadFiles> {
        let root = top.join("unit");
        FilesDir::make(&root).unwrap();
        let file = |&(name, text): &(&str, &str)| {
            let digest = Digest::of(text.as_bytes());
            fs::write(FilesDir::contents(&root).join(digest.to_string()), text).unwrap();
            let (content, template) = (Some(digest), Some(Inputs::default()));
            let file = spec::File { content, mode: 0o640, on_change: OnChange::Reload, template };
            (name.parse().unwrap(), file)
        };
        let (files, for_templates) = (all.iter().map(file).collect(), BTreeMap::new());
        let dir = FilesDir { root, top: top.into(), files, writing, for_templates };
        dir.write(&[("A".into(), "1".into())].into(), None)?;
        let show = |name: PathBuf| {
            let path = dir.path().join(&name);
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
            format!("{}={} ", name.display(), fs::read_to_string(path).unwrap())
        };
        Ok(files_in(&dir.path()).unwrap().into_iter().map(show).collect())
    }

    #[test]
    fn files_are_tried_replaced_and_put_back_as_they_were() {
        let top = tempfile::tempdir().unwrap();
        let write = |writing, all: &[_]| write(top.path(), writing, all);
        let (old, new) = ([("a", "{{ env.A }}"), ("d/b", "x")], [("a", "2"), ("d", "y")]);
        assert_eq!(write(Writing::All, &old).unwrap(), "a=1 d/b=x ");
        assert_eq!(write(Writing::Trial, &new).unwrap(), "a=2 d=y ");
        let bad = [("a", "3"), ("z", "{{ env.B }}")];
        assert!(matches!(write(Writing::Replace(1), &bad), Err(BadFiles::Template(..))));
        assert_eq!(write(Writing::Restore(1), &[]).unwrap(), "a=1 d/b=x ");
        for _repeated in 0..2 {
            assert_eq!(write(Writing::Replace(2), &new).unwrap(), "a=2 d=y ");
        }
        for _repeated in 0..2 {
            assert_eq!(write(Writing::Restore(2), &[]).unwrap(), "a=1 d/b=x ");
        }
        assert_eq!(write(Writing::Possible, &bad).unwrap(), "a=3 ");
    }
}
