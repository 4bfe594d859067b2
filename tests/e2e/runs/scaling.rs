//! `usher scale`, and the restart of one instance.

use serde_json::Value;
use usher_testkit::Load;

use super::{conditions, fleet, log, pids, step};
use crate::harness::{Fleet, Instance, shop};

fn instances(fleet: &Fleet, service: &str, field: &str) -> Vec<Value> {
    let step = step(&fleet.json(&["status", "shop"]), service);
    step["instances"].as_array().into_iter().flatten().map(|it| it[field].clone()).collect()
}

#[test]
fn scaling_runs_no_job_keeps_the_version_and_loses_no_request() {
    let (fleet, front) = (fleet(), usher_testkit::address());
    let plan = format!(
        "{}jobs:
  migrate: {{run: 'echo migrate >> log; test ${{{{ version }}}} != bad'}}
routers:
  front: {{service: web, http: {{listen: '{front}'}}}}
",
        shop(1) + "    needs: migrate\n"
    );
    fleet.try_apply(&plan, &["--var=version=2"]).expect_code(0);
    let (first, load) = (pids(&fleet, "shop", "web"), Load::start(front));
    fleet.ok(&["scale", "shop/web", "3"]).expect_text("scaling of web");
    let all = fleet.wait_for_endpoints("shop/web", 3);
    assert!(all.into_iter().all(|it| Instance::at(it).version == "2"));
    fleet.ok(&["scale", "shop/web", "3"]).expect_text("nothing to do");
    fleet.ok(&["scale", "shop/web", "2"]);
    load.stop().assert_no_loss();
    assert!(pids(&fleet, "shop", "web").contains(&first[0]));
    assert_eq!((log(&fleet).len(), fleet.drain_outcomes("shop")), (1, vec!["clean".to_owned()]));

    for (step, count, why) in [
        ("shop/migrate", "2", "only services"),
        ("shop/nothing", "2", "no step"),
        ("shop/web", "10001", "over 10000"),
    ] {
        fleet.run(&["scale", step, count]).expect_code(2).expect_text(why);
    }

    fleet.ok(&["plan", "diff", "plan.yaml", "--reuse-vars"]).expect_text("replicas: 2 -> 1");
    fleet.ok(&["apply", "plan.yaml", "--reuse-vars"]).expect_text("shop/web from 2 to 1");

    fleet.run(&["apply", "plan.yaml", "--var=version=bad"]).expect_code(1);
    fleet.run(&["scale", "shop/web", "2"]).expect_code(2).expect_text("usher rollback shop");
    fleet.ok(&["rollback", "shop"]);
    fleet.ok(&["scale", "shop/web", "2"]);
    assert!(fleet.endpoints("shop/web").into_iter().all(|it| Instance::at(it).version == "2"));
}

#[test]
fn a_count_that_plan_check_would_refuse_is_refused() {
    let fleet = fleet();
    let rollout = "    rollout: {surge: 0, max_unavailable: 1, canary: [{traffic: 10%}]}\n";
    fleet.apply(&(shop(2) + rollout));
    fleet.run(&["scale", "shop/web", "1"]).expect_code(2).expect_text("no old instance is left");
    assert_eq!(fleet.json(&["status", "shop"])["revision"], "1");
}

#[test]
fn a_pinned_service_keeps_its_node_at_0_and_a_failed_scaling_is_scaled_back() {
    let fleet = fleet();
    fleet.apply(
        "name: shop
services:
  db: {run: exec sleep 600, on_node_loss: wait, prepare: test $USHER_ORDINAL = 0}
  busy: {run: exec sleep 600, replicas: 2}
jobs:
  alarm: {when: [failure, rollback], run: echo alarm >> log}",
    );
    fleet.ok(&["scale", "shop/db", "0"]);
    assert!(fleet.json(&["status", "shop"])["conditions"][0]["status"] == true);
    fleet.agent("b");
    fleet.ok(&["scale", "shop/db", "1"]);
    assert_eq!(instances(&fleet, "db", "node"), ["a"]);

    let before = pids(&fleet, "shop", "db");
    fleet.run(&["scale", "shop/db", "2"]).expect_code(1);
    fleet.run(&["scale", "shop/busy", "1"]).expect_code(2).expect_text("scaling of shop/db");
    fleet.ok(&["scale", "shop/db", "1"]);
    fleet.ok(&["scale", "shop/busy", "1"]);
    fleet.ok(&["rollback", "shop"]).expect_text("scaling of busy");
    assert_eq!(instances(&fleet, "busy", "id").len(), 2);
    assert_eq!((pids(&fleet, "shop", "db"), fleet.read("log")), (before, String::new()));
    assert_eq!(conditions(&fleet.json(&["status", "shop"])), [true, false, false]);
}

#[test]
fn one_instance_is_restarted_once_it_permits_and_its_replacement_serves() {
    let fleet = fleet();
    fleet.apply(&(shop(3) + "    stop: {permit: 'echo it is busy; test -e permitted'}\n"));
    let before = instances(&fleet, "web", "id");
    let id = before[1].as_str().unwrap();
    for wrong in ["shop/web/999", "shop/db/1", "first"] {
        fleet
            .run(&["restart", "shop/web", "--instance", wrong])
            .expect_code(2)
            .expect_text("no instance");
    }

    let restart = fleet.spawn(&["restart", "shop/web", "--instance", id]);
    restart.wait_for_log("it is busy");
    assert_eq!(fleet.endpoints("shop/web").len(), 4);
    fleet.write("permitted", "");
    assert!(restart.wait().success(), "{}", restart.log());
    let after = instances(&fleet, "web", "id");
    let kept: Vec<_> = before.iter().map(|id| after.contains(id)).collect();
    assert_eq!((kept, after.len()), (vec![true, false, true], 3));
    fleet.ok(&["runs", "shop"]).expect_text(&format!("restart of {id}"));
}

#[test]
fn one_instance_is_not_restarted_where_that_would_undo_half_an_upgrade() {
    let fleet = fleet();
    let plan = shop(1) + "    rollout: {judge: false}\n    stop: {permit: 'false'}\n";
    fleet.apply(&plan);
    let old = instances(&fleet, "web", "id").remove(0);
    fleet.try_apply(&plan, &["--var=version=2", "--detach"]).expect_code(0);
    fleet.wait_for_endpoints("shop/web", 2);
    fleet.ok(&["cancel", "shop"]);
    let serial = old.as_str().unwrap().rsplit('/').next().unwrap();
    let refusal = fleet.run(&["restart", "shop/web", "--instance", serial]);
    refusal.expect_code(2).expect_text("would also replace");
}
