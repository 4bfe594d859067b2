//! The order in which units stop at a reboot.

use std::net::SocketAddr;

use super::host::Host;
use crate::harness::shop;

/// Shuts down with a request in flight, which must hold up the unit that has the router.
fn the_router_outlasts_the_drain(host: &Host, front: SocketAddr, router_unit: &str) {
    let Host { fleet, systemd } = host;
    host.wait_for_backends(front, 1);
    let slow = fleet.hold(front, "slow");
    let shutdown = systemd.shut_down();
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    for unit in [router_unit, "usher-coordinator"] {
        assert_eq!(systemd.show(unit, "ActiveState"), "active", "{unit}");
    }
    slow.release().unwrap();
    assert!(shutdown.wait().success());
    assert_eq!(systemd.ctl(&["list-units", "--no-legend", "usher*.service", "web.service"]), "");

    systemd.ctl(&["start", "usher-coordinator"]);
    fleet.leader();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_routers_unit_stops_after_the_agents_services() {
    let host = Host::boot();
    let front = host.start_router("front");
    host.systemd.ctl(&["start", "usher-agent"]);
    host.fleet.apply(&shop(1));
    the_router_outlasts_the_drain(&host, front, "usher-router@front");
}

#[test]
fn a_routers_unit_stops_after_a_service_under_usher_exec() {
    let host = Host::boot();
    let front = host.start_router("front");
    host.wrap("web", usher_testkit::address(), "", "server");
    host.systemd.ctl(&["start", "web"]);
    the_router_outlasts_the_drain(&host, front, "usher-router@front");
}

#[test]
fn a_plans_router_stops_after_a_service_under_usher_exec() {
    let (host, front) = (Host::boot(), usher_testkit::address());
    host.wrap("web", usher_testkit::address(), "", "server");
    host.systemd.ctl(&["start", "web", "usher-agent"]);
    host.fleet.apply(&format!(
        "name: edge\nrouters:\n  front: {{service: shop/web, http: {{listen: '{front}'}}}}"
    ));
    the_router_outlasts_the_drain(&host, front, "usher-agent");
}
