//! `singleton: true`.

use usher_testkit::Signal;

use super::*;

const PLAN: &str = "name: shop
services:
  cron:
    run: [sh, holder.sh]
    singleton: true
    replicas: 2
    stop: {signal: USR1}
    ready: {run: 'grep -q \"^$USHER_FENCING_TOKEN \" holders', timeout: 30s}
";

/// A singleton's lease lasts twice as long.
const NODE_TTL: &str = "10s";

/// Installs it on two nodes, and returns the one that runs.
fn install(fleet: &Fleet) -> Holder {
    fleet.agent("a");
    fleet.agent("b");
    fleet.write("holder.sh", HOLDER);
    fleet.apply(PLAN);
    holder(fleet, |_| true)
}

fn successor(fleet: &Fleet, of: &Holder) -> Holder {
    holder(fleet, |next| next.node != of.node && next.token > of.token)
}

#[test]
fn a_crash_keeps_the_token_and_a_restart_raises_it() {
    let fleet = Fleet::start();
    let first = install(&fleet);
    assert_eq!(listed_token(&fleet, "shop/cron"), Some(first.token));
    pids::signal(first.pid, Signal::KILL);
    assert_eq!(holder(&fleet, |next| next.pid != first.pid).token, first.token);

    fleet.ok(&["restart", "shop/cron"]);
    holder(&fleet, |next| next.token > first.token);
    fleet.ok(&["remove", "shop"]);
    assert_eq!(listed(&fleet, "shop/cron"), None);
    assert_no_overlap(&fleet);
}

#[test]
fn a_holder_is_dead_before_its_killed_or_frozen_agent_loses_the_lease() {
    let fleet = Fleet::builder().node_ttl(NODE_TTL).start();
    let first = install(&fleet);
    fleet.process(&format!("agent {}", first.node)).kill();
    let second = successor(&fleet, &first);
    fleet.agent(&first.node);

    pids::freeze(second.pid);
    let frozen = fleet.process(&format!("agent {}", second.node));
    frozen.freeze();
    let third = successor(&fleet, &second);
    frozen.thaw();
    // It ends only once the thawed agent has caught up.
    fleet.ok(&["remove", "shop"]);
    assert!(![first.pid, second.pid, third.pid].into_iter().any(pids::is_running));
    assert_no_overlap(&fleet);
}

#[test]
fn a_leader_that_thaws_after_it_was_replaced_makes_no_second_holder() {
    let builder = Fleet::builder().store(Store::Etcd).coordinators(2);
    let fleet = builder.lease_ttl("5s").node_ttl(NODE_TTL).start();
    let first = install(&fleet);
    let old_leader = fleet.coordinator(fleet.leader());
    old_leader.freeze();
    fleet.process(&format!("agent {}", first.node)).kill();
    successor(&fleet, &first);

    old_leader.thaw();
    fleet.agent(&first.node);
    fleet.ok(&["remove", "shop"]);
    assert_no_overlap(&fleet);
}

#[test]
fn a_singleton_that_does_not_become_ready_gives_the_lease_up() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("holder.sh", HOLDER);
    let plan = "name: shop
services:
  cron: {run: [sh, holder.sh], singleton: true, stop: {signal: USR1}, deadline: 8s, ready: {run: 'false'}}
";
    fleet.try_apply(plan, &[]).expect_code(1);
    let first = holders(&fleet).remove(0);
    wait::until("the lease is given up", || listed_token(&fleet, "shop/cron") != Some(first.token));
    assert!(!pids::is_running(first.pid));
    assert_no_overlap(&fleet);
}
