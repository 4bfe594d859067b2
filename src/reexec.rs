//! Replacing this process with whatever is now installed where it was started from.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, io};

use usher_model::agent::Exit;
use usher_process::Launch;

const TRIAL: Duration = Duration::from_secs(30);

/// A path, with its symbolic links left in: an upgrade may repoint one.
pub struct Binary(PathBuf);

impl Binary {
    /// Ask at start-up, before the file can have been replaced.
    pub fn running() -> io::Result<Self> {
        let real = env::current_exe()?;
        let name = PathBuf::from(env::args_os().next().unwrap_or_default());
        let candidates = if name.components().count() > 1 {
            vec![name]
        } else {
            let path = env::var_os("PATH").unwrap_or_default();
            env::split_paths(&path).map(|dir| dir.join(&name)).collect()
        };
        let named = candidates.into_iter().find(|it| it.canonicalize().is_ok_and(|it| it == real));
        std::path::absolute(named.unwrap_or(real)).map(Self)
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Tries it out, as there is no way back from executing one that is broken or half written.
    pub async fn version(&self) -> Result<String, Exit> {
        let output = Launch::argv([self.0.as_os_str(), "--version".as_ref()]).run(TRIAL).await;
        if output.succeeded() { Ok(output.stdout.trim().to_owned()) } else { Err(output.exit) }
    }

    /// Returns only if it fails.
    pub fn execute(&self) -> io::Error {
        // The new program takes the limit that it finds for the one that commands should get.
        usher_process::restore_file_limit();
        usher_telemetry::stderr::flush();
        Command::new(&self.0).args(env::args_os().skip(1)).exec()
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
