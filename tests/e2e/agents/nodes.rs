//! Nodes' names, their loss, and `usher node drain`, `resume` and `forget`.

use usher_testkit::{Load, wait};

use super::{instances, node, node_of, ready_on, rejoin, router, wait_for_backends};
use crate::harness::{Fleet, Instance, Output, shop};

fn with_agents(names: &[&str]) -> Fleet {
    let fleet = Fleet::start();
    names.iter().for_each(|name| drop(fleet.agent(name)));
    fleet
}

fn pinned(replicas: usize) -> String {
    format!("{}    on_node_loss: wait\n", shop(replicas))
}

fn waits_for_budget(fleet: &Fleet, name: &str) -> bool {
    node(fleet, name)["waits"].as_array().unwrap().iter().any(|wait| wait["kind"] == "budget")
}

#[test]
fn a_second_live_agent_with_the_same_name_is_refused_and_disturbs_nothing() {
    let fleet = with_agents(&["a"]);
    fleet.apply(&shop(1));
    let before = instances(&fleet, "web");
    fleet.run(&["agent", "--node=a"]).expect_code(2).expect_text("another live process");
    Output::of(&mut fleet.agent_command("a", &[])).expect_code(2).expect_text("already running");
    assert_eq!((instances(&fleet, "web"), &node(&fleet, "a")["connected"]), (before, &true.into()));
}

#[test]
fn bad_flags_and_an_unusable_data_directory_get_a_reason() {
    let fleet = Fleet::empty();
    for (flags, reason) in [
        (&["--node=a/b"][..], "not a valid node name"),
        (&["--label=role"], "KEY=VALUE"),
        (&["--label=role=db", "--label=role=web"], "two values"),
        (&["--address=0.0.0.0"], "own addresses"),
        (&["--address=127.0.0.1:80"], "no port"),
    ] {
        fleet.run(&[&["agent"], flags].concat()).expect_code(2).expect_text(reason);
    }
    fleet.write("file", "");
    fleet.run(&["agent", "--node=a", "--data-dir=file"]).expect_code(1).expect_text("file/nodes/a");
}

#[test]
fn an_agent_that_meets_an_empty_store_holds_still_and_says_so() {
    let fleet = with_agents(&["a"]);
    fleet.apply(&shop(1));
    let server = Instance::at(fleet.endpoints("shop/web")[0]);
    fleet.coordinator(0).kill();
    let mut empty = fleet.coordinator_command(0);
    let stranger = fleet.spawn_as("stranger", empty.env("USHER_DATA_DIR", fleet.path("empty")));
    fleet.process("agent a").wait_for_log("holding still");
    assert!(node(&fleet, "a").is_null());

    stranger.kill();
    fleet.start_coordinator(0);
    fleet.leader();
    wait::equal("it is back", true, || node(&fleet, "a")["connected"].clone());
    assert_eq!(Instance::at(fleet.endpoints("shop/web")[0]), server);
}

#[test]
fn a_lost_nodes_instances_are_replaced_or_waited_for_as_the_plan_says() {
    let fleet = Fleet::builder().node_ttl("8s").start();
    let lost = fleet.agent("a");
    fleet.apply(&format!("{}  db: {{run: [server], port: auto, on_node_loss: wait}}", shop(1)));
    let [web, db] =
        ["shop/web", "shop/db"].map(|service| Instance::at(fleet.endpoints(service)[0]));
    fleet.agent("b");

    lost.kill();
    wait::equal("web is replaced", ["b"], || ready_on(&fleet, "web"));
    fleet.wait_until_withdrawn("shop/web", web.address);
    assert_eq!(node(&fleet, "a")["state"], "lost");
    assert_eq!(instances(&fleet, "db").iter().map(|it| &it["node"]).collect::<Vec<_>>(), ["a"]);
    assert_eq!(fleet.endpoints("shop/db"), [db.address], "a service's last endpoint stays");

    rejoin(&fleet, "a");
    wait::until("the one that was replaced is stopped", || !web.is_running());
    wait::equal("db is adopted", ["a"], || ready_on(&fleet, "db"));
    assert_eq!(Instance::at(fleet.endpoints("shop/db")[0]), db);
}

