//! The upstream file, and the record of which version of it nginx has loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify;
use serde::{Deserialize, Serialize};
use usher_client::route::{Fault, Targets};
use usher_process::procfs::Identity;

use super::drain::{Drain, Leaver, Limit};
use super::dump::Config;
use crate::{managed_file, weights};

const FORMAT: u32 = 1;

/// With `hash … consistent`, nginx keeps 160 points for each unit of weight.
const MAX_WEIGHT: u32 = 1000;

#[derive(Debug)]
pub(super) struct UpstreamFile {
    pub path: PathBuf,
    /// Empty, or with a leading space.
    options: String,
}

/// Changes with every write, even one that is undone: nginx may have been reloaded in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    changed: (i64, i64),
}

/// The last reload that worked. While the file keeps its stamp, every worker but the old ones has
/// its contents, whoever reloads or restarts nginx.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Loaded {
    format: u32,
    pub stamp: Stamp,
    pub pid_file: PathBuf,
    old_workers: BTreeSet<Identity>,
    #[serde(default)]
    pub history: History,
}

/// What the reloads so far mean for drains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    /// At the last reload, if it could be read.
    pub config: Option<Config>,
    /// The old workers of the last reload.
    pub leavers: Vec<Leaver>,
    /// Later reloads add no worker to a drain, so that a stream of them cannot hold it up.
    pub drains: BTreeMap<SocketAddr, Drain>,
}

impl Loaded {
    pub fn new(
        stamp: Stamp,
        pid_file: &Path,
        old_workers: BTreeSet<Identity>,
        history: History,
    ) -> Self {
        Self { format: FORMAT, stamp, pid_file: pid_file.into(), old_workers, history }
    }

    /// A record with no history names only the old workers.
    pub fn into_history(mut self) -> History {
        if self.history.leavers.is_empty() {
            let leaver = |&worker| Leaver { worker, limit: Limit::Unknown };
            self.history.leavers = self.old_workers.iter().map(leaver).collect();
        }
        self.history
    }
}

impl UpstreamFile {
    pub fn new(path: &str, options: &str) -> Self {
        let options = options.split_whitespace().flat_map(|word| [" ", word]).collect();
        Self { path: path.into(), options }
    }

    /// Writes only if the file says anything else.
    pub async fn keep(&self, targets: &Targets) -> Result<Stamp, Fault> {
        let wanted = render(targets, &self.options);
        self.write_if_different(wanted).await.map_err(|error| {
            Fault(format!(
                "cannot write upstream_file {self}: {error}; it must be a file of its own, included from \
                 inside the `upstream` block, in a folder that the router may write to"
            ))
        })
    }

    async fn write_if_different(&self, wanted: String) -> io::Result<Stamp> {
        let found = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            found => found?,
        };
        if found != wanted.as_bytes() {
            if has_blocks(&String::from_utf8_lossy(&found)) {
                return Err(io::Error::other(
                    "it holds blocks of configuration, which would be lost",
                ));
            }
            managed_file::replace(&self.path, wanted.into_bytes()).await?;
        }
        self.stamp()
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        let file = fs::metadata(&self.path)?;
        Ok(Stamp { inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) })
    }

    /// What an earlier router recorded. Without it, all that is lost is one reload.
    pub fn recall(&self) -> Option<Loaded> {
        let loaded: Loaded = serde_json::from_slice(&fs::read(self.record()).ok()?).ok()?;
        (loaded.format == FORMAT).then_some(loaded)
    }

    pub async fn record_loaded(&self, loaded: &Loaded) {
        let write =
            async { managed_file::replace(&self.record(), serde_json::to_vec(loaded)?).await };
        if let Err(error) = write.await {
            tracing::warn!(%error, "cannot write {}, so the next router will reload nginx once", self.record().display());
        }
    }

    fn record(&self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.path.with_file_name(format!(".{name}.usher"))
    }

    /// Starts to watch for anyone opening the file. `None` if the system has no watch to spare.
    pub fn watch(&self) -> Option<Opens> {
        let watcher =
            inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok()?;
        inotify::add_watch(&watcher, &self.path, inotify::WatchFlags::OPEN).ok()?;
        Some(Opens(watcher))
    }
}

impl std::fmt::Display for UpstreamFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

#[derive(Debug)]
pub(super) struct Opens(OwnedFd);

impl Opens {
    pub fn is_empty(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0) == Ok(0)
    }
}

fn render(targets: &Targets, options: &str) -> String {
    let weights = weights::scaled(targets, MAX_WEIGHT);
    let others = options.split_whitespace().filter(|word| !word.starts_with("weight="));
    let others: String = others.flat_map(|word| [" ", word]).collect();
    let line = |server| match weights.get(server) {
        Some(weight) => format!("server {server}{others} weight={weight};\n"),
        None => format!("server {server}{options};\n"),
    };
    let mut lines: String = targets.serving.keys().map(line).collect();
    if lines.is_empty() {
        // nginx refuses an upstream with no server, and would keep its old routes.
        lines = "server 127.0.0.1:1 down;\n".into();
    }
    format!("# Written by usher, which undoes any change.\n{lines}")
}

fn has_blocks(text: &str) -> bool {
    text.lines().any(|line| line.split('#').next().is_some_and(|code| code.contains('{')))
}
