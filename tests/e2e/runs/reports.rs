//! What a run and a status say is all that happened, and no more.

use usher_testkit::{Load, wait};

use super::{conditions, fleet, pids};
use crate::harness::shop;

#[test]
fn a_run_with_more_drains_than_it_lists_counts_them_all() {
    let fleet = fleet();
    fleet.apply("name: shop\nservices:\n  web: {run: [sleep, '600'], replicas: 60}");
    fleet.ok(&["remove", "shop"]).expect_text("60 drains in all: 60 clean");
    let run = &fleet.json(&["describe", "shop"])["run"];
    assert_eq!(run["actions"][0]["drainOutcomes"]["clean"], 60);
}

#[test]
fn a_router_whose_service_was_removed_with_its_plan_is_degraded() {
    let (fleet, front) = (fleet(), usher_testkit::address());
    fleet.apply(&shop(1));
    fleet.apply(&format!(
        "name: edge\nrouters:\n  front: {{service: shop/web, http: {{listen: '{front}'}}}}"
    ));
    fleet.ok(&["remove", "shop"]);
    assert!(conditions(&fleet.json(&["status", "edge"]))[2]);
    fleet.ok(&["status", "edge"]).expect_text("shop/web");
}

#[test]
fn a_release_that_crashes_after_its_probe_has_passed_fails_and_the_old_one_is_back() {
    let fleet = fleet();
    // Only the first new instance gets ready, so the rollout lasts for as long as that one crashes.
    let plan = |run: &str| {
        let ready = "{run: 'test -e ready-${USHER_INSTANCE##*/}', timeout: 30s}";
        format!("name: shop\nservices:\n  web: {{run: '{run}', replicas: 2, ready: {ready}}}")
    };
    fleet.apply(&plan("touch ready-${USHER_INSTANCE##*/}; exec sleep 600"));
    let crashing = "mkdir first && touch ready-${USHER_INSTANCE##*/}; sleep 2; exit 3";
    let failed = fleet.try_apply(&plan(crashing), &[]).expect_code(1);
    failed.expect_text("status 3, 3 times soon after it was ready");
    wait::until("two of the old release run", || {
        let status = fleet.json(&["status", "shop"]);
        status["steps"][0]["ready"] == 2 && pids(&fleet, "shop", "web").len() == 2
    });
}

#[test]
fn a_service_is_renamed_under_its_router_with_no_request_lost() {
    let (fleet, front) = (fleet(), usher_testkit::address());
    let plan = |name: &str| {
        format!(
            "name: shop
services:
  {name}: {{run: 'sleep 1; exec server', port: auto, ready: {{http: /healthz, timeout: 30s}}}}
routers:
  front: {{service: {name}, http: {{listen: '{front}'}}}}"
        )
    };
    fleet.apply(&plan("web"));
    let load = Load::start(front);
    fleet.apply(&plan("app"));
    load.stop().assert_no_loss();
}
