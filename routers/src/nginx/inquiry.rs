//! Asking nginx's own binary for the configuration that its master would load.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;

use super::dump::Config;
use crate::status::Status;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `nginx -T` as the master was run: the same binary, user, folder and flags.
pub(super) async fn config(pid: u32, title: &str, upstream_file: &Path) -> io::Result<Config> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let (user, group) = Status::of(pid).owner().ok_or(io::ErrorKind::NotFound)?;
    let (folder, flags) = (process.join("cwd"), flags(title));
    let mut command = Command::new(process.join("exe"));
    command.uid(user).gid(group).env_clear().current_dir(&folder).arg("-T");
    for (flag, value) in &flags {
        command.args([flag, value.as_str()]);
    }
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, output).await??;
    if !output.status.success() {
        return Err(io::Error::other("`nginx -T` fails with the flags in its master's title"));
    }
    let ours = fs::canonicalize(upstream_file)?;
    let is_ours = |path: &Path| fs::canonicalize(folder.join(path)).is_ok_and(|path| path == ours);
    let globals = flags.iter().find(|(flag, _)| *flag == "-g").map_or("", |(_, value)| value);
    Config::parse(&String::from_utf8_lossy(&output.stdout), globals, is_ours).ok_or_else(|| {
        io::Error::other("`nginx -T` shows no `upstream` that includes upstream_file")
    })
}

/// The flags that choose a configuration. A title has the arguments joined by spaces.
fn flags(title: &str) -> Vec<(&'static str, String)> {
    let mut flags: Vec<(&str, String)> = Vec::new();
    for word in title.split([' ', '\0']).filter(|word| !word.is_empty()) {
        let flag = ["-c", "-e", "-g", "-p"].into_iter().find(|flag| word.starts_with(flag));
        match (flag, flags.last_mut()) {
            (Some(flag), _) => flags.push((flag, word[2..].into())),
            (None, Some((_, value))) if word != "-q" => {
                value.extend([if value.is_empty() { "" } else { " " }, word]);
            }
            (None, _) => {}
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_runs_up_to_the_next_flag() {
        let title =
            "nginx: master process /usr/sbin/nginx -g daemon on; master_process on; -c/a b\0\0";
        let wanted = [("-g", "daemon on; master_process on;".into()), ("-c", "/a b".into())];
        assert_eq!(super::flags(title), wanted);
    }
}
