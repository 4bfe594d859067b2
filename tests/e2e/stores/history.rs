//! An etcd as it is installed, which compacts nothing.

use etcd_client::{Client, GetOptions, WatchOptions};
use usher_testkit::{address, http, wait};

use crate::harness::{Fleet, Store};

/// Leaves 20 MiB of old values under `key`. Returns a client, and the revision of the first.
async fn grow(fleet: &Fleet, key: &str) -> (Client, Option<GetOptions>) {
    let mut etcd = Client::connect(fleet.etcd().urls(), None).await.unwrap();
    let first = fleet.etcd().revision() as i64 + 1;
    for _ in 0..20 {
        etcd.put(key, vec![b'x'; 1 << 20], None).await.unwrap();
    }
    etcd.put(key, "", None).await.unwrap();
    (etcd, Some(GetOptions::new().with_revision(first)))
}

#[tokio::test]
async fn an_etcd_with_only_the_fleets_keys_is_compacted() {
    let fleet = Fleet::builder().store(Store::Etcd).prepare();
    let (mut etcd, first) = grow(&fleet, "/usher/turn").await;
    fleet.start_coordinator(0);
    wait::until_async("the history is gone", async || {
        let read = etcd.get("/usher/leader", first.clone()).await;
        read.is_err_and(|error| error.to_string().contains("compacted"))
    })
    .await;
    assert!(!fleet.ok(&["status"]).text().contains("compact"));
}

#[tokio::test]
async fn a_shared_etcd_keeps_its_history_and_is_warned_of_until_it_is_compacted() {
    let (fleet, metrics) = (Fleet::builder().store(Store::Etcd).prepare(), address());
    let (mut etcd, first) = grow(&fleet, "/usher/another-fleet/turn").await;
    let flag = format!("--metrics-listen={metrics}");
    let coordinator = fleet.spawn_as("coordinator 0", fleet.coordinator_command(0).arg(flag));
    coordinator.wait_for_log("--auto-compaction-retention");
    fleet.ok(&["status"]).expect_text("etcd is not being compacted");
    assert!(http::get(metrics, "/metrics").unwrap().body.contains("usher_etcd_uncompacted 1"));
    etcd.get("/usher/leader", first).await.unwrap();

    fleet.etcd().ctl(&["compact", &fleet.etcd().revision().to_string()]);
    wait::until("the warning ends", || !fleet.ok(&["status"]).text().contains("compact"));
}

#[tokio::test]
async fn a_crash_loop_writes_next_to_nothing() {
    let fleet = Fleet::on(Store::Etcd);
    fleet.agent("a");
    let script = "until test -e broken; do sleep 0.1; done
        echo >> crashes; head -c 12000 /dev/urandom | base64; exit 1";
    fleet.write("web.sh", script);
    fleet.apply("name: shop\nservices:\n  web: {run: [sh, web.sh]}");
    let first = fleet.etcd().revision() as i64 + 1;
    fleet.write("broken", "");
    wait::until("it has crashed five times", || fleet.read("crashes").len() >= 5);
    let last = fleet.etcd().revision() as i64;

    let mut etcd = Client::connect(fleet.etcd().urls(), None).await.unwrap();
    let since = WatchOptions::new().with_prefix().with_start_revision(first);
    let mut watch = etcd.watch("/usher/", Some(since)).await.unwrap();
    let (mut bytes, mut seen) = (0, 0);
    while seen < last {
        let news = wait::within("etcd tells its history", watch.message()).await.unwrap().unwrap();
        for entry in news.events().iter().filter_map(|event| event.kv()) {
            (bytes, seen) = (bytes + entry.value().len(), entry.mod_revision());
        }
    }
    println!("five crashes wrote {bytes} bytes");
    assert!(bytes < 5 * 8_000, "five crashes wrote {bytes} bytes");
}
