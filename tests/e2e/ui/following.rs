//! What the page shows while things happen. No test here loads a page twice.

use serde_json::json;
use usher_testkit::{Load, wait};

use super::*;
use crate::harness::{Output, Store, shop};
use crate::routing::{installed, start_router};

fn versioned(replicas: usize) -> String {
    shop(replicas) + "    version: 'v${{ version }}'\n"
}

#[test]
fn a_rollout_is_followed_through_a_frozen_router_to_its_end() {
    let fleet = installed(&(versioned(1) + "jobs: {seed: {run: 'true'}}"));
    let (front, back) = (usher_testkit::address(), usher_testkit::address());
    start_router(&fleet, "front", front);
    let frozen = start_router(&fleet, "back", back);
    let browser = Ui::start(&fleet, &["/plans/shop"]).browse();
    browser.wait_for("#step-web", "version v1, revision 1 1 ready");

    fleet.write("unready-2", "");
    let held = [fleet.hold(front, "one"), fleet.hold(back, "two")];
    let old = held[0].by.id.clone();
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=2"]);
    browser.wait_for("#step-web", "version v2, revision 2 1 starting");
    browser.wait_for("#graph [href='#step-web']", "progressing");
    let card = browser.wait_for("#concerns", "to be ready");
    assert!(card.contains("because run 2 (upgrade) is under way, since "), "{card}");

    fleet.remove("unready-2");
    browser.wait_for("#drains [data-key=back]", "back withdrawn");
    frozen.freeze();
    let [one, two] = held;
    one.release().unwrap();
    browser.wait_for("#drains [data-key=front]", "front confirmed");
    browser.wait_for("#drains [data-key=back]", "it is silent");
    browser.wait_for("#drains", "1 of 2 routers have confirmed");
    browser.wait_for("#concerns", "If its balancer is gone: usher router forget back");
    browser.wait_for("#concerns .card.bad", "Waiting for router back to");

    browser.click("#latest a");
    browser.wait_for("h1", "shop: run 2 has been running");
    browser.wait_for(".waterfall", &format!("waiting for routers to let go of {old}"));
    frozen.thaw();
    two.release().unwrap();
    assert!(apply.wait().success());
    browser.wait_for("h1", "succeeded in");
    browser.wait_for(".waterfall", &format!("drain of {old} was"));
    browser.wait_for("#runs", "1, install of revision 1");
    assert_sound(&browser);
}

#[test]
fn a_canary_that_waits_shows_its_figures_and_its_command_also_under_a_new_leader() {
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).start();
    fleet.agent("a");
    fleet.apply(
        &(versioned(2) + "    rollout: {canary: {traffic: 25%, wait: 0s, promote: manual}}\n"),
    );
    let front = usher_testkit::address();
    start_router(&fleet, "front", front);
    let ui = Ui::start(&fleet, &[]);
    let browser = ui.browse();
    browser.wait_for("#concerns", "Nothing is waiting");

    fleet.ok(&["apply", "plan.yaml", "--detach", "--var=version=2"]);
    browser.wait_for(".card.you", "Waiting for a person to promote canary step 1 of 1, because");
    let since = || browser.eval("$('.card.you time')?.title");
    let began = since();
    assert!(began.is_string());
    browser.click(".card.you a");
    browser.wait_for(".trial", "canary step 1 of 1 (1 new instance, 25% of the traffic)");
    let load = Load::start(front);
    for side in ["new", "old"] {
        browser.wait_for(&format!(".trial [data-key={side}]"), " 0 0.0%");
    }
    load.stop().assert_no_loss();

    let (old, new) = (fleet.leader(), 1 - fleet.leader());
    [old, new].map(|index| fleet.coordinator(index)).iter().for_each(|it| it.freeze());
    let outage = browser.wait_for("#outage", "Lost the leader");
    assert!(
        outage.contains("What you see is from") && browser.text("#pulse") == "not live",
        "{outage}"
    );
    assert!(browser.text(".card.you").contains("promote"));
    fleet.coordinator(new).thaw();
    fleet.coordinator(old).thaw();
    fleet.coordinator(old).terminate();
    browser.wait_for("#leader", &fleet.addresses()[new].to_string());
    wait::equal("the page is live", "", || browser.text("#outage"));
    wait::equal("the wait has its old start", began, since);

    let permissions = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
    browser.devtools("Browser.grantPermissions", permissions);
    browser.click(".card.you .copy");
    let read = || browser.eval("navigator.clipboard.readText()").as_str().unwrap().to_owned();
    let command =
        wait::matching("it is copied", read, |it| it.starts_with("usher promote shop/web"));
    let mut shell = fleet.program("sh");
    shell.args(["-c", &command]).env_remove("USHER_COORDINATOR").env_remove("USHER_INSECURE");
    Output::of(&mut shell).expect_code(0);
    browser.wait_for("#step-web", "version v2, revision 2 2 ready");

    ui.process.terminate();
    browser.wait_for("#outage", "Lost `usher ui`");
    assert_sound(&browser);
}

