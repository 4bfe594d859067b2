//! Stopping and restarting units that run `usher exec`.

use std::net::SocketAddr;

use usher_testkit::{Load, Report, wait};

use super::host::Host;

/// Goes on listening for as long as the file `linger` exists, as a server that ends gracefully.
const GRACEFUL: &str = "(trap '' TERM; exec server) &
trap 'echo >> signals' TERM
until [ -e signals ] && [ ! -e linger ]; do sleep 0.05; done";

fn host_with(settings: &str, flags: &str, command: &str) -> (Host, SocketAddr) {
    let host = Host::boot();
    let front = host.start_router("front");
    host.fleet.write("graceful", GRACEFUL);
    host.wrap_unit("web", settings, usher_testkit::address(), flags, command);
    (host, front)
}

/// Restarts three units at once under load. Their successors are not ready until `meanwhile` returns.
fn restart_three(flags: &str, meanwhile: impl FnOnce(&Host, &Load)) -> (Host, Report) {
    let host = Host::boot();
    let front = host.start_router("front");
    let units = ["web1", "web2", "web3"];
    let flags = format!("--ready-http /healthz --drain-deadline 70s {flags}");
    host.fleet.write("start", "while [ -e slow-start ]; do sleep 0.05; done; exec server");
    units.iter().for_each(|unit| host.wrap(unit, usher_testkit::address(), &flags, "sh start"));
    host.systemd.ctl(&[&["start"], &units[..]].concat());
    host.wait_for_backends(front, 3);

    let load = Load::start(front);
    host.fleet.write("slow-start", "");
    let restart = host.systemd.spawn_ctl(&[&["restart"], &units[..]].concat());
    meanwhile(&host, &load);
    host.fleet.remove("slow-start");
    assert!(restart.wait().success());
    host.wait_for_backends(front, 3);
    let report = load.stop();
    (host, report)
}

#[test]
fn of_three_units_that_are_restarted_at_once_the_last_serves_until_another_is_ready() {
    let (host, report) = restart_three("", |host, load| {
        let drains = || host.fleet.drain_outcomes("shop").len();
        wait::matching("two have gone", drains, |count| *count >= 2);
        load.wait_for_more();
        assert_eq!(host.fleet.endpoints("shop/web").len(), 1);
    });
    report.assert_no_loss();
    assert_eq!(host.fleet.drain_outcomes("shop"), ["clean"; 3]);
}

#[test]
fn with_min_available_0_such_a_restart_loses_requests() {
    let (_, report) = restart_three("--min-available 0", |host, load| {
        wait::equal("all have gone", 3, || host.fleet.drain_outcomes("shop").len());
        load.wait_for_more();
    });
    assert!(report.failures.contains_key("status 503"), "{report:#?}");
}

#[test]
fn an_only_instance_never_waits_for_another() {
    let (host, front) = host_with("TimeoutStartSec=5min", "--drain-deadline 5m", "server");
    for order in ["start", "restart", "restart"] {
        host.systemd.ctl(&[order, "web"]);
        host.wait_for_backends(front, 1);
    }
    assert_eq!(host.fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn the_drop_in_overrides_each_setting_that_would_reach_the_server_before_its_drain() {
    let settings = "Type=forking
PIDFile=/run/web.pid
ExecReload=true
ExecStop=sh -c 'kill $$(cat /run/web.pid)'
KillMode=control-group
KillSignal=SIGQUIT
RestartKillSignal=SIGUSR1
SendSIGHUP=yes";
    let (host, front) = host_with(settings, "", "sh -c 'echo $$$$ > /run/web.pid; exec server'");
    host.systemd.ctl(&["start", "web"]);
    host.systemd.ctl(&["reload", "web"]);
    host.wait_for_backends(front, 1);
    host.drains_at("restart", front);
}

#[test]
fn sigint_and_the_servers_own_stop_signal_wait_for_the_drain_too() {
    for (signal, flags, status) in [("INT", "", "130"), ("USR1", "--stop-signal USR1", "138")] {
        let (host, front) = host_with("", flags, "server");
        host.systemd.unit("web.service.d/z.conf", &format!("[Service]\nKillSignal={signal}\n"));
        host.systemd.ctl(&["start", "web"]);
        host.wait_for_backends(front, 1);
        host.drains_at("stop", front);
        assert_eq!(host.systemd.show("web", "ExecMainStatus"), status);
    }
}

/// With systemd's default `KillMode`, of which it has warned.
fn exposed_host(command: &str) -> (Host, SocketAddr) {
    let (host, front) = host_with("", "", command);
    host.systemd.unit("web.service.d/z.conf", "[Service]\nKillMode=control-group\n");
    host.systemd.ctl(&["start", "web"]);
    host.wait_for_backends(front, 1);
    wait::until("it warns", || host.systemd.journal("web").contains("straight to the command"));
    (host, front)
}

#[test]
fn a_server_that_systemd_signals_itself_is_never_recorded_as_clean() {
    for command in ["sh graceful", "server"] {
        let (host, _) = exposed_host(command);
        host.fleet.write("linger", "");
        let stop = host.systemd.spawn_ctl(&["stop", "web"]);
        host.fleet.wait_for_endpoints("shop/web", 0);
        host.fleet.remove("linger");
        assert!(stop.wait().success());
        assert_eq!(host.fleet.drain_outcomes("shop"), ["forced"], "{command}");
        host.fleet.ok(&["events", "shop"]).expect_text("KillMode=mixed");
    }
}

#[test]
fn a_unit_that_is_mended_while_it_runs_is_drained() {
    let (host, front) = exposed_host("server");
    host.systemd.unit("web.service.d/z.conf", "[Service]\nKillMode=mixed\n");
    host.systemd.ctl(&["daemon-reload"]);
    host.drains_at("restart", front);
}
