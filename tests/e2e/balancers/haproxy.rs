//! The `haproxy` router through HAProxy's troubles and its own.

use std::sync::Arc;

use usher_testkit::{Haproxy, HaproxyOptions, Load, Process, wait};

use super::{SERVICE, run_haproxy_router, run_router};
use crate::harness::{Fleet, Held, Instance, shop};
use crate::routing::{installed, on_record, wait_until_held};

/// The shop, with a router that has every key.
pub fn plan(replicas: usize, haproxy: &Haproxy) -> String {
    format!(
        "{}routers:
  front:
    service: web
    haproxy:
      socket: {}
      backend: web
      master_socket: {}
      server_file: {}
      server_options: maxconn 100
",
        shop(replicas),
        haproxy.socket().display(),
        haproxy.master_socket().display(),
        haproxy.server_file().display(),
    )
}

/// The shop, behind a router outside its plan that has added every instance.
fn routed(replicas: usize) -> (Fleet, Haproxy, Arc<Process>) {
    let (fleet, haproxy) = (installed(&shop(replicas)), Haproxy::start());
    let router = run_haproxy_router(&fleet, &haproxy);
    wait::equal("HAProxy has the servers", fleet.endpoints(SERVICE), || haproxy.serving());
    (fleet, haproxy, router)
}

/// A restart whose drain a slow request holds up.
pub fn stalled_restart<'a>(fleet: &'a Fleet, haproxy: &Haproxy) -> (Held<'a>, Arc<Process>) {
    let slow = fleet.hold(haproxy.address(), "slow");
    let restart = fleet.spawn(&["restart", SERVICE]);
    wait::until("HAProxy has withdrawn it", || !haproxy.serving().contains(&slow.by.address));
    (slow, restart)
}

