//! An agent that is short of descriptors.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use usher_testkit::{Process, Signal, wait};

use crate::harness::Fleet;

/// `None` puts it back.
fn limit_files(agent: &Process, soft: Option<u64>) {
    let (pid, own) = (Pid::from_raw(agent.pid().cast_signed()), getrlimit(Resource::Nofile));
    prlimit(pid, Resource::Nofile, Rlimit { current: soft.or(own.current), ..own }).unwrap();
}

#[test]
fn a_low_soft_limit_on_files_binds_the_commands_and_not_the_agent_even_after_a_reload() {
    let fleet = Fleet::start();
    let script = "ulimit -Sn 48; exec usher agent --node=a --address=127.0.0.1";
    let agent = fleet.spawn_as("agent a", fleet.program("sh").args(["-c", script]));
    agent.wait_for_log("connected to the coordinator");
    fleet.apply(
        "name: shop
services:
  web:
    run: ulimit -Sn >> limits; exec sleep 600
    replicas: 25
    port: auto
    ready: {run: 'test $(ulimit -Sn) = 48', interval: 1m, timeout: 30s}",
    );
    wait::equal("all have their limit", "48\n".repeat(25), || fleet.read("limits"));

    agent.signal(Signal::HUP);
    wait::until("it is back", || agent.log().matches("connected to the coordinator").count() > 1);
    fleet.apply("name: later\njobs:\n  limit: {run: ulimit -Sn}");
    assert_eq!(fleet.ok(&["logs", "later/limit"]).stdout, "48\n");
}

#[test]
fn a_probe_that_the_agent_cannot_make_withdraws_nothing() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    let service = |(name, check)| {
        let ready = format!("{{{check}, interval: 50ms, timeout: 30s, failures: 1}}");
        format!("  {name}: {{run: [server], port: auto, ready: {ready}}}\n")
    };
    let checks = [("a", "http: /healthz"), ("b", "grpc: ''"), ("c", "run: test ! -e unready")];
    fleet.apply(&format!("name: shop\nservices:\n{}", checks.map(service).concat()));
    let withdrawals =
        || fleet.events("shop").iter().filter(|it| it["kind"] == "instance_unready").count();

    limit_files(&agent, Some(3));
    // The second warning comes seconds after the first, when every probe has had many turns.
    wait::until("it has tried for a while", || {
        withdrawals() > 0 || agent.log().matches("cannot probe it").count() > 1
    });
    assert_eq!(withdrawals(), 0);

    limit_files(&agent, None);
    fleet.write("unready", "");
    wait::equal("the probes count again", 3, withdrawals);
}

#[test]
fn an_instance_that_the_agent_cannot_start_just_now_fails_no_run() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    agent.wait_for_log("connected to the coordinator");
    limit_files(&agent, Some(3));
    fleet.write(
        "plan.yaml",
        "name: shop
services:
  web: {run: [server], port: auto}
  worker: {run: [sleep, '600'], restart: never}",
    );
    let apply = fleet.spawn(&["apply", "plan.yaml"]);
    apply.wait_until("it has tried three times", || {
        agent.log().matches("no port could be reserved").count() >= 3
    });
    fleet.ok(&["status", "shop"]).expect_text("Too many open files");
    limit_files(&agent, None);
    assert!(apply.wait().success());
}
