//! Deleting the logs of units that are gone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use usher_model::ids::UnitId;

use crate::folder::{entries, unit_of};

/// So that a step which is replaced often does not push out the evidence of all the others.
const UNITS_A_STEP: usize = 20;
const UNITS: usize = 500;
const BYTES: u64 = 1024 * 1024 * 1024;

/// A look at every log costs more than a short job does, so one look covers many ends.
const PAUSE: Duration = Duration::from_secs(1);

/// The units in the journal. Each token is cancelled once its unit can write no more.
pub(super) type Live = BTreeMap<UnitId, CancellationToken>;

/// Prunes now, and after each announced change.
pub(super) async fn keep_pruned(logs: PathBuf, mut live: watch::Receiver<Live>) {
    loop {
        let (logs, now) = (logs.clone(), live.clone());
        let pruning = move || prune(&logs, |unit| now.borrow().contains_key(unit));
        let _ = tokio::task::spawn_blocking(pruning).await;
        tokio::time::sleep(PAUSE).await;
        if live.changed().await.is_err() {
            return;
        }
    }
}

/// Keeps the logs of live units, and the newest of the rest.
fn prune(logs: &Path, is_live: impl Fn(&UnitId) -> bool) {
    let mut old: Vec<_> = entries(logs)
        .filter_map(|dir| Some((unit_of(&dir).filter(|unit| !is_live(unit))?, dir)))
        .map(|(unit, dir)| {
            let files: Vec<_> = entries(&dir).filter_map(|file| file.metadata().ok()).collect();
            let written = files.iter().filter_map(|file| file.modified().ok()).max();
            // A unit that has only just been given to this node has a folder and no file yet.
            let written = written.or_else(|| dir.metadata().ok()?.modified().ok());
            (written, files.iter().map(fs::Metadata::len).sum::<u64>(), unit, dir)
        })
        .collect();
    old.sort_by_key(|(written, _, unit, _)| Reverse((*written, unit.serial)));

    let (mut of_step, mut units, mut bytes) = (BTreeMap::new(), 0, 0);
    for (_, size, unit, dir) in old {
        let siblings = of_step.entry(unit.step).or_insert(0);
        if *siblings < UNITS_A_STEP && units < UNITS && bytes + size <= BYTES {
            (*siblings, units, bytes) = (*siblings + 1, units + 1, bytes + size);
        } else {
            let _ = fs::remove_dir_all(dir);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::UNIX_EPOCH;

    use super::*;

    /// The higher its serial, the later it was written. The file is sparse.
    fn log(logs: &Path, step: &str, serial: u64, size: u64) {
        let dir = logs.join(format!("shop.{step}.{serial}"));
        fs::create_dir(&dir).unwrap();
        let file = fs::File::create(dir.join("output-000001.log")).unwrap();
        file.set_len(size).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(serial)).unwrap();
    }

    fn serials(logs: &Path) -> BTreeSet<u64> {
        entries(logs).map(|dir| unit_of(&dir).unwrap().serial).collect()
    }

    #[test]
    fn a_busy_step_loses_its_own_oldest_logs_but_no_live_one() {
        let dir = tempfile::tempdir().unwrap();
        log(dir.path(), "migrate", 1, 10);
        (2..40).for_each(|serial| log(dir.path(), "web", serial, 10));
        prune(dir.path(), |unit| unit.serial == 2);
        assert_eq!(serials(dir.path()), [1, 2].into_iter().chain(20..40).collect());
    }

    #[test]
    fn old_logs_stay_within_their_share_of_the_disk() {
        let dir = tempfile::tempdir().unwrap();
        (1..=4).for_each(|serial| log(dir.path(), "web", serial, BYTES / 2));
        prune(dir.path(), |_| false);
        assert_eq!(serials(dir.path()), [3, 4].into());
    }
}
