//! `live`.

use usher_testkit::{pids, wait};

use super::{database, members};
use crate::harness::Fleet;

/// A stop that needed its grace period would outlast the test.
const LIVE: &str = "live: {http: /healthz, interval: 100ms, failures: 2}\nstop: {grace: 10m}";

#[test]
fn the_evidence_of_a_hang_is_stored_before_the_instance_is_stopped() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply(&database(&format!(
        "{LIVE}
diagnose: echo \"member $USHER_ORDINAL is in state $(cut -d ' ' -f 3 /proc/$USHER_PID/stat)\"
pre_stop: {{run: touch stopping; until test -e go-on; do sleep 0.05; done}}"
    )));
    let hung = members(&fleet, 1).remove(&0).unwrap();
    pids::freeze(hung.pid);

    wait::until("its stop has begun", || fleet.path("stopping").exists());
    fleet.coordinator(0).kill();
    fleet.start_coordinator(0);
    fleet.wait_for_text(&["describe", "shop/db"], "member 0 is in state T");
    assert!(hung.is_running() && !fleet.endpoints("shop/db").contains(&hung.address));

    fleet.write("go-on", "");
    assert_ne!(members(&fleet, 1)[&0].id, hung.id);
    wait::until("it has ended", || !hung.is_running());
}

#[test]
fn instances_that_all_hang_at_once_under_a_new_agent_are_all_replaced() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(&database(&format!("{LIVE}\nreplicas: 3\non_node_loss: wait")));
    let hung = members(&fleet, 3);
    agent.kill();
    hung.values().for_each(|it| pids::freeze(it.pid));
    fleet.agent("a");

    wait::until("they have ended", || !hung.values().any(|it| it.is_running()));
    wait::until("three others answer", || {
        let endpoints = fleet.endpoints("shop/db").into_iter();
        endpoints.filter(|it| usher_testkit::http::get(*it, "/").is_ok()).count() == 3
    });
    assert!(members(&fleet, 3).keys().eq(hung.keys()));
    let events = fleet.events("shop");
    assert_eq!(events.iter().filter(|it| it["kind"] == "instance_hung").count(), 3);
}
