//! Faults of etcd's own leader, with the default TTLs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use usher_testkit::{Process, wait};

use crate::harness::{Fleet, Store};

fn cluster() -> Fleet {
    Fleet::builder()
        .store(Store::EtcdCluster)
        .coordinators(3)
        .lease_ttl("5s")
        .node_ttl("10s")
        .start()
}

/// Ends with status 0 once the file `done` exists, unless it has lost its lease.
fn hold(fleet: &Fleet, name: &str) -> Arc<Process> {
    let script = "echo held; until test -e done; do sleep 0.5; done";
    let holder = fleet.spawn(&["lease", "run", name, "--", "sh", "-c", script]);
    holder.wait_for_log("held");
    holder
}

/// A host that loses its power closes no connection, so its processes are frozen and not killed.
#[test]
fn holders_outlive_the_host_with_both_ushers_leader_and_etcds() {
    let fleet = cluster();
    let holders = ["a", "b", "c", "d"].map(|name| hold(&fleet, name));
    fleet.agent("a");
    let once = "{run: 'echo started >> starts; exec sleep 600', singleton: true}";
    fleet.apply(&format!("name: cron\nservices:\n  tick: {once}"));
    let (leader, member) = (fleet.leader(), fleet.etcd().leader());
    fleet.coordinator(leader).freeze();
    fleet.etcd().member(member).freeze();
    let died = Instant::now();
    let leads = |index| fleet.coordinator(index).stderr().contains(" leading epoch=");
    wait::until("another leads", || (0..3).any(|index| index != leader && leads(index)));
    println!("another led after {:?}", died.elapsed());

    // By then, a holder that the new leader has not renewed has been killed.
    wait::until("the TTL has passed", || {
        assert!(holders.iter().all(|holder| holder.is_running()));
        died.elapsed() > Duration::from_secs(17)
    });
    fleet.write("done", "");
    fleet.wait_for_text(&["status", "cron"], "1/1");
    assert_eq!(fleet.read("starts"), "started\n", "the singleton was killed");
    assert!(holders.iter().all(|holder| holder.wait().success()));
}

#[test]
#[ignore = "takes a minute, and the default TTL has no room for a machine that stalls"]
fn the_leader_stays_each_time_that_etcds_is_frozen() {
    let lost = (0..8).filter_map(|_| {
        let fleet = cluster();
        let leader = fleet.coordinator(fleet.leader());
        fleet.etcd().member(fleet.etcd().leader()).freeze();
        std::thread::sleep(Duration::from_secs(6));
        let log = leader.stderr();
        log.contains("lost the leader's lease").then_some(log)
    });
    assert_eq!(lost.collect::<Vec<_>>(), [""; 0]);
}