#[test]
fn a_failed_job_shows_its_evidence_and_markup_stays_text() {
    let fleet = Fleet::start();
    fleet.agent_with("a", &["--label", "zone=north"]);
    let browser = Ui::start(&fleet, &[]).browse();
    fleet.write("markup", &format!("{MARKUP} \u{202e}\n"));
    let plan = format!(
        "name: app
services: {{web: {{run: [sleep, '600'], version: '{MARKUP}'}}}}
jobs: {{migrate: {{needs: web, run: cat markup; exit 7}}}}"
    );
    fleet.try_apply(&plan, &[]).expect_code(1);
    let card =
        browser.wait_for(".card.you", "because run 1 failed: app/migrate: it exited with status 7");
    assert!(card.contains("usher describe app --run 1"), "{card}");

    browser.click(".card.you a[href='/plans/app/runs/1']");
    browser.wait_for("#evidence pre", &format!("| {MARKUP} \\u{{202e}}"));
    browser.wait_for("#runs", &format!("web={MARKUP}"));
    assert_sound(&browser);
    browser.click("#evidence a");
    browser.wait_for("#log", MARKUP);
    assert_sound(&browser);

    // A router's fault is a reason that quotes someone else's words.
    let say = "cat markup >&2; exit 1";
    fleet.spawn(&[
        "router",
        "run",
        "exec",
        "--service",
        "app/web",
        "--id",
        "lb",
        "--list",
        say,
        "--add",
        say,
        "--remove",
        say,
    ]);
    browser.click("a.home");
    browser.wait_for("#concerns", MARKUP);
    browser.press("/");
    wait::equal("the search has the focus", "INPUT", || {
        browser.eval("document.activeElement.tagName")
    });
    browser.press(MARKUP);
    wait::equal("the search comes back", MARKUP, || {
        browser.eval("$('input').getAttribute('value')")
    });
    browser.wait_for("#instances", MARKUP);
    assert_sound(&browser);
}

#[test]
fn the_graph_has_the_order_that_was_inferred_from_manifests() {
    let fleet = Fleet::start();
    fleet.write("space.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}");
    fleet.write(
        "map.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop}}",
    );
    let plan = "name: cluster
resources:
  map: {kubernetes: {manifests: map.yaml}}
  space: {kubernetes: {manifests: space.yaml}}";
    fleet.try_apply(plan, &["--detach"]).expect_code(0);
    let page = Ui::start(&fleet, &[]).content("/plans/cluster");
    assert!(
        page.contains("<title>map needs space</title>") && page.contains("a node to run on"),
        "{page}"
    );
}

#[test]
fn a_crash_loop_keeps_its_card_and_its_start_and_shows_in_the_plan_that_needs_it() {
    let fleet = installed(
        "name: data\nservices: {db: {run: 'until rm crash; do sleep 0.05; done; exit 3'}}",
    );
    fleet.apply("name: app\nservices: {web: {run: [sleep, '600'], needs: [data/db]}}");
    let ui = Ui::start(&fleet, &[]);
    let crash = |count: usize| {
        fleet.write("crash", "");
        let exits =
            || fleet.events("data").iter().filter(|it| it["kind"] == "instance_exited").count();
        wait::equal("it has exited", count, exits);
    };
    let start = |count: usize| {
        let text = format!("they have exited {count} times");
        let page = wait::matching(&text, || ui.content("/plans/data"), |it| it.contains(&text));
        page.split_once(&text).unwrap().1.split('"').nth(1).unwrap().to_owned()
    };
    (1..=3).for_each(crash);
    let first = start(3);
    fleet.wait_for_text(&["status", "data"], "Degraded     yes  Crashing");
    assert_eq!(start(3), first);
    crash(4);
    assert_eq!(start(4), first);

    fleet.process("agent a").terminate();
    let graph = |page: &String| {
        page.split_once(">data/db</text>")
            .is_some_and(|(_, it)| it.split("</g>").next().unwrap().contains("degraded"))
    };
    wait::matching("the other plan's step has its state", || ui.content("/plans/app"), graph);
}
