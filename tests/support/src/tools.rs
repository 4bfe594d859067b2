//! Finding the programs that tests run.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A command that runs the tool `name`. See [`tool_path`].
#[track_caller]
pub fn tool(name: &str) -> Command {
    Command::new(tool_path(name))
}

/// Looks where `deploy/scripts/install-tools` installs, then on `PATH`, then in the system's `sbin`
/// folders. A missing tool fails the test.
#[track_caller]
pub fn tool_path(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let path = env::var_os("PATH").unwrap_or_default();
    let found = (cache.map(|cache| cache.join("usher/tools/bin")).into_iter())
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin", "/sbin"].map(|dir| Path::new(dir).to_owned()))
        .map(|dir| dir.join(name))
        .find(|file| file.is_file());
    let Some(found) = found else {
        panic!("this test needs `{name}`, which is not installed: run deploy/scripts/install-tools")
    };
    found
}
