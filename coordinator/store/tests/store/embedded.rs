//! The embedded store's file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use usher_store::{Error, FILE_NAME, Location, Store};
use usher_testkit::temp_dir;

use crate::*;

#[tokio::test]
async fn only_one_process_and_only_its_owner_may_open_it() {
    let parent = temp_dir();
    let dir = parent.path().join("data");
    let _first = Store::open(Location::Embedded(dir.clone())).await.unwrap();
    assert!(matches!(Store::open(Location::Embedded(dir.clone())).await, Err(Error::InUse(_))));
    for path in [dir.join(FILE_NAME), dir] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_as_it_is() {
    let dir = temp_dir();
    let (location, file) = (Location::Embedded(dir.path().into()), dir.path().join(FILE_NAME));
    let store = Store::open(location.clone()).await.unwrap();
    lead(&store, "a").await.commit(many("1")).await.unwrap();
    drop(store);
    let whole = fs::read(&file).unwrap();
    for damaged in [&whole[..5000], b"not a database"] {
        fs::write(&file, damaged).unwrap();
        let opened = Store::open(location.clone()).await.err();
        assert!(matches!(opened, Some(Error::Damaged(_))), "{opened:?}");
        assert!(fs::read(&file).unwrap() == damaged);
    }
}
