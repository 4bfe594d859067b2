//! The three incidents in `examples/incidents`.

use serde_json::json;
use usher_testkit::wait;

use super::{conditions, fleet, pids, step};

const DEADLOCK: &str = include_str!("../../../examples/incidents/webhook-deadlock.yaml");
const ORDERED: &str = include_str!("../../../examples/incidents/webhook-ordered.yaml");
const FAILED_HOOK: &str = include_str!("../../../examples/incidents/failed-hook.yaml");
const REMOVAL: &str = include_str!("../../../examples/incidents/intended-removal.yaml");

#[test]
fn a_gate_that_waits_for_a_later_stage_is_refused_and_the_proposed_gate_installs() {
    let fleet = fleet();
    let refusal = fleet.try_apply(DEADLOCK, &[]).expect_code(2);
    refusal.expect_text("activator").expect_text("certificate").expect_text("wait_for: [webhook]");
    fleet.run(&["status", "serving"]).expect_code(2);

    fleet.apply(ORDERED);
    assert!(fleet.path("routing.pem").exists());
    assert_eq!(step(&fleet.json(&["status", "serving"]), "activator")["state"], "ready");
    fleet.ok(&["remove", "serving"]);
    assert!(!fleet.path("routing.pem").exists());
}

#[test]
fn a_failed_hook_is_diagnosed_before_its_account_goes_and_the_evidence_outlives_the_node() {
    let fleet = fleet();
    let report = fleet.try_apply(FAILED_HOOK, &[]).expect_code(1);
    report.expect_text("status 7").expect_text("allowlist is pending");
    assert_eq!(fleet.read("attempts"), "tried\n".repeat(3));
    assert!(!fleet.path("account").exists() && !fleet.path("started").exists());
    assert_eq!(fleet.read("allowlist"), "pending\n");

    assert!(!fleet.ok(&["logs", "shield/waiter"]).text().contains("allowlist"));

    assert!(fleet.process("agent a").terminate().success());
    fleet.ok(&["node", "forget", "a"]);
    let description = fleet.ok(&["describe", "shield/waiter"]);
    description.expect_text("status 7").expect_text("allowlist is pending");
    assert_eq!(conditions(&fleet.json(&["status", "shield"])), [false, false, true]);
}

#[test]
fn a_service_removed_on_purpose_leaves_its_plan_healthy_and_comes_back() {
    let fleet = fleet();
    fleet.apply(REMOVAL);
    let status = || fleet.json(&["status", "auth"]);
    assert_eq!(status()["versions"], json!({"auth/console": "4.20", "auth/oauth": "4.20"}));
    let console = step(&status(), "console");

    fleet.write("external", "");
    let removed = wait::matching("the removal", status, |status| {
        let [available, _, degraded] = conditions(status)[..] else { unreachable!() };
        assert!(available && !degraded, "{status:#}");
        step(status, "oauth")["state"] == "removed"
    });
    assert_eq!(removed["versions"], json!({"auth/console": "4.20"}));
    assert_eq!(step(&removed, "oauth")["conditions"], json!([]));
    assert_eq!(step(&removed, "console"), console);
    assert_eq!(fleet.endpoints("auth/oauth"), []);
    assert_eq!(fleet.drain_outcomes("auth"), ["unrouted"]);

    fleet.remove("external");
    wait::matching("its return", status, |status| {
        assert!(!conditions(status)[2], "{status:#}");
        step(status, "oauth")["state"] == "ready"
    });
    assert_eq!(status()["versions"]["auth/oauth"], "4.20");
}

#[test]
fn a_removal_condition_is_asked_after_the_needs_and_before_any_start_and_repeats_quietly() {
    let fleet = fleet();
    fleet.apply(
        "name: auth
jobs:
  first: {run: echo first >> log}
services:
  oauth:
    needs: first
    run: echo started >> log; exec sleep 600
    remove_when: {run: echo asked >> log, interval: 100ms}
",
    );
    let events = fleet.events("auth");
    let asked = super::log(&fleet).len();
    wait::until("more questions", || super::log(&fleet).len() > asked + 3);
    assert_eq!(fleet.events("auth"), events);
    let mut log = super::log(&fleet);
    log.dedup();
    assert_eq!(log, ["first", "asked"]);
}

#[test]
fn an_unclear_removal_condition_changes_nothing_and_is_reported() {
    let fleet = fleet();
    fleet.write("answer", "1");
    fleet.apply(
        "name: auth
services:
  oauth: {run: exec sleep 600, remove_when: {run: exit $(cat answer), interval: 100ms}}
",
    );
    let before = pids(&fleet, "auth", "oauth");
    fleet.write("answer", "3");
    fleet.wait_for_text(&["status", "auth"], "remove_when gives no clear answer");
    assert_eq!(pids(&fleet, "auth", "oauth"), before);
}

#[test]
fn a_service_that_is_down_by_accident_is_degraded_with_the_reason() {
    let fleet = fleet();
    fleet.apply(
        "name: auth
services:
  oauth: {run: 'until test -e crash; do sleep 0.1; done; exit 9', restart: never}
",
    );
    fleet.write("crash", "");
    let status = || fleet.json(&["status", "auth"]);
    let status =
        wait::matching("Degraded", status, |status| conditions(status) == [false, false, true]);
    let message = status["conditions"][2]["message"].as_str().unwrap();
    assert!(message.contains("auth/oauth") && message.contains("status 9"), "{message}");
}
