//! What the built-in proxy takes from its last process, so that it can serve with no leader.
//!
//! A remembered set is safe to serve only while the router is on record: no drain is then clean
//! without it, and usher gives no endpoint's port to another. So the file is written before anything
//! is confirmed, and deleted before the router leaves the record.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use usher_model::ids::{ClusterId, Nonce, UnitId};
use usher_model::route::Endpoint;

use super::{Targets, memory};
use crate::Address;

/// A router that has been down for longer may have been forgotten, and its endpoints' ports reused.
const STALE_AFTER: Duration = Duration::from_secs(15 * 60);

/// How often a running router shows, by the file's time, that it still runs.
pub(super) const REFRESH: Duration = Duration::from_secs(60);

pub struct Continuity {
    /// That of the process which it took over from, if any, so that the leader takes them for one.
    pub process: Nonce,
    pub unit: Option<UnitId>,
    /// Where it keeps its last set.
    pub file: PathBuf,
    /// All that must be as it was when the file was written, for its set to be served again.
    pub owner: String,
    /// The set that it was handed, which it serves from the start.
    pub inherited: Option<Targets>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    owner: String,
    coordinators: Vec<String>,
    pub cluster: Option<ClusterId>,
    pub serving: BTreeMap<SocketAddr, Endpoint>,
    pub draining: BTreeMap<SocketAddr, Endpoint>,
}

pub(super) struct LastSet {
    pub file: PathBuf,
    owner: String,
    coordinators: Vec<String>,
    failing: bool,
}

impl LastSet {
    pub fn new(file: PathBuf, owner: String, coordinators: &[Address]) -> Self {
        let coordinators = coordinators.iter().map(Address::to_string).collect();
        Self { file, owner, coordinators, failing: false }
    }

    pub fn recall(&self) -> Option<Kept> {
        // A file that cannot be written may have missed a change.
        self.read().filter(|kept| kept.owner == self.owner && self.refresh().is_ok())
    }

    /// What the last process kept, whoever it was.
    pub fn read(&self) -> Option<Kept> {
        let age = fs::metadata(&self.file).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let kept: Kept = serde_json::from_slice(&fs::read(&self.file).ok()?).ok()?;
        let ours = kept.coordinators.iter().any(|it| self.coordinators.contains(it));
        (ours && age < STALE_AFTER).then_some(kept)
    }

    pub fn keep(&mut self, cluster: Option<ClusterId>, targets: &Targets) {
        let (owner, coordinators) = (self.owner.clone(), self.coordinators.clone());
        let Targets { serving, draining } = targets.clone();
        let kept = Kept { owner, coordinators, cluster, serving, draining };
        let text = serde_json::to_string(&kept).map_err(io::Error::from);
        let written = text.and_then(|text| memory::replace(&self.file, &text));
        if let Err(error) = &written {
            self.forget();
            if !self.failing {
                tracing::warn!(
                    "cannot write {}: {error}; once restarted, this proxy would need a coordinator",
                    self.file.display()
                );
            }
        }
        self.failing = written.is_err();
    }

    pub fn refresh(&self) -> io::Result<()> {
        File::options().write(true).open(&self.file)?.set_modified(SystemTime::now())
    }

    /// If this fails, so will [`Self::refresh`], and the set is not recalled.
    pub fn forget(&self) {
        let _ = fs::remove_file(&self.file);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_recalled_only_by_its_owner_for_its_coordinators_and_while_it_is_fresh() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("set");
        let last = |owner: &str, list| {
            LastSet::new(file.clone(), owner.into(), &Address::list(list).unwrap())
        };
        last("me", "c1,c2").keep(None, &Targets::default());
        assert!(last("me", "c2,c3").recall().is_some());
        assert!(last("me", "c3").recall().is_none());
        assert!(last("another", "c1").recall().is_none());

        File::open(&file).unwrap().set_modified(SystemTime::now() - STALE_AFTER).unwrap();
        assert!(last("me", "c1").recall().is_none());
    }

    #[test]
    fn a_set_that_cannot_be_replaced_is_not_recalled() {
        let dir = tempfile::tempdir().unwrap();
        let mut last =
            LastSet::new(dir.path().join("set"), "me".into(), &Address::list("c1").unwrap());
        last.keep(None, &Targets::default());
        fs::create_dir(dir.path().join("set.new")).unwrap();
        last.keep("ours".parse().ok(), &Targets::default());
        assert!(last.recall().is_none());
    }
}
