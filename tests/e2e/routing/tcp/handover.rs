//! Connections outliving the process of the proxy that accepted them.

use usher_testkit::http::Connection;
use usher_testkit::{Signal, pids};

use super::*;
use crate::routing::handover::Clients;
use crate::routing::placed::router_pid;

fn start(fleet: &Fleet, listen: SocketAddr, flags: &[&str]) -> Arc<Process> {
    let mut command = fleet.command(&["router", "run", "tcp", "--service=shop/web", "--id=edge"]);
    let router = fleet.spawn_as("edge", command.arg(format!("--listen={listen}")).args(flags));
    router.wait_for_log("routing shop/web");
    wait_for_state(fleet, "edge", "live");
    router
}

#[test]
fn a_plans_proxy_turns_from_http_to_tcp_and_is_restarted_with_no_connection_lost() {
    let listen = usher_testkit::address();
    let fleet = installed(&(shop(1) + &front(listen)));
    let (clients, callers) = (Clients::of(listen), callers(listen));
    fleet.apply(&(shop(1) + &tcp_front(listen, "")));
    let first = router_pid(&fleet);
    fleet.ok(&["restart", "shop/front"]);
    assert!(!pids::is_running(first));
    clients.assert_no_loss();

    fleet.apply(&(shop(1) + &front(listen)));
    callers.stop().assert_no_loss();
    assert_eq!(on_record(&fleet), [("shop/front@a".into(), "live".into())]);
}

#[test]
fn a_connection_holds_a_drain_through_a_second_process_and_a_reload() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let first = start(&fleet, listen, &[]);
    let held = fleet.hold(listen, "slow");
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);

    let second = start(&fleet, listen, &[]);
    assert!(first.wait().success());
    second.signal(Signal::HUP);
    // Its own start, its stand-in's and the new binary's. The stand-in may be gone before it routes.
    second.wait_until("it is back", || {
        second
            .log()
            .split("taken over")
            .nth(3)
            .is_some_and(|last| last.contains("routing shop/web"))
    });
    wait_until_held(&fleet, &held.by);
    held.release().expect("the connection was lost");
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_drain_for_which_a_connection_was_closed_is_not_clean_under_the_next_proxy() {
    let plan = shop(1).replace("settle: 100ms", "settle: 1m");
    let (fleet, listen) = (installed(&plan), usher_testkit::address());
    let first = start(&fleet, listen, &["--idle=100ms"]);
    let mut silent = Connection::open(listen).unwrap();
    let old = Instance::parse(&silent.request("GET", "/", "").unwrap().body);
    fleet.spawn(&["restart", "shop/web"]);
    assert!(silent.receive().is_err());
    fleet.wait_for_text(&["router", "list"], "`idle` closed a silent connection");

    start(&fleet, listen, &[]);
    assert!(first.wait().success());
    fleet.wait_for_text(&["router", "list"], "cannot tell");
    assert!(old.is_running() && fleet.drain_outcomes("shop").is_empty());
}
