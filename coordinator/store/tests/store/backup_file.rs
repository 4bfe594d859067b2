//! A backup is restored whole or refused.

use sha2::{Digest, Sha256};
use usher_store::{Backup, BadBackup, Location, Store};
use usher_testkit::temp_dir;

use crate::*;

async fn file() -> Vec<u8> {
    let dir = temp_dir();
    let store = Store::open(Location::Embedded(dir.path().into())).await.unwrap();
    lead(&store, "a").await.commit(vec![put("a\n", "1\n2"), put("b", "")]).await.unwrap();
    store.backup().await.unwrap().encode()
}

#[tokio::test]
async fn every_cut_and_every_changed_byte_is_noticed() {
    let file = file().await;
    assert_eq!(
        Backup::decode(&file).unwrap().records,
        records(&[put("a\n", "1\n2"), put("b", "")])
    );
    for at in 0..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(Backup::decode(&changed).is_err() && Backup::decode(&file[..at]).is_err(), "{at}");
    }
    assert_eq!(Backup::decode(b"name: shop\n").err(), Some(BadBackup::Foreign));
}

#[tokio::test]
async fn a_newer_file_and_newer_records_are_told_from_damage() {
    let file = String::from_utf8(file().await).unwrap();
    let (body, _) = file.rsplit_once("sha256 ").unwrap();
    for (old, new) in [("usher backup 1", "usher backup 99"), (r#""format":"#, r#""format":9"#)] {
        // Without its own checksum, which the change would fail.
        let body = body.replace(old, new).replace("crc32", "other");
        let sum: String = Sha256::digest(&body).iter().map(|byte| format!("{byte:02x}")).collect();
        let newer = format!("{body}sha256 {sum}\n");
        assert_eq!(Backup::decode(newer.as_bytes()).err(), Some(BadBackup::Newer));
    }
}