/// Checks that the drain still waits, lets it end, and checks that it lost nothing.
pub fn finish_cleanly(fleet: &Fleet, slow: Held<'_>, restart: &Process, load: Load) {
    wait_until_held(fleet, &slow.by);
    assert_eq!(slow.release(), Ok(()));
    assert!(restart.wait().success());
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_reload_in_the_middle_of_a_drain_lets_the_slow_request_finish() {
    let haproxy = Haproxy::start();
    let fleet = installed(&plan(1, &haproxy));
    let (slow, restart) = stalled_restart(&fleet, &haproxy);

    haproxy.reload();

    // The new worker has never heard of the request. Each of the router's questions counts here.
    let connections = || {
        let info = haproxy.command("show info");
        info.lines().find_map(|line| line.strip_prefix("CumConns: ")?.parse::<u32>().ok()).unwrap()
    };
    let (start, mut own) = (connections(), 0);
    wait::until("the router has asked the new worker several times", || {
        own += 1;
        connections() - start >= own + 8
    });
    let load = Load::start(haproxy.address());
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn removing_the_plan_empties_the_backend_and_the_server_file() {
    let haproxy = Haproxy::start();
    let fleet = installed(&plan(2, &haproxy));
    assert_eq!(haproxy.serving(), fleet.endpoints(SERVICE));
    fleet.ok(&["remove", "shop"]);
    assert_eq!(haproxy.serving(), []);
    assert!(!std::fs::read_to_string(haproxy.server_file()).unwrap().contains("usher-"));
}

#[test]
fn a_node_drain_empties_the_only_haproxy_of_a_service_only_when_told_to() {
    let (fleet, haproxy, spare) = (Fleet::start(), Haproxy::start(), Haproxy::start());
    fleet.agent("a");
    fleet.apply(&shop(1));
    fleet.agent_with("edge", &["--label", "role=edge"]);
    fleet.apply(&(plan(1, &haproxy) + "    nodes: {role: edge}\n"));
    let endpoints = fleet.endpoints(SERVICE);

    let refusal = fleet.run(&["node", "drain", "edge"]).expect_code(2);
    refusal.expect_text("shop/front (the last router of shop/web").expect_text("--allow-outage");
    assert_eq!(haproxy.serving(), endpoints);
    fleet.ok(&["node", "drain", "edge", "--allow-outage"]);
    assert_eq!(haproxy.serving(), []);

    run_haproxy_router(&fleet, &spare);
    wait::equal("the spare has the server", endpoints.clone(), || spare.serving());
    fleet.ok(&["node", "resume", "edge"]);
    wait::equal("HAProxy has the server again", endpoints.clone(), || haproxy.serving());
    // On a busy machine the spare's router may count as silent for a moment.
    wait::until("a drain is accepted", || fleet.run(&["node", "drain", "edge"]).succeeded());
}

#[test]
fn drift_is_repaired_while_the_coordinator_is_down() {
    let (fleet, mut haproxy) = (installed(&shop(2)), Haproxy::start());
    let (socket, endpoints) =
        (format!("--socket={}", haproxy.socket().display()), fleet.endpoints(SERVICE));
    run_router(&fleet, "haproxy", &[&socket, "--backend=web", "--server-file=none"]);
    wait::equal("HAProxy has the servers", endpoints.clone(), || haproxy.serving());
    fleet.coordinator(0).kill();

    haproxy.reload();
    wait::equal("they are back after a reload", endpoints.clone(), || haproxy.serving());
    haproxy.restart();
    wait::equal("they are back after a restart", endpoints, || haproxy.serving());
}

#[test]
fn a_router_that_is_killed_in_a_drain_leaves_its_routes_and_takes_the_drain_up_again() {
    let (fleet, haproxy, router) = routed(1);
    let load = Load::start(haproxy.address());
    let (slow, restart) = stalled_restart(&fleet, &haproxy);

    router.kill();
    wait::until("the leader has noticed", || on_record(&fleet)[0].1 != "live");
    load.wait_for_more();
    run_haproxy_router(&fleet, &haproxy).wait_for_log("routing shop/web");
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn a_missing_socket_is_in_status_and_confirms_nothing() {
    let (fleet, haproxy, _) = routed(1);
    let old = Instance::at(haproxy.address());
    let aside = haproxy.socket().with_extension("aside");
    std::fs::rename(haproxy.socket(), &aside).unwrap();
    fleet.wait_for_text(&["status", "shop"], "cannot use HAProxy's socket");

    let restart = fleet.spawn(&["restart", SERVICE]);
    fleet.wait_for_text(&["status", "shop"], "router haproxy to withdraw");
    assert_eq!(Instance::at(haproxy.address()), old);

    std::fs::rename(aside, haproxy.socket()).unwrap();
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_set_up_that_cannot_work_is_explained_with_no_instance_running() {
    let fleet = Fleet::start();
    let haproxy =
        Haproxy::start_with(&HaproxyOptions { level: "user", ..HaproxyOptions::default() });
    run_haproxy_router(&fleet, &haproxy).wait_for_log("level admin");
    fleet.wait_for_text(&["router", "list"], "level admin");
}

#[test]
fn a_router_that_would_let_a_reload_empty_the_backend_is_refused_unless_that_is_accepted() {
    let fleet = Fleet::start();
    let plan = shop(1) + "routers:\n  front: {service: web, haproxy: {socket: s, backend: web}}\n";
    fleet.write("plan.yaml", &plan);
    fleet.run(&["plan", "check", "plan.yaml"]).expect_code(2).expect_text("server_file: none");
    fleet.write("plan.yaml", &plan.replace("socket: s", "socket: s, server_file: none"));
    fleet.ok(&["plan", "check", "plan.yaml"]);

    let flags = ["router", "run", "haproxy", "--service", SERVICE, "--socket=s", "--backend=web"];
    fleet.run(&flags).expect_code(2).expect_text("--server-file none");
}

#[test]
fn a_backend_name_that_holds_a_command_is_bad_input() {
    let flags = [
        "--service",
        SERVICE,
        "--socket=admin.sock",
        "--server-file=none",
        "--backend=web; show info",
    ];
    Fleet::start()
        .run(&[&["router", "run", "haproxy"], &flags[..]].concat())
        .expect_code(2)
        .expect_text("backend");
}

#[test]
fn a_router_leaves_a_drained_node_before_the_haproxy_that_it_needs() {
    let (fleet, port) = (Fleet::start(), usher_testkit::address().port());
    fleet.agent_with("a", &["--label=role=app"]);
    fleet.agent_with("edge", &["--label=role=edge"]);
    let (home, program) = (fleet.dir().display(), usher_testkit::tool("haproxy"));
    let config = format!(
        "global
  nbthread 1
  maxconn 200
  stats socket {home}/admin.sock level admin
defaults
  mode http
  timeout connect 60s
  timeout client 120s
  timeout server 120s
frontend front
  bind 127.0.0.1:{port}
  default_backend web
"
    );
    fleet.write("haproxy.cfg", &config);
    fleet.write("web.cfg", "backend web\n  balance roundrobin\n");
    fleet.apply(&format!(
        "{}    nodes: {{role: app}}
  haproxy:
    run: [{}, -W, -db, -f, haproxy.cfg, -f, web.cfg, -S, {home}/master.sock]
    port: {port}
    replicas: all
    nodes: {{role: edge}}
routers:
  front:
    service: web
    needs: haproxy
    replicas: all
    nodes: {{role: edge}}
    haproxy:
      socket: {home}/admin.sock
      master_socket: {home}/master.sock
      server_file: {home}/web.cfg
      backend: web",
        shop(1),
        program.get_program().display(),
    ));
    // With another HAProxy, the drain is no outage.
    let other = Haproxy::start();
    run_haproxy_router(&fleet, &other);
    wait::until("both are live", || {
        on_record(&fleet).iter().filter(|(_, state)| state == "live").count() == 2
    });
    let mut staying = on_record(&fleet);
    staying.retain(|(id, _)| id != "shop/front@edge");

    let slow = fleet.hold(([127, 0, 0, 1], port).into(), "slow");
    let drain = fleet.spawn(&["node", "drain", "edge", "--deadline=40s"]);
    let refused = || usher_testkit::http::get(([127, 0, 0, 1], port).into(), "/");
    wait::until("HAProxy has no server", || refused().is_ok_and(|it| it.status == 503));
    slow.release().expect("the slow request was lost");
    assert!(drain.wait().success(), "{}", drain.log());
    assert_eq!((staying.len(), on_record(&fleet)), (1, staying));
}
