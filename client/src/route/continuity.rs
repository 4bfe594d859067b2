//! What the built-in proxy takes from its last process, so that it can serve with no leader.
//!
//! A remembered set is safe to serve only while the router is on record: no drain is then clean
//! without it, and usher gives no endpoint's port to another. So the file is written before anything
//! is confirmed, and deleted before the router leaves the record. It has a line of JSON that says whose
//! it is, one with the whole set, and one for each later change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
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
    #[serde(skip)]
    pub targets: Targets,
}

/// The addresses that changed, and of those the ones that serve and that drain.
type Change =
    (BTreeSet<SocketAddr>, BTreeMap<SocketAddr, Endpoint>, BTreeMap<SocketAddr, Endpoint>);

fn line(targets: &Targets, changed: &BTreeSet<SocketAddr>) -> io::Result<String> {
    let mut part = Targets::default();
    part.follow(targets, changed);
    Ok(serde_json::to_string(&(changed, part.serving, part.draining))? + "\n")
}

pub(super) struct LastSet {
    pub file: PathBuf,
    owner: String,
    coordinators: Vec<String>,
    failing: bool,
    /// How many more changes may be added before the file is written afresh.
    room: usize,
}

impl LastSet {
    pub fn new(file: PathBuf, owner: String, coordinators: &[Address]) -> Self {
        let coordinators = coordinators.iter().map(Address::to_string).collect();
        Self { file, owner, coordinators, failing: false, room: 0 }
    }

    pub fn recall(&self) -> Option<Kept> {
        // A file that cannot be written may have missed a change.
        self.read().filter(|kept| kept.owner == self.owner && self.refresh().is_ok())
    }

    /// What the last process kept, whoever it was.
    pub fn read(&self) -> Option<Kept> {
        let age = fs::metadata(&self.file).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let text = fs::read_to_string(&self.file).ok()?;
        let mut lines = text.lines();
        let mut kept: Kept = serde_json::from_str(lines.next()?).ok()?;
        for line in lines {
            let (changed, serving, draining): Change = serde_json::from_str(line).ok()?;
            kept.targets.follow(&Targets { serving, draining }, &changed);
        }
        let ours = kept.coordinators.iter().any(|it| self.coordinators.contains(it));
        (ours && age < STALE_AFTER).then_some(kept)
    }

    /// `changed` has the only addresses at which `targets` differ from the last that were kept.
    pub fn keep(
        &mut self,
        cluster: Option<ClusterId>,
        targets: &Targets,
        changed: Option<&BTreeSet<SocketAddr>>,
    ) {
        let written = match changed.filter(|changed| changed.len() < self.room) {
            Some(changed) if changed.is_empty() => Ok(()),
            Some(changed) => self.append(targets, changed),
            None => self.rewrite(cluster, targets),
        };
        if let Err(error) = &written {
            self.room = 0;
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

    fn append(&mut self, targets: &Targets, changed: &BTreeSet<SocketAddr>) -> io::Result<()> {
        self.room -= changed.len();
        File::options().append(true).open(&self.file)?.write_all(line(targets, changed)?.as_bytes())
    }

    fn rewrite(&mut self, cluster: Option<ClusterId>, targets: &Targets) -> io::Result<()> {
        let (owner, coordinators) = (self.owner.clone(), self.coordinators.clone());
        let head = Kept { owner, coordinators, cluster, targets: Targets::default() };
        let all: BTreeSet<_> =
            targets.serving.keys().chain(targets.draining.keys()).copied().collect();
        self.room = all.len() + 100;
        let text = format!("{}\n{}", serde_json::to_string(&head)?, line(targets, &all)?);
        memory::replace(&self.file, &text)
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
        last("me", "c1,c2").keep(None, &Targets::default(), None);
        assert!(last("me", "c2,c3").recall().is_some());
        assert!(last("me", "c3").recall().is_none());
        assert!(last("another", "c1").recall().is_none());

        File::open(&file).unwrap().set_modified(SystemTime::now() - STALE_AFTER).unwrap();
        assert!(last("me", "c1").recall().is_none());
    }

    #[test]
    fn changes_are_recalled_and_the_file_stays_small() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("set");
        let mut last = LastSet::new(file.clone(), "me".into(), &Address::list("c1").unwrap());
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
        let mut targets = Targets::default();
        for port in 2..300 {
            let endpoint = Endpoint {
                unit: format!("shop/web/{port}").parse().unwrap(),
                incarnation: Default::default(),
                node: "n".parse().unwrap(),
                address: at(port).ip(),
                ports: [(String::new(), port)].into(),
                draining: None,
                weight: None,
            };
            targets.draining =
                std::mem::replace(&mut targets.serving, [(at(port), endpoint)].into());
            last.keep(None, &targets, Some(&[port - 2, port - 1, port].map(at).into()));
            assert_eq!(last.recall().unwrap().targets, targets);
        }
        assert!(fs::read_to_string(&file).unwrap().lines().count() < 40);
    }

    #[test]
    fn a_set_that_cannot_be_replaced_is_not_recalled() {
        let dir = tempfile::tempdir().unwrap();
        let mut last =
            LastSet::new(dir.path().join("set"), "me".into(), &Address::list("c1").unwrap());
        last.keep(None, &Targets::default(), None);
        fs::create_dir(dir.path().join("set.new")).unwrap();
        last.keep("ours".parse().ok(), &Targets::default(), None);
        assert!(last.recall().is_none());
    }
}
