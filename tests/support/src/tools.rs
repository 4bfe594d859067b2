//! Finding the programs that tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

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

/// A program of the newest PostgreSQL, such as `initdb`. Debian keeps them off `PATH`.
#[track_caller]
pub fn postgres_path(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let servers = versions.filter_map(|version| {
        let number: u32 = version.file_name().to_str()?.parse().ok()?;
        version.path().join("bin/initdb").is_file().then(|| (number, version.path()))
    });
    match servers.max() {
        Some((_, folder)) => folder.join("bin").join(name),
        None => tool_path(name),
    }
}

/// The `user` that a step needs in order to run PostgreSQL's server, which refuses to run as root.
pub fn postgres_user() -> Option<&'static str> {
    rustix::process::geteuid().is_root().then_some("nobody")
}
