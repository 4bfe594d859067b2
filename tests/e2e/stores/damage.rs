//! A store in which a bit has flipped.

use std::fs;

use usher_store::FILE_NAME;

use crate::harness::{Fleet, Store};

const PLAN: &str = "name: shop\nservices:\n  web: {run: sleep 600, env: {MARK: mark-3}}";

/// Turns each `mark-3` into `mark-1`, and says whether there was one.
fn flip(bytes: &mut [u8]) -> bool {
    let marks: Vec<_> = (0..bytes.len()).filter(|&at| bytes[..=at].ends_with(b"mark-3")).collect();
    marks.iter().for_each(|&at| bytes[at] ^= 2);
    !marks.is_empty()
}

fn refuses(fleet: &Fleet, place: &str) {
    let coordinator = fleet.start_coordinator(0);
    assert_eq!(coordinator.wait().code(), Some(1));
    for text in ["the store is damaged", place, "restore a backup"] {
        assert!(coordinator.stderr().contains(text), "{text}");
    }
    assert!(!coordinator.stderr().contains("panicked"));
}

#[test]
fn a_coordinator_refuses_a_damaged_file_and_leaves_it_as_it_is() {
    let fleet = Fleet::start();
    fleet.try_apply(PLAN, &["--detach"]).expect_code(0);
    assert!(fleet.coordinator(0).terminate().success());
    let file = fleet.path("coordinator-0").join(FILE_NAME);
    let mut bytes = fs::read(&file).unwrap();
    assert!(flip(&mut bytes));
    fs::write(&file, &bytes).unwrap();
    refuses(&fleet, FILE_NAME);
    assert!(fs::read(&file).unwrap() == bytes);
}

#[tokio::test]
async fn a_coordinator_refuses_a_damaged_value_in_etcd() {
    let fleet = Fleet::on(Store::Etcd);
    fleet.try_apply(PLAN, &["--detach"]).expect_code(0);
    assert!(fleet.coordinator(0).terminate().success());
    let mut etcd = etcd_client::Client::connect(fleet.etcd().urls(), None).await.unwrap();
    let all = Some(etcd_client::GetOptions::new().with_prefix());
    for entry in etcd.get("/usher/", all).await.unwrap().take_kvs() {
        let (key, mut value) = entry.into_key_value();
        if flip(&mut value) {
            etcd.put(key, value, None).await.unwrap();
        }
    }
    refuses(&fleet, "data/log/");
}
