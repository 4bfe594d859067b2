//! The files that a task of usher's own shares with its agent: its blob, and what it waits for.
//!
//! They are in `exchange/files` in the folder of the process, so the next agent finds them. A step's
//! `user` may not enter that folder, and `exchange` is then a link to one in `$TMPDIR`. Only `files`
//! belongs to the user, who therefore cannot put something else in its place.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use usher_client::{Client, Patience, blob};
use usher_model::blob::Digest;
use usher_process::Launch;

use crate::folder::{create_private, write_private};

const BLOB: &str = "blob";
const PROGRESS: &str = "progress";
const PROGRESS_LIMIT: u64 = 4096;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Exchange(PathBuf);

impl Exchange {
    /// Of the process that has this folder.
    pub fn of(process: &Path) -> Self {
        Self(process.join("exchange"))
    }

    /// Makes the files, and names them to the task. It outlasts any outage of the coordinators.
    pub async fn open(
        &self,
        launch: Launch,
        user: Option<String>,
        blob: Option<Digest>,
        client: &Client,
        stopped: impl Future<Output = ()>,
    ) -> Result<Launch, String> {
        let mut bytes = None;
        if let Some(digest) = &blob {
            let fetched = tokio::select! {
                fetched = blob::get(client, digest, Patience::FOREVER) => fetched,
                () = stopped => return Err("it was stopped before it had its manifests".into()),
            };
            bytes = Some(fetched.map_err(|error| format!("cannot fetch its manifests: {error}"))?);
        }
        let this = self.clone();
        let made = tokio::task::spawn_blocking(move || this.make(user.as_deref(), bytes)).await;
        let files = (made.map_err(io::Error::other).flatten())
            .map_err(|error| format!("cannot write the files that it needs: {error}"))?;
        Ok(launch
            .envs(blob.map(|_| ("USHER_BLOB", files.join(BLOB).display().to_string())))
            .env("USHER_PROGRESS", files.join(PROGRESS).display()))
    }

    fn make(&self, user: Option<&str>, blob: Option<Vec<u8>>) -> io::Result<PathBuf> {
        // If the user is unknown, or the agent cannot become it, the shim says so.
        let owner = user.filter(|_| rustix::process::geteuid().is_root());
        let owner = owner.and_then(usher_process::user_id);
        let mut outer = self.0.clone();
        if owner.is_some() {
            let shared = tempfile::Builder::new()
                .prefix("usher-task-")
                .tempdir_in(std::path::absolute(std::env::temp_dir())?)?;
            fs::set_permissions(shared.path(), Permissions::from_mode(0o711))?;
            self.0.parent().map_or(Ok(()), create_private)?;
            symlink(shared.path(), &self.0)?;
            outer = shared.keep();
        }
        let files = outer.join("files");
        create_private(&files)?;
        if let Some(bytes) = blob {
            write_private(&files.join(BLOB))?.write_all(&bytes)?;
            chown(files.join(BLOB), owner, None)?;
        }
        chown(&files, owner, None)?;
        Ok(files)
    }

    /// systemd's cleaner of `/tmp` spares a folder that is locked, and a watch may run for months.
    pub fn lock(&self) -> Option<File> {
        File::open(&self.0).ok().filter(|folder| folder.try_lock_shared().is_ok())
    }

    /// Returns once the task says something other than `known`.
    pub async fn news(&self, known: Option<&str>) -> String {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            match self.progress() {
                Ok(line) if Some(line.as_str()) != known => return line,
                Ok(_) | Err(_) => {}
            }
        }
    }

    /// What it reads is shown to viewers, so it reads no file but one that the task itself made.
    fn progress(&self) -> io::Result<String> {
        let files = self.0.join("files");
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(files.join(PROGRESS), flags, Mode::empty())?);
        let (found, mut bytes) = (file.metadata()?, Vec::new());
        if !found.is_file() || found.uid() != files.metadata()?.uid() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        file.take(PROGRESS_LIMIT).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).lines().next().unwrap_or_default().to_owned())
    }

    pub fn remove(&self) {
        let shared = fs::read_link(&self.0).ok();
        for folder in shared.iter().chain([&self.0]) {
            match fs::remove_dir_all(folder) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot remove {}: {error}", folder.display());
                }
                Ok(()) | Err(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_are_private_are_found_by_the_next_agent_and_are_removed() {
        let process = tempfile::tempdir().unwrap();
        for user in [None, Some("nobody")] {
            let files = Exchange::of(process.path()).make(user, Some(b"objects".into())).unwrap();
            let [folder, blob] = [&files, &files.join(BLOB)].map(|it| it.metadata().unwrap());
            assert_eq!((folder.mode() & 0o777, blob.mode() & 0o777), (0o700, 0o600));
            let own = rustix::process::geteuid();
            let other = user.filter(|_| own.is_root()).and_then(usher_process::user_id);
            assert_eq!([folder.uid(), blob.uid()], [other.unwrap_or(own.as_raw()); 2]);

            fs::write(files.join(PROGRESS), "Deployment web\nmore").unwrap();
            chown(files.join(PROGRESS), other, None).unwrap();
            let next = Exchange::of(process.path());
            assert_eq!(next.progress().unwrap(), "Deployment web");
            fs::remove_file(files.join(PROGRESS)).unwrap();
            symlink(files.join(BLOB), files.join(PROGRESS)).unwrap();
            assert!(next.progress().is_err());

            next.remove();
            assert!(!files.parent().unwrap().exists());
            assert_eq!(fs::read_dir(process.path()).unwrap().count(), 0);
        }
    }
}
