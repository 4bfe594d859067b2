//! Canary steps, and what an operator says to them.

use usher_testkit::wait;

use super::*;
use crate::balancers::front::Kind;

const MANUAL: &str = "wait: 0s, promote: manual";

#[test]
fn each_steps_share_holds_through_every_router_with_weights() {
    let steps = format!("canary: [{{traffic: 10%, {MANUAL}}}, {{traffic: 60%, {MANUAL}}}]");
    let fleet = installed(2, &steps);
    let kinds = [Kind::Proxy, Kind::Haproxy, Kind::Nginx, Kind::Channel];
    let fronts = kinds.map(|kind| (kind, Front::start(kind, &fleet)));
    let expect = |percent: usize| {
        for (kind, front) in &fronts {
            let call = front.caller();
            let is_new = |_: &u32| Instance::parse(&call("").unwrap()).version == "2";
            let (what, sample) =
                (format!("{kind:?} gives {percent}%"), || (0..100).filter(is_new).count());
            wait::matching(&what, sample, |new| new.abs_diff(percent) <= 2);
        }
    };
    upgrade_until_promotion(&fleet, 2);
    expect(10);
    let listed = fleet.json(&["endpoints", "shop/web"]);
    let weights =
        listed["endpoints"].as_array().unwrap().iter().filter_map(|it| it["weight"].as_u64());
    assert_eq!(Vec::from_iter(weights), [222]);
    fleet.ok(&["status"]).expect_text("10% of the traffic): under way; new failed 0 of");

    fleet.ok(&["promote", "shop"]).expect_text("run 2 waits for you");
    expect(60);
    fleet.ok(&["promote", "shop/web"]).expect_text("run 2 succeeded");
    expect(100);
    assert!(!fleet.ok(&["--json", "endpoints", "shop/web"]).stdout.contains("weight"));
}

#[test]
fn a_check_gates_the_promotion_and_one_that_fails_is_quoted() {
    let check = "check: 'echo p99 at $USHER_CANARY_ADDRS | tee checked; test ! -e slow'";
    let fleet = installed(2, &format!("canary: {{{check}, {MANUAL}}}"));
    let old = serving(&fleet);
    fleet.write("slow", "");
    let failed = upgrade(&fleet, 2, 0).expect_code(1);
    let quote =
        format!("the check of canary step 1 exited with status 1\n  | {}", fleet.read("checked"));
    failed.expect_text(&quote);
    fleet.ok(&["describe", "shop"]).expect_text("| p99 at 127.0.0.1:").expect_text("is withdrawn");
    assert_eq!(serving(&fleet), old);

    fleet.remove("slow");
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=3"]);
    let plainly = format!("run 3 waits for you: `{PROMOTE}`");
    apply.wait_for_log(&plainly);
    fleet.spawn(&["wait", "shop"]).wait_for_log(&plainly);
    assert_eq!(fleet.read("checked"), format!("p99 at {}\n", serving(&fleet)[2].address));
    for args in [&["status"][..], &["status", "shop"]] {
        let status = fleet.ok(args).stdout;
        assert!(status.starts_with(&format!("Waiting for you\n  {PROMOTE}  ")), "{status}");
    }
    let web = &fleet.json(&["status", "shop"])["steps"][0];
    assert_eq!([&web["waits"][0]["command"], &web["trial"]["stage"]], [PROMOTE, "promotion"]);

    assert_eq!(fleet.json(&["promote", "shop", "--detach"])["run"], "3");
    assert!(apply.wait().success());
    assert_eq!(versions(&fleet), "33");
    let events = fleet.events("shop");
    let kinds = ["started", "waiting", "promoted"].map(|it| format!("canary_{it}"));
    for kind in kinds.iter().map(String::as_str).chain(["release_judged", "release_withdrawn"]) {
        assert!(events.iter().any(|event| event["kind"] == kind), "no {kind}");
    }
}

#[test]
fn a_cancel_brings_the_old_release_back_and_a_full_promotion_skips_every_step() {
    let steps = format!("canary: [{{instances: 2, {MANUAL}}}, {{instances: 3, check: 'false'}}]");
    let fleet = installed(3, &steps);
    let front = Front::start(Kind::Proxy, &fleet);
    let load = steady(&front);
    upgrade_until_promotion(&fleet, 2);
    assert_eq!(versions(&fleet), "1122");
    fleet.ok(&["cancel", "shop"]).expect_text("is withdrawn");
    assert_eq!((versions(&fleet), findings(&fleet)), ("111".into(), vec!["cut short".into()]));

    upgrade_until_promotion(&fleet, 3);
    fleet.ok(&["promote", "shop", "--full"]).expect_text("succeeded");
    assert_eq!((versions(&fleet).as_str(), findings(&fleet).len()), ("333", 2));
    load.stop().assert_no_loss();
}

#[test]
fn a_paused_run_stops_no_old_instance_until_it_is_resumed() {
    let fleet = installed(2, "");
    fleet.write("unready-2", "");
    fleet.ok(&["apply", "plan.yaml", "--detach", "--var=version=2"]);
    fleet.wait_for_text(&["status", "shop"], "to be ready");
    fleet.run(&["resume", "shop"]).expect_code(2).expect_text("is not paused");
    fleet.run(&["promote", "shop"]).expect_code(2).expect_text("no canary of shop waits");
    assert_eq!(fleet.json(&["pause", "shop"])["run"], "2");
    fleet.ok(&["pause", "shop"]).expect_text("paused already");

    fleet.remove("unready-2");
    fleet.wait_for_endpoints("shop/web", 3);
    assert!(fleet.ok(&["status"]).stdout.starts_with("Waiting for you\n  usher resume shop  "));
    fleet.spawn(&["wait", "shop"]).wait_for_log("waits for you: `usher resume shop`");
    fleet.run(&["promote", "shop"]).expect_code(2).expect_text("usher resume shop");
    assert_eq!((versions(&fleet).as_str(), fleet.drain_outcomes("shop").len()), ("112", 0));

    fleet.ok(&["resume", "shop"]).expect_text("run 2 succeeded");
    assert_eq!(versions(&fleet), "22");
}

#[test]
fn bad_input_changes_nothing() {
    let fleet = installed(2, "");
    let exec = ["--service=shop/web", "--id=cloud", "--add=true", "--remove=true"];
    fleet.spawn(&[&["router", "run", "exec"][..], &exec].concat());
    fleet.wait_for_text(&["router", "list"], "live");
    let state = || (fleet.events("shop"), fleet.json(&["runs", "shop"]), serving(&fleet));
    let before = state();

    for (rollout, complaint) in [
        ("canary: {traffic: 10%}", "which router cloud cannot give"),
        ("canary: {traffic: 0.01%}", "beyond the 1:1000"),
        ("canary: [2, 1]", "canary step 2 has fewer `instances` than step 1"),
    ] {
        let refused = fleet.try_apply(&plan(2, rollout), &["--var=version=2"]);
        refused.expect_code(2).expect_text(complaint);
    }
    for command in ["promote", "pause", "resume"] {
        fleet.run(&[command, "shop"]).expect_code(2).expect_text("has no run under way");
        fleet.run(&[command, "shed"]).expect_code(2).expect_text("there is no plan shed");
    }
    fleet.run(&["promote", "shop/wbe"]).expect_code(2).expect_text("has no step wbe");
    assert_eq!(state(), before);
}