#[test]
fn a_drain_loses_no_request_and_lasts_until_resume_even_across_a_restart() {
    let fleet = with_agents(&["a", "b"]);
    fleet.apply(&format!("{}  monitor: {{run: [server], port: auto, replicas: all}}", shop(2)));
    let (_router, front) = router(&fleet);
    wait_for_backends(front, 2);
    let load = Load::start(front);
    let slow = fleet.hold(front, "slow");
    let name = node_of(&fleet, &slow.by.id);
    let other = if name == "a" { "b" } else { "a" };

    let drain = fleet.spawn(&["node", "drain", &name]);
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    assert_eq!(ready_on(&fleet, "web"), [other, other]);
    assert!(slow.by.is_running() && drain.is_running());
    slow.release().unwrap();
    assert!(drain.wait().success());

    assert!(fleet.process(&format!("agent {name}")).terminate().success());
    rejoin(&fleet, &name);
    fleet.ok(&["restart", "shop/web"]);
    assert_eq!(node(&fleet, &name)["state"], "drained");
    assert_eq!([ready_on(&fleet, "web"), ready_on(&fleet, "monitor")].concat(), [other; 3]);

    fleet.ok(&["node", "resume", &name]);
    assert_eq!(ready_on(&fleet, "monitor"), ["a", "b"]);
    load.stop().assert_no_loss();
}

#[test]
fn a_drain_takes_the_nodes_routers_off_record() {
    let fleet = with_agents(&["a"]);
    let front = usher_testkit::address();
    fleet.agent_with("edge", &["--label=role=edge"]);
    fleet.apply(&format!(
        "{}routers:
  front: {{service: web, nodes: {{role: edge}}, replicas: all, http: {{listen: '{front}'}}}}",
        shop(1)
    ));
    fleet.ok(&["node", "drain", "edge", "--allow-outage"]);
    assert_eq!(fleet.json(&["router", "list"])["routers"], serde_json::json!([]));
    fleet.process("agent edge").kill();
    fleet.ok(&["restart", "shop/web"]);
    assert_eq!(fleet.drain_outcomes("shop"), ["unrouted"]);
}

#[test]
fn drains_of_two_nodes_share_a_services_budget() {
    let fleet = with_agents(&["a", "b", "c"]);
    fleet.apply(&pinned(3));
    let drains = ["a", "b"].map(|name| (name, fleet.spawn(&["node", "drain", name])));
    let first = wait::some("one is drained", || drains.iter().position(|(_, it)| !it.is_running()));
    let ((drained, done), (waiting, pending)) = (&drains[first], &drains[1 - first]);
    assert!(done.wait().success());
    wait::until("the other waits", || waits_for_budget(&fleet, waiting));
    assert_eq!(ready_on(&fleet, "web"), [waiting, "c"]);

    fleet.ok(&["node", "resume", drained]);
    assert!(pending.wait().success());
    assert_eq!(ready_on(&fleet, "web"), [drained, "c"]);
}

#[test]
fn a_drained_node_that_is_deleted_holds_the_budget_until_it_is_forgotten() {
    let fleet = with_agents(&["a", "b"]);
    fleet.apply(&pinned(2));
    fleet.agent("c");
    fleet.ok(&["node", "drain", "a"]);
    fleet.run(&["node", "forget", "a"]).expect_code(2);
    fleet.process("agent a").kill();

    // It has the only instance that is left. That flag does not override the budget.
    let drain = fleet.spawn(&["node", "drain", "b", "--allow-outage"]);
    wait::until("the second drain waits", || waits_for_budget(&fleet, "b"));
    fleet.wait_for_text(&["status", "shop"], "node a");
    assert_eq!(ready_on(&fleet, "web"), ["b"]);

    wait::equal("its stream has broken", false, || node(&fleet, "a")["connected"].clone());
    fleet.ok(&["node", "forget", "a"]);
    assert!(drain.wait().success());
    assert_eq!((ready_on(&fleet, "web"), node(&fleet, "a").is_null()), (vec!["c".into()], true));
}

#[test]
fn what_a_failing_probe_or_remove_when_wrote_is_in_the_log_of_the_agent_and_not_in_the_status() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    let plan = "name: shop
services:
  web: {run: exec sleep 3600, ready: {run: echo no database; exit 3, timeout: 1m}}
  old: {run: exec sleep 3600, remove_when: {run: echo no answer; exit 4}}
";
    fleet.try_apply(plan, &["--detach"]).expect_code(0);
    agent.wait_for_log("the probe exited with status 3: no database");
    agent.wait_for_log("remove_when exited with status 4: no answer");
    let status = fleet.wait_for_text(&["status", "shop"], "the probe exited with status 3").text();
    assert!(!status.contains("no database"), "{status}");
}
