//! A probe judges the whole answer, where a client would end up.

mod checks;

use usher_testkit::{Signal, pids, wait};

use crate::harness::{Fleet, Instance};

fn with_app(fleet: Fleet) -> Fleet {
    fleet.write("app.py", include_str!("app.py"));
    fleet
}

fn one_node() -> Fleet {
    let fleet = with_app(Fleet::start());
    fleet.agent("a");
    fleet
}

fn service(name: &str, host: &str, ready: &str) -> String {
    // The server is a child of the main process, as it is under many wrappers.
    let run = format!("python3 app.py {host} & wait");
    format!("  {name}: {{run: '{run}', port: auto, ready: {{timeout: 30s, {ready}}}}}\n")
}

/// Applies these services, and waits until `usher status` has each of these notes.
#[track_caller]
fn expect_notes(fleet: &Fleet, services: &str, notes: &[&str]) {
    fleet.try_apply(&format!("name: shop\nservices:\n{services}"), &["--detach"]).expect_code(0);
    wait::matching(
        "each probe has failed, or the run has ended",
        || fleet.ok(&["status", "shop"]).stdout,
        |status| {
            let run = fleet.json(&["runs", "shop"])["runs"].as_array().unwrap().clone();
            assert!(run.iter().any(|run| run["state"] == "running"), "it passed:\n{status}");
            notes.iter().all(|note| status.contains(note))
        },
    );
}

#[test]
fn a_release_that_only_redirects_to_https_does_not_replace_a_good_one() {
    let fleet = one_node();
    fleet
        .apply(&format!("name: shop\nservices:\n{}", service("web", "127.0.0.1", "http: /to/200")));
    let good = fleet.endpoints("shop/web");
    let broken = service("web", "127.0.0.1", "http: /secure");
    expect_notes(&fleet, &broken, &["a redirect to HTTPS", "`headers`", "`status`"]);
    assert_eq!(fleet.endpoints("shop/web"), good);
}

#[test]
fn a_body_that_is_cut_short_and_a_redirect_to_an_error_are_not_ready() {
    let services =
        service("cut", "127.0.0.1", "http: /cut") + &service("error", "127.0.0.1", "http: /to/500");
    expect_notes(
        &one_node(),
        &services,
        &["was cut short", "was redirected, and then answered 500"],
    );
}

#[test]
fn an_app_that_checks_host_is_probed_with_headers_whose_values_are_never_shown() {
    let fleet = one_node();
    let headers = "http: /to/strict, headers: {Host: shop.test, X-Forwarded-Proto: https}";
    fleet.apply(&format!("name: shop\nservices:\n{}", service("web", "127.0.0.1", headers)));

    let secret = "http: /secure, headers: {Host: hunter2.test, Authorization: hunter2}";
    expect_notes(&fleet, &service("web", "127.0.0.1", secret), &["a redirect to HTTPS"]);
    for command in ["status", "describe", "events"] {
        assert!(!fleet.ok(&["--json", command, "shop"]).stdout.contains("hunter2"));
    }
    assert!(!fleet.process("agent a").log().contains("hunter2"));
}

#[test]
fn a_refused_probe_says_where_the_instance_does_listen() {
    let other = usher_testkit::address();
    let moved = service("moved", "127.0.0.1", "tcp: true")
        .replace("python3", &format!("PORT={} python3", other.port()));
    let services = service("six", "::1", "http: /") + &moved;
    let elsewhere = format!("it listens on {other}, but not on port");
    expect_notes(
        &one_node(),
        &services,
        &["it listens on [::1]:", "must on 127.0.0.1", &elsewhere],
    );
}

#[test]
fn probes_that_only_time_out_leave_the_last_instance_routed_and_the_plan_degraded() {
    let (fleet, front) = (one_node(), usher_testkit::address());
    fleet.apply(&format!(
        "name: shop
services:
  web: {{run: [server], port: auto, replicas: 2, ready: {{http: /healthz, timeout: 1s, interval: 100ms, failures: 1}}}}
routers:
  front: {{service: web, http: {{listen: '{front}'}}}}"
    ));
    let all = fleet.wait_for_endpoints("shop/web", 2);
    let [first, last] = [all[0], all[1]].map(Instance::at);
    // The kernel still takes connections for a stopped process, as it does for one with no free worker.
    pids::signal(first.pid, Signal::STOP);
    fleet.wait_until_withdrawn("shop/web", first.address);
    wait::equal("the other is left", [last.address], || fleet.endpoints("shop/web"));
    pids::signal(last.pid, Signal::STOP);
    fleet.wait_for_text(&["status", "shop"], "0 of 2 ready");
    assert_eq!(fleet.endpoints("shop/web"), [last.address]);
    let status = fleet.json(&["status", "shop"]);
    let web = status["steps"].as_array().unwrap().iter().find(|it| it["name"] == "web").unwrap();
    assert_eq!(web["state"], "degraded");
    assert_eq!([0, 1].map(|index| &web["instances"][index]["state"]), ["unready"; 2]);

    pids::signal(last.pid, Signal::CONT);
    wait::until("it answers", || {
        usher_testkit::http::get(front, "/").is_ok_and(|it| it.status == 200)
    });
    pids::signal(first.pid, Signal::CONT);
    fleet.wait_for_endpoints("shop/web", 2);
}

#[test]
fn a_command_that_times_out_leaves_the_last_instance_routed_and_one_that_fails_does_not() {
    let fleet = one_node();
    fleet.write("probe", "exit 0");
    let ready = "{run: sh probe, timeout: 1s, interval: 100ms, failures: 1}";
    fleet.apply(&format!(
        "name: shop\nservices:\n  web: {{run: [server], port: auto, ready: {ready}}}"
    ));
    let only = fleet.wait_for_endpoints("shop/web", 1);
    fleet.write("probe", "sleep 600");
    fleet.wait_for_text(&["status", "shop"], "0 of 1 ready");
    assert_eq!(fleet.endpoints("shop/web"), only);
    fleet.write("probe", "exit 1");
    fleet.wait_for_endpoints("shop/web", 0);
}

#[test]
fn a_server_that_has_bound_its_port_and_then_fails_to_load_replaces_nothing() {
    let fleet = one_node();
    let gunicorn = usher_testkit::tool_path("gunicorn");
    let plan = |module: &str| {
        let run = format!("[{}, -b, '127.0.0.1:${{PORT}}', {module}]", gunicorn.display());
        format!("name: shop\nservices:\n  web: {{run: {run}, port: auto, restart: never}}")
    };
    fleet.write("good.py", "def application(environ, start): start('200 OK', []); return []");
    fleet.write("bad.py", "import time; time.sleep(2); raise SystemExit(3)");
    fleet.apply(&plan("good"));
    let good = fleet.endpoints("shop/web");
    fleet.try_apply(&plan("bad"), &[]).expect_code(1).expect_text("before it was ready");
    assert_eq!(fleet.endpoints("shop/web"), good);
}
