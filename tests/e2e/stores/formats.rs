//! Data that an earlier usher stored stays readable.
//!
//! `samples/` has a backup, an embedded store's file and etcd's keys for each format. They are never changed.
//! After raising `usher_store::FORMAT`, add the new format's with `deploy/scripts/sample-store`.

use std::path::PathBuf;

use usher_store::{FILE_NAME, FORMAT};
use usher_testkit::{http, wait};

use crate::harness::{Fleet, Output, Store};

fn sample(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/stores/samples").join(name)
}

/// The sample's fleet has no agent here, so its records are read and nothing in them is run.
fn lead_and_read(fleet: &Fleet, format: u32) {
    fleet.start_coordinator(0);
    fleet.leader();
    fleet.ok(&["status", "shop"]).expect_text("web");
    fleet.ok(&["runs", "shop"]).expect_text("install").expect_text("failed");
    fleet.ok(&["node", "list"]).expect_text("alpha").expect_text("drained");
    fleet.ok(&["router", "list"]).expect_text("shop/front@alpha");
    fleet.ok(&["lease", "list"]).expect_text("shop/cron").expect_text("nightly");
    assert!(fleet.drain_outcomes("shop").contains(&"clean".to_owned()));
    if format == 1 {
        return;
    }
    fleet.ok(&["get", "edge"]).expect_text("api.conf");
    fleet.ok(&["router", "list"]).expect_text("edge/stream@alpha").expect_text("edge/mesh@alpha");
    // Only the blob knows the object.
    fleet.write("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}");
    let app = "{kubernetes: {manifests: [app.yaml], kubeconfig: none}}";
    fleet.write("cluster.yaml", &format!("{{name: cluster, resources: {{app: {app}}}}}"));
    fleet.run(&["plan", "diff", "cluster.yaml"]).expect_text("settings");
}

#[test]
fn the_backup_of_each_format_is_restored_and_led() {
    for format in 1..=FORMAT {
        let fleet = Fleet::builder().store(Store::Etcd).prepare();
        let mut restore = fleet.command(&["restore", "--etcd", &fleet.etcd().urls()[0]]);
        Output::of(restore.arg(sample(&format!("format-{format}.backup")))).expect_code(0);
        lead_and_read(&fleet, format);
    }
}

#[test]
fn the_embedded_store_of_each_format_is_opened_and_led() {
    for format in 1..=FORMAT {
        let fleet = Fleet::builder().prepare();
        let unpack = format!("mkdir coordinator-0 && gzip -dc \"$0\" > coordinator-0/{FILE_NAME}");
        let mut shell = fleet.program("sh");
        shell.args(["-c", &unpack]).arg(sample(&format!("format-{format}.redb.gz")));
        Output::of(&mut shell).expect_code(0);
        lead_and_read(&fleet, format);
        // By now its records have checksums.
        fleet.coordinator(0).kill();
        lead_and_read(&fleet, format);
    }
}

#[test]
fn the_etcd_keys_of_each_format_are_read_and_led() {
    for format in 1..=FORMAT {
        let fleet = Fleet::builder().store(Store::Etcd).prepare();
        let puts = std::fs::read_to_string(sample(&format!("format-{format}.etcd.jsonl"))).unwrap();
        let mut etcd = http::Connection::open(fleet.etcd().address(0)).unwrap();
        for put in puts.lines() {
            assert_eq!(etcd.request("POST", "/v3/kv/put", put).unwrap().status, 200);
        }
        lead_and_read(&fleet, format);

        let keys = || fleet.etcd().ctl(&["get", "--prefix", "--keys-only", "/usher/data/"]);
        wait::matching("every entry has a checksum", keys, |keys| {
            keys.split_whitespace().all(|key| key.contains('.') || key.ends_with("/meta"))
        });
        assert!(fleet.coordinator(0).terminate().success());
        lead_and_read(&fleet, format);
    }
}

#[test]
fn a_plan_of_format_1_keeps_its_meaning_until_it_is_applied_again() {
    let fleet = Fleet::builder().store(Store::Etcd).prepare();
    let mut restore = fleet.command(&["restore", "--etcd", &fleet.etcd().urls()[0]]);
    Output::of(restore.arg(sample("format-1.backup"))).expect_code(0);
    lead_and_read(&fleet, 1);

    let changes = |ready: &str, stop: &str| {
        let web = format!("web: {{run: [server], port: auto, ready: {{http: /healthz{ready}}}}}");
        let cron = format!("cron: {{run: sleep 600{stop}}}");
        fleet.write("shop.yaml", &format!("name: shop\nservices:\n  {web}\n  {cron}\n"));
        let diff = fleet.run(&["plan", "diff", "shop.yaml"]).expect_text("web").stdout;
        ["ready.status", "stop.group"].map(|key| diff.contains(key))
    };
    assert_eq!(changes("", ""), [true, true]);
    assert_eq!(changes(", status: 200-399", ", stop: {group: true}"), [false, false]);

    fleet.run(&["get", "shop"]).expect_code(2).expect_text("usher 0.1");
    fleet.run(&["apply", "shop.yaml", "--reuse-vars"]).expect_code(2).expect_text("usher 0.1");
}
