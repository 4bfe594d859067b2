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

/// In the file that a clean stop leaves, and in the one that a crash does.
#[tokio::test]
async fn a_flipped_bit_is_refused_or_changes_no_record() {
    let dir = temp_dir();
    let (location, file) = (Location::Embedded(dir.path().into()), dir.path().join(FILE_NAME));
    let store = Store::open(location.clone()).await.unwrap();
    let mut term = lead(&store, "a").await;
    term.commit(many("old")).await.unwrap();
    term.commit(many("new")).await.unwrap();
    let (stored, crashed) = (store.backup().await.unwrap(), fs::read(&file).unwrap());
    drop((term, store));

    let flips = std::env::var("USHER_TEST_FLIPS").map_or(20, |flips| flips.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for whole in [fs::read(&file).unwrap(), crashed] {
        let used: Vec<_> = (0..whole.len()).filter(|&byte| whole[byte] != 0).collect();
        // Of the header's 320 bytes, these have no checksum: which commit counts, and the layout.
        let mut bits: Vec<_> = (72..80).chain(128..256).collect();
        for _ in 0..flips {
            let bytes = [random.usize(..320), used[random.usize(..used.len())]];
            bits.extend(bytes.map(|byte| byte * 8 + random.usize(..8)));
        }
        let mut refused = 0;
        for &bit in &bits {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            fs::write(&file, &damaged).unwrap();
            match Store::open(location.clone()).await {
                Ok(store) => assert!(store.backup().await.unwrap() == stored, "bit {bit}"),
                Err(Error::Damaged(why)) => {
                    assert!(why.contains(FILE_NAME) && !why.contains("panic"), "bit {bit}: {why}");
                    assert!(fs::read(&file).unwrap() == damaged, "bit {bit}: the file changed");
                    refused += 1;
                }
                Err(error) => panic!("bit {bit}: {error}"),
            }
        }
        println!("{refused} of {} flips were refused", bits.len());
        assert!(refused > 0);
    }
}

#[tokio::test]
async fn a_file_that_has_lost_all_its_bytes_is_damaged_and_starts_no_new_cluster() {
    let dir = usher_testkit::temp_dir();
    let open = || Store::open(Location::Embedded(dir.path().into()));
    fs::write(dir.path().join("store.new"), "what a crash left").unwrap();
    lead(&open().await.unwrap(), "a").await.resign().await;
    fs::write(dir.path().join(FILE_NAME), "").unwrap();
    assert!(matches!(open().await, Err(Error::Damaged(why)) if why.contains("it is empty")));
}
