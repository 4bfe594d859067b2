//! A proxy that starts while no coordinator leads.

use usher_testkit::{Signal, http, pids};

use super::placed::router_pid;
use super::*;

fn status(front: SocketAddr) -> u16 {
    wait::ok("the proxy answers", || http::get(front, "/")).status
}

#[test]
fn a_plans_proxy_that_is_restarted_with_no_coordinator_serves_its_last_set() {
    let listen = usher_testkit::address();
    let fleet = installed(&(shop(1) + &front(listen)));
    fleet.ok(&["restart", "shop/web"]);
    let (instance, first) = (Instance::at(listen), router_pid(&fleet));
    fleet.coordinator(0).kill();
    pids::signal(first, Signal::KILL);
    wait::until("it has ended", || !pids::is_running(first));
    assert_eq!((status(listen), Instance::at(listen)), (200, instance));
}

#[test]
fn a_request_to_a_remembered_endpoint_holds_its_drain_once_a_leader_is_back() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let router = start_router(&fleet, "edge", listen);
    // Its stream looks sound, but nobody takes it off the record.
    fleet.coordinator(0).freeze();
    assert!(router.terminate().success());
    fleet.spawn(&http_args("edge", &listen.to_string()));
    assert_eq!(status(listen), 200);

    let held = fleet.hold(listen, "slow");
    fleet.coordinator(0).thaw();
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);
    held.release().unwrap();
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_proxy_that_has_left_the_record_remembers_no_set() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    assert!(start_router(&fleet, "edge", listen).terminate().success());
    assert_eq!(on_record(&fleet), []);
    fleet.coordinator(0).kill();
    fleet.spawn(&http_args("edge", &listen.to_string()));
    assert_eq!(status(listen), 503);
}
