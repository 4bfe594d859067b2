use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use usher_model::ids::Epoch;

use super::*;

const WEB: &str = "shop/web/12";

fn folder(dir: &TempDir, node: &str) -> Folder {
    Folder::create(dir.path(), &node.parse().unwrap()).unwrap()
}

fn samples(format: u32) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("samples/format-{format}"))
}

fn sample() -> (TempDir, Folder) {
    sample_of(file::FORMAT)
}

/// A copy of a checked-in journal.
fn sample_of(format: u32) -> (TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let folder = folder(&dir, "a");
    fs::copy(samples(format).join("identity.json"), folder.identity()).unwrap();
    for path in entries(&samples(format).join("journal")) {
        fs::copy(&path, folder.journal().join(path.file_name().unwrap())).unwrap();
    }
    (dir, folder)
}

fn web() -> Write {
    Write::Unit(file::read(&samples(file::FORMAT).join("journal/shop.web.12.jsonl")).unwrap())
}

fn json(path: &Path) -> serde_json::Value {
    serde_json::from_str(fs::read_to_string(path).unwrap().lines().last().unwrap()).unwrap()
}

/// Each format's sample holds the same work, so the latest shows what an earlier one migrates to.
#[tokio::test]
async fn the_sample_of_each_format_opens_and_is_written_back_as_the_latest() {
    for format in 1..=file::FORMAT {
        let (_dir, folder) = sample_of(format);
        let (mut journal, identity, records) = Journal::open(folder.clone()).await.unwrap();
        assert_eq!((identity.epoch, records.len()), (Epoch(5), 4));
        entries(&folder.journal()).for_each(|path| fs::remove_file(path).unwrap());
        journal.commit(records.into_iter().map(Box::new).map(Write::Unit).collect()).await;
        for path in entries(&folder.journal()) {
            let latest = samples(file::FORMAT).join("journal").join(path.file_name().unwrap());
            assert_eq!(json(&path), json(&latest));
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
    }
}

/// `deploy/scripts/sample-store` takes these from a fleet that uses the keys which format 1 lacks.
#[test]
fn the_journal_of_a_real_agent_is_read_whole() {
    let paths = Vec::from_iter(entries(&samples(file::FORMAT).join("fleet")));
    assert!(paths.iter().any(|path| fs::read_to_string(path).unwrap().contains("api.conf")));
    for path in paths {
        let record: Record = file::read(&path).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), json(&path)["content"]);
    }
}

#[tokio::test]
async fn a_newer_or_damaged_file_is_refused_and_a_half_written_draft_is_not() {
    let (_dir, folder) = sample();
    let path = folder.record(&WEB.parse().unwrap());
    fs::write(path.with_extension("draft"), "{\"form").unwrap();
    assert!(Journal::open(folder.clone()).await.is_ok());
    fs::write(&path, r#"{"format": 99, "other": true}"#).unwrap();
    assert!(matches!(
        Journal::open(folder.clone()).await,
        Err(Error::NewerFormat { found: 99, .. })
    ));
    fs::write(&path, "{\"form").unwrap();
    assert!(matches!(Journal::open(folder).await, Err(Error::Damaged { .. })));
}

#[test]
fn a_line_that_a_crash_tore_is_passed_over_and_any_other_bad_one_is_damage() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    let ending_in = |tail: &str| {
        file::replace(&path, &1).and_then(|()| file::update(&path, &2)).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap() + tail).unwrap();
        file::read::<u32>(&path)
    };
    for torn in ["", "{\"form", r#"{"format":1,"content":3}"#, "\0\0\0", "\0\0tent\":3}\n"] {
        assert_eq!(ending_in(torn).unwrap(), 2, "{torn:?}");
        file::update(&path, &4).unwrap();
        assert_eq!(file::read::<u32>(&path).unwrap(), 4, "{torn:?}");
    }
    assert!(matches!(ending_in("{\"form\n"), Err(Error::Damaged { .. })));
}

#[test]
fn a_file_does_not_grow_without_end() {
    let dir = tempfile::tempdir().unwrap();
    let (path, padding) = (dir.path().join("file"), "x".repeat(20_000));
    (0..20).for_each(|round| file::update(&path, &(round, &padding)).unwrap());
    assert!(path.metadata().unwrap().len() < 100_000);
    assert_eq!(file::read::<(u32, String)>(&path).unwrap().0, 19);
}

#[tokio::test]
async fn a_data_directory_takes_one_agent_of_each_name_and_each_keeps_its_identity() {
    let dir = tempfile::tempdir().unwrap();
    let (first, identity, _) = Journal::open(folder(&dir, "a")).await.unwrap();
    let (_other, other, _) = Journal::open(folder(&dir, "b")).await.unwrap();
    assert_ne!(identity, other);
    assert!(matches!(Journal::open(folder(&dir, "a")).await, Err(Error::Locked(_))));
    drop(first);
    assert_eq!(Journal::open(folder(&dir, "a")).await.unwrap().1, identity);
}

#[tokio::test]
async fn a_write_that_fails_forbids_a_start_and_keeps_the_shims_files_until_it_is_made() {
    let (_dir, folder) = sample();
    let unit = WEB.parse().unwrap();
    let (mut journal, identity, _) = Journal::open(folder.clone()).await.unwrap();
    let [old, current] = ["1", "2"].map(|number| folder.processes(&unit).join(number));
    let obstacle = folder.record(&unit).with_extension("draft");
    [&old, &current, &obstacle].into_iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    fs::remove_file(folder.record(&unit)).unwrap();

    journal.commit(vec![web()]).await;
    journal.tidied().await;
    assert!(journal.covers(&unit).is_err() && journal.retry_at().is_some() && old.exists());
    assert_eq!(journal.covers(&"shop/web/13".parse().unwrap()), Ok(()));

    fs::remove_dir(obstacle).unwrap();
    journal.commit(vec![Write::Identity(identity)]).await;
    journal.tidied().await;
    assert_eq!((journal.covers(&unit), old.exists(), current.exists()), (Ok(()), false, true));
    journal.commit(vec![Write::Forget(unit.clone())]).await;
    journal.tidied().await;
    assert!(!folder.record(&unit).exists() && !folder.processes(&unit).exists());
}
