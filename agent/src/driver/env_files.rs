//! Notices that an `env_file` is no longer what a running process was started with.
//!
//! A digest of each is kept in the folder of the process. Not even that leaves the node.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;
use usher_model::blob::Digest;
use usher_node::{Event, ProcessId};

use crate::folder::create_private;

const INTERVAL: Duration = Duration::from_secs(2);
const BASELINE: &str = "env-files.json";

/// `None` for a file that cannot be read.
type Digests = Vec<(PathBuf, Option<Digest>)>;

fn digest(path: &Path) -> Option<Digest> {
    usher_process::read_env_file(path).ok().map(|bytes| Digest::of(&bytes))
}

/// Call it before the process starts, so that an edit in between counts as one. The shim reports a mount
/// that hangs.
pub(super) async fn note_start(process: PathBuf, files: Vec<PathBuf>) {
    if !files.is_empty() {
        let noted = tokio::task::spawn_blocking(move || take_baseline(&process, &files));
        let _ = tokio::time::timeout(INTERVAL, noted).await;
    }
}

fn take_baseline(process: &Path, files: &[PathBuf]) -> std::io::Result<()> {
    let digests: Digests = files.iter().map(|path| (path.clone(), digest(path))).collect();
    create_private(process)?;
    let mut file = tempfile::NamedTempFile::new_in(process)?;
    file.write_all(&serde_json::to_vec(&digests)?)?;
    file.persist(process.join(BASELINE))?;
    Ok(())
}

/// A process that an agent of the first release started has no baseline, and gets one now.
fn is_edited(process: &Path, files: &[PathBuf]) -> bool {
    let baseline = std::fs::read(process.join(BASELINE)).ok();
    match baseline.and_then(|bytes| serde_json::from_slice::<Digests>(&bytes).ok()) {
        Some(digests) => digests.iter().any(|(path, then)| digest(path) != *then),
        None => {
            let _ = process.exists().then(|| take_baseline(process, files));
            false
        }
    }
}

struct Watched {
    folder: PathBuf,
    files: Vec<PathBuf>,
    /// As the machine was last told.
    edited: Option<bool>,
}

/// With the round that it answers.
type Look = (JoinHandle<Vec<(ProcessId, bool)>>, Option<u64>);

#[derive(Default)]
pub(super) struct EnvFiles {
    watched: BTreeMap<ProcessId, Watched>,
    /// One at a time, so that a hung mount holds only one thread.
    look: Option<Look>,
    looked: Option<Instant>,
    asked: Option<u64>,
    news: VecDeque<Event>,
}

impl EnvFiles {
    pub fn watch(&mut self, process: ProcessId, folder: PathBuf, files: Vec<PathBuf>) {
        self.watched.entry(process).or_insert(Watched { folder, files, edited: None });
    }

    pub fn unwatch(&mut self, process: &ProcessId) {
        self.watched.remove(process);
    }

    pub fn examine(&mut self, round: u64) {
        self.asked = Some(round);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.news.pop_front() {
                return event;
            } else if let Some((look, round)) = &mut self.look {
                for (process, edited) in look.await.unwrap_or_default() {
                    let watched = self.watched.get_mut(&process);
                    if watched.is_some_and(|it| it.edited.replace(edited) != Some(edited)) {
                        self.news.push_back(Event::EnvEdited { process, edited });
                    }
                }
                self.news.extend(round.map(Event::Examined));
                (self.look, self.looked) = (None, Some(Instant::now()));
                continue;
            } else if self.asked.is_none() && self.watched.is_empty() {
                std::future::pending::<()>().await;
            } else if let Some(looked) = self.looked.filter(|_| self.asked.is_none()) {
                tokio::time::sleep_until(looked + INTERVAL).await;
            }
            let all = self.watched.iter();
            let all = Vec::from_iter(
                all.map(|(id, it)| (id.clone(), it.folder.clone(), it.files.clone())),
            );
            let look = move || {
                all.into_iter()
                    .map(|(id, folder, files)| (id, is_edited(&folder, &files)))
                    .collect()
            };
            self.look = Some((tokio::task::spawn_blocking(look), self.asked.take()));
        }
    }
}
