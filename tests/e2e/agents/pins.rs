//! A pinned service stays with its data, and keeps its quorum, unless an operator says otherwise.

use usher_testkit::wait;

use super::{instances, node, ready_on};
use crate::harness::Fleet;

fn database(keys: &str) -> String {
    format!(
        "name: shop\nservices:\n  db: {{run: [server], port: auto, on_node_loss: wait, {keys}}}\n"
    )
}

fn degraded(fleet: &Fleet) -> bool {
    fleet.json(&["status", "shop"])["conditions"][2]["status"] == true
}

#[test]
fn a_typo_in_its_nodes_label_moves_nothing() {
    let fleet = Fleet::start();
    let agent = fleet.agent_with("a", &["--label=role=db"]);
    fleet.apply(&database("nodes: {role: db}"));
    let before = instances(&fleet, "db");
    fleet.agent_with("b", &["--label=role=db"]);

    agent.kill();
    fleet.agent_with("a", &["--label=role=bd"]);
    wait::equal("the typo is on record", "bd", || node(&fleet, "a")["labels"]["role"].clone());
    assert_eq!((instances(&fleet, "db"), degraded(&fleet)), (before, true));
}

#[test]
fn a_plan_that_would_move_it_is_refused_without_move() {
    let fleet = Fleet::start();
    fleet.agent_with("a", &["--label=zone=a"]);
    fleet.agent_with("b", &["--label=zone=b"]);
    fleet.apply(&database("nodes: {zone: a}"));

    let moved = database("nodes: {zone: b}");
    fleet.try_apply(&moved, &[]).expect_code(2).expect_text("--move db");
    fleet.run(&["plan", "diff", "plan.yaml"]).expect_text("leave a, and its data stays behind");
    assert_eq!(ready_on(&fleet, "db"), ["a"]);

    fleet.try_apply(&moved, &["--move=db"]).expect_code(0);
    assert_eq!(ready_on(&fleet, "db"), ["b"]);
    fleet.run(&["rollback", "shop"]).expect_code(2).expect_text("--move db");
    fleet.ok(&["rollback", "shop", "--move=db"]);
    assert_eq!(ready_on(&fleet, "db"), ["a"]);
}

#[test]
fn a_drained_member_of_a_service_on_every_node_still_counts_against_the_budget() {
    let fleet = Fleet::start();
    for name in ["a", "b", "c"] {
        fleet.agent(name);
    }
    fleet.apply(&database("replicas: all"));
    fleet.ok(&["node", "drain", "a"]);
    fleet.run(&["node", "drain", "b", "--deadline=2s"]).expect_code(1).expect_text("budget");
    assert_eq!((ready_on(&fleet, "db"), degraded(&fleet)), (vec!["b".into(), "c".into()], true));
}

#[test]
fn the_node_of_its_only_instance_is_drained_only_with_allow_outage() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply(&database("replicas: 1"));
    let refusal = fleet.run(&["node", "drain", "a"]).expect_code(2);
    refusal.expect_text("the only instance of shop/db").expect_text("--allow-outage");
    assert_eq!(
        (ready_on(&fleet, "db"), &node(&fleet, "a")["state"]),
        (vec!["a".into()], &"up".into())
    );

    fleet.ok(&["node", "drain", "a", "--allow-outage"]);
    assert!(ready_on(&fleet, "db").is_empty());
}
