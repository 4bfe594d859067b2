//! A fleet that the last release installed is upgraded by the manual's steps: `make test-upgrade`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use usher_testkit::{Haproxy, Load, Signal, wait};

use crate::balancers::haproxy;
use crate::harness::{Fleet, Output, Store, usher};

const NODES: [&str; 2] = ["a", "b"];

fn install(fleet: &Fleet, binary: &Path) {
    symlink(binary, fleet.path("bin/next")).unwrap();
    fs::rename(fleet.path("bin/next"), fleet.path("bin/usher")).unwrap();
}

/// The same command, with the binary that is installed.
fn installed(fleet: &Fleet, command: &Command) -> Command {
    let mut copy = fleet.program(fleet.path("bin/usher"));
    copy.args(command.get_args()).env_clear();
    copy.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    copy
}

fn start_coordinator(fleet: &Fleet, index: usize) {
    let mut command = installed(fleet, &fleet.coordinator_command(index));
    fleet.spawn_as(&format!("coordinator {index}"), &mut command).wait_for_log("listening on");
    fleet.leader();
}

/// The id and the pid of each instance of these services.
fn processes(fleet: &Fleet, services: &[&str]) -> Vec<[Value; 2]> {
    let status = fleet.json(&["status", "shop"]);
    let steps = status["steps"].as_array().unwrap().iter();
    let steps = steps.filter(|step| services.iter().any(|name| step["name"] == *name));
    let instances = steps.flat_map(|step| step["instances"].as_array().unwrap());
    instances.map(|it| [it["id"].clone(), it["pid"].clone()]).collect()
}

fn upgrade(store: Store, coordinators: usize) {
    let release = std::env::var_os("USHER_RELEASE").expect("USHER_RELEASE names the old binary");
    let fleet = Fleet::builder().store(store).coordinators(coordinators).prepare();
    let (haproxy, proxy) = (Haproxy::start(), usher_testkit::address());
    install(&fleet, release.as_ref());
    (0..coordinators).for_each(|index| start_coordinator(&fleet, index));
    for node in NODES {
        let mut agent = installed(&fleet, &fleet.agent_command(node, &[]));
        fleet.spawn_as(&format!("agent {node}"), &mut agent).wait_for_log("connected to");
    }
    let more = format!(
        "  db: {{run: [server], port: auto, replicas: all, on_node_loss: wait}}
  cron: {{run: sleep 600, singleton: true, replicas: 2}}
routers:
  proxy: {{service: web, http: {{listen: '{proxy}'}}}}
"
    );
    fleet.write("plan.yaml", &haproxy::plan(3, &haproxy).replace("routers:\n", &more));
    let old = |args: &[&str]| Output::of(&mut installed(&fleet, &fleet.command(args)));
    old(&["apply", "plan.yaml"]).expect_code(0);

    // The request holds the rollout in the middle of a drain.
    let loads = [haproxy.address(), proxy].map(Load::start);
    let held = fleet.hold(proxy, "slow");
    old(&["apply", "plan.yaml", "--var=version=2", "--detach"]).expect_code(0);
    fleet.wait_until_withdrawn("shop/web", held.by.address);
    let before = processes(&fleet, &["db", "cron"]);

    install(&fleet, &usher());
    let leader = fleet.leader();
    for index in (0..coordinators).filter(|index| *index != leader).chain([leader]) {
        assert!(fleet.coordinator(index).terminate().success());
        start_coordinator(&fleet, index);
    }
    for node in NODES {
        let agent = fleet.process(&format!("agent {node}"));
        let connections = || agent.stderr().matches("connected to the coordinator").count();
        wait::until("the old agent has found the new leader", || connections() > 1);
        agent.signal(Signal::HUP);
        let binary = || fs::read_link(format!("/proc/{}/exe", agent.pid())).unwrap();
        wait::equal("it runs the new binary", usher(), binary);
    }
    assert!(held.by.is_running());
    held.release().unwrap();
    fleet.ok(&["wait", "shop"]);
    fleet.ok(&["restart", "shop/web"]);

    loads.into_iter().for_each(|load| load.stop().assert_no_loss());
    assert_eq!(processes(&fleet, &["db", "cron"]), before);
    let exits = fleet.events("shop").into_iter().filter(|it| it["kind"] == "instance_exited");
    assert_eq!(exits.filter(|it| it["step"] != "front").collect::<Vec<_>>(), [Value::Null; 0]);
    let outcomes = fleet.drain_outcomes("shop");
    assert!(outcomes.len() == 6 && outcomes.iter().all(|it| it != "forced"), "{outcomes:?}");
}

#[test]
#[ignore = "needs the last release's binary"]
fn on_the_embedded_store() {
    upgrade(Store::Embedded, 1);
}

#[test]
#[ignore = "needs the last release's binary"]
fn on_etcd() {
    upgrade(Store::Etcd, 2);
}
