//! A canary while the fleet changes under it.

use usher_testkit::wait;

use super::*;
use crate::balancers::front::Kind;
use crate::harness::Store;

/// The node of the new instance that is ready.
fn canary_node(fleet: &Fleet) -> Option<String> {
    let status = fleet.json(&["status", "shop"]);
    let mut instances = status["steps"][0]["instances"].as_array()?.iter();
    let canary = instances.find(|it| it["version"] == "2" && it["state"] == "ready")?;
    canary["node"].as_str().map(str::to_owned)
}

#[test]
fn a_canary_keeps_its_share_through_a_new_leader_a_node_drain_and_a_lost_node() {
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).node_ttl("8s").start();
    ["a", "b", "c", "d"].iter().for_each(|node| drop(fleet.agent(node)));
    let steps = "canary: {traffic: 20%, wait: 0s, promote: manual}";
    fleet.apply(&(plan(2, steps) + "    version: ${{ version }}\n"));
    let front = Front::start(Kind::Proxy, &fleet);
    let (load, call) = (front.load(), front.caller());
    let holds = || {
        wait::equal("one new instance serves beside two old ones", "112", || versions(&fleet));
        let is_new = |_: &u32| Instance::parse(&call("").unwrap()).version == "2";
        let sample = || (0..200).filter(is_new).count();
        wait::matching("it has a fifth of the requests", sample, |new| new.abs_diff(40) <= 6);
        fleet.wait_for_text(&["status"], PROMOTE);
    };
    upgrade_until_promotion(&fleet, 2);

    let (leader, before) = (fleet.leader(), serving(&fleet));
    assert!(fleet.coordinator(leader).terminate().success());
    wait::equal("the standby leads", 1 - leader, || fleet.leader());
    holds();
    assert_eq!(serving(&fleet), before);

    let drained = wait::some("the canary is ready", || canary_node(&fleet));
    fleet.ok(&["node", "drain", &drained]);
    holds();

    let lost =
        wait::some("the canary has moved", || canary_node(&fleet).filter(|it| *it != drained));
    let stranded = serving(&fleet).pop().unwrap();
    fleet.process(&format!("agent {lost}")).kill();
    fleet.wait_until_withdrawn("shop/web", stranded.address);
    holds();

    fleet.ok(&["promote", "shop"]).expect_text("succeeded");
    assert_eq!(versions(&fleet), "22");
    load.stop().assert_no_loss();
}
