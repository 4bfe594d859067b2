//! `usher-router@.service`, as the built-in proxy.

use std::net::{SocketAddr, TcpStream};

use usher_testkit::{http, wait};

use super::host::Host;
use crate::harness::shop;
use crate::routing::handover::Clients;
use crate::routing::{on_record, wait_until_held};

const UNIT: &str = "usher-router@front";

fn serving() -> (Host, SocketAddr) {
    let host = Host::boot();
    host.fleet.agent("outside");
    host.fleet.apply(&shop(1));
    let front = host.start_router("front");
    (host, front)
}

fn wait_for_journal(host: &Host, text: &str, times: usize) {
    wait::matching(text, || host.systemd.journal(UNIT), |all| all.matches(text).count() >= times);
}

#[test]
fn a_restart_and_a_reload_lose_no_request_and_a_stop_leaves_nothing() {
    let (host, front) = serving();
    let (fleet, systemd) = (&host.fleet, &host.systemd);
    let (clients, first) = (Clients::of(front), systemd.show(UNIT, "MainPID"));
    let held = fleet.hold(front, "slow");
    let restart = systemd.spawn_ctl(&["restart", UNIT]);
    wait_for_journal(&host, "a new proxy has the port", 1);
    let roll = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(fleet, &held.by);
    clients.wait_for_more();
    held.release().unwrap();
    assert!(restart.wait().success() && roll.wait().success());
    let second = systemd.show(UNIT, "MainPID");
    assert_ne!(first, second);

    systemd.ctl(&["reload", UNIT]);
    wait_for_journal(&host, "taken over", 4);
    assert_eq!(systemd.show(UNIT, "MainPID"), second);
    clients.assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);

    systemd.ctl(&["stop", UNIT]);
    assert!(TcpStream::connect(front).is_err());
    assert_eq!((on_record(fleet), systemd.show(UNIT, "NRestarts")), (vec![], "0".into()));
}

#[test]
fn a_restart_that_fails_leaves_the_port_served_until_another_is_chosen() {
    let (host, front) = serving();
    let clients = Clients::of(front);
    host.configure("router-front", "http --no-such-flag");
    assert!(!host.systemd.spawn_ctl(&["restart", UNIT]).wait().success());
    clients.assert_no_loss();

    let moved = usher_testkit::address();
    host.configure("router-front", &format!("http --service shop/web --id front --listen {moved}"));
    host.systemd.ctl(&["restart", UNIT]);
    wait_for_journal(&host, "other settings", 1);
    wait::until("the new port is served", || {
        http::get(moved, "/").is_ok_and(|it| it.status == 200)
    });
    assert!(TcpStream::connect(front).is_err());
}
