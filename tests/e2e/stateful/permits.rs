//! `stop.permit`.

use usher_testkit::{Signal, pids, wait};

use super::{database, members};
use crate::harness::Fleet;

/// It notes whom it was asked about, and permits once the file `permitted` exists.
const PERMIT: &str =
    "permit: 'echo $USHER_PID >> asked; echo the backup is running; test -e permitted'";

#[test]
fn a_rollout_that_is_never_permitted_says_why_and_leaves_the_instance_alone() {
    let fleet = Fleet::start();
    fleet.agent("a");
    let plan = |keys: &str| database(&format!("on_node_loss: wait\n{keys}"));
    fleet.apply(&plan(""));
    let before = members(&fleet, 1);

    fleet.write("plan.yaml", &plan(&format!("deadline: 6s\nstop: {{{PERMIT}}}")));
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=2"]);
    fleet.wait_for_text(&["status", "shop"], "the backup is running").expect_text("stop.permit");
    assert_eq!(apply.wait().code(), Some(1));
    assert!(fleet.read("asked").lines().all(|pid| pid == before[&0].pid.to_string()));
    assert_eq!((members(&fleet, 1), fleet.drain_outcomes("shop")), (before, vec![]));

    fleet.write("permitted", "");
    fleet.try_apply(&plan(&format!("stop: {{{PERMIT}}}")), &["--var=version=2"]).expect_code(0);
    assert_eq!(members(&fleet, 1)[&0].version, "2");
}

#[test]
fn a_permit_is_told_the_peers_of_the_plan_that_is_applied() {
    let (fleet, port) = (Fleet::start(), usher_testkit::port());
    fleet.agent_with("a", &["--address=127.0.0.2"]);
    fleet.agent_with("b", &["--address=127.0.0.3"]);
    let plan = |replicas| {
        let permit = "stop: {permit: 'echo $USHER_ORDINAL of $USHER_PEERS > asked'}";
        database(&format!("on_node_loss: wait\nreplicas: {replicas}\n{permit}"))
            .replace("port: auto", &format!("port: {port}"))
    };
    fleet.apply(&plan(2));
    fleet.apply(&plan(1));
    assert_eq!(fleet.read("asked"), format!("1 of {}\n", members(&fleet, 1)[&0].address));
}

#[test]
fn a_stop_from_outside_waits_for_the_permit() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(&database(&format!("drain: {{deadline: 10m}}\nstop: {{{PERMIT}}}")));
    let member = members(&fleet, 1).remove(&0).unwrap();

    agent.signal(Signal::TERM);
    let twice = format!("{}\n", member.pid).repeat(2);
    wait::until("it has been asked twice", || fleet.read("asked").starts_with(&twice));
    assert_eq!(fleet.endpoints("shop/db"), [member.address]);
    fleet.write("permitted", "");
    assert!(agent.wait().success() && !member.is_running());
    assert!(!fleet.ok(&["events", "shop"]).text().contains("stop.permit"));
}

#[test]
fn a_stop_from_outside_that_is_never_permitted_drains_and_says_so() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(&database(&format!("drain: {{deadline: 6s}}\nstop: {{{PERMIT}}}")));
    assert!(agent.terminate().success());
    let events = fleet.wait_for_text(&["events", "shop"], "stop.permit never permitted");
    events.expect_text("the backup is running");
    assert_eq!(fleet.drain_outcomes("shop"), ["unrouted"]);
}

#[test]
fn a_permit_under_way_dies_with_its_agent() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    let permit = "permit: 'sleep 600 & echo $! > child; wait'";
    fleet.apply(&database(&format!("drain: {{deadline: 10m}}\nstop: {{{permit}}}")));
    agent.signal(Signal::TERM);
    let child: u32 = wait::ok("it runs", || fleet.read("child").trim().parse());
    agent.kill();
    wait::until("it is gone", || !pids::is_running(child));
}
