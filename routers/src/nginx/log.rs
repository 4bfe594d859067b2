//! nginx's error log: the only place where it tells of a request that timed out, or a worker that died.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;

pub(super) const TIMED_OUT: &str = "nginx timed a request out during the drain, by \
    `proxy_read_timeout` or the like: see its error log";
pub(super) const DIED: &str = "an old worker of nginx was killed or crashed during the drain";
pub(super) const UNREAD: &str =
    "nginx's error log was rotated, or is no readable file at the level `error`";

/// The most that is read of one log for one drain, in bytes.
const LIMIT: u64 = 64 << 20;

/// Where a log ended when a drain began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    path: PathBuf,
    inode: u64,
    offset: u64,
}

/// Marks those of the `error_logs` that are files which this process can read. They are looked up among
/// the master's open files, since a relative name depends on how nginx was built.
pub(super) fn marks(master: u32, error_logs: &BTreeSet<String>) -> Vec<Mark> {
    let folder = PathBuf::from(format!("/proc/{master}/fd"));
    let open = fs::read_dir(&folder).into_iter().flatten().flatten();
    let open: Vec<PathBuf> = open.filter_map(|fd| fs::read_link(fd.path()).ok()).collect();
    let paths = error_logs.iter().filter_map(|log| match log.as_str() {
        "stderr" | "/dev/stderr" => Some(folder.join("2")),
        log if log.starts_with('/') => Some(log.into()),
        log => open.iter().find(|path| path.ends_with(log.trim_start_matches("./"))).cloned(),
    });
    let mark = |path: PathBuf| {
        // Opening a pipe could block, and reading it would take lines from its reader.
        let file = fs::metadata(&path).ok().filter(|file| file.is_file())?;
        File::open(&path).ok()?;
        Some((file.ino(), Mark { path, inode: file.ino(), offset: file.len() }))
    };
    paths.filter_map(mark).collect::<BTreeMap<_, _>>().into_values().collect()
}

impl Mark {
    /// What has been logged since, of requests to `address` and of these workers.
    pub fn findings(&self, address: SocketAddr, workers: &[u32]) -> Outcome {
        self.read(address, workers).unwrap_or(Outcome::Doubtful(UNREAD))
    }

    fn read(&self, address: SocketAddr, workers: &[u32]) -> io::Result<Outcome> {
        let now = fs::metadata(&self.path)?;
        let grown = now.len().checked_sub(self.offset).filter(|_| now.ino() == self.inode);
        let grown = grown.ok_or_else(|| io::Error::other("the log was rotated"))?;
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut outcome = Outcome::doubtful_if(grown > LIMIT, UNREAD);
        for line in BufReader::new(file.take(grown.min(LIMIT))).split(b'\n') {
            outcome.add(judge(&String::from_utf8_lossy(&line?), address, workers));
        }
        Ok(outcome)
    }
}

fn judge(line: &str, address: SocketAddr, workers: &[u32]) -> Outcome {
    // What follows nginx's own words is the client's text.
    let (message, context) = line.split_once(", client: ").unwrap_or((line, ""));
    let died = |pid| message.contains(&format!("worker process {pid} exited on signal"));
    let is_to_address = || {
        let upstream = context.split_once(", upstream: \"").map_or("", |(_, rest)| rest);
        let upstream = upstream.split('"').next().unwrap_or_default();
        upstream.split('/').any(|part| part.trim_end_matches(':') == address.to_string())
    };
    if message.contains("upstream timed out") && is_to_address() {
        Outcome::Cut(TIMED_OUT)
    } else if message.contains("exited on signal") && workers.iter().any(died) {
        Outcome::Cut(DIED)
    } else {
        Outcome::Whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nginxs_own_words_about_this_address_count() {
        let judge = |message: &str, path: &str, to: &str| {
            let line = format!(
                "[error] 7#7: *1 {message}, client: ::1, request: \"GET {path}\", upstream: \"http://{to}/\""
            );
            judge(&line, "10.0.0.1:80".parse().unwrap(), &[7])
        };
        assert_eq!(judge("upstream timed out", "/", "10.0.0.1:80"), Outcome::Cut(TIMED_OUT));
        assert_eq!(judge("upstream timed out", "/", "10.0.0.1:8080"), Outcome::Whole);
        assert_eq!(
            judge("no", "/worker process 7 exited on signal", "10.0.0.1:80"),
            Outcome::Whole
        );
    }
}
