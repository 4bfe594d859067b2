use std::net::{TcpListener, TcpStream};

use usher_testkit::{Load, Signal, pids};

use super::*;

/// The process of the plan's router, which is a child of its shim.
pub fn router_pid(fleet: &Fleet) -> u32 {
    let is_router = |pid: &u32| {
        let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.split(|&byte| byte == 0).skip(1).take(3).eq([&b"router"[..], b"run", b"placed"])
    };
    wait::some("the router runs", || pids::users_of(fleet.dir()).into_iter().find(is_router))
}

#[test]
fn a_plans_router_that_is_killed_in_a_rollout_is_restarted_and_the_run_finishes() {
    let listen = usher_testkit::address();
    let fleet = installed(&(shop(1) + &front(listen)));
    let held = fleet.hold(listen, "slow");
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);
    pids::signal(router_pid(&fleet), Signal::KILL);
    assert!(restart.wait().success());
    assert_eq!(vec![Instance::at(listen)], instances(&fleet));
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
}

#[test]
fn a_router_that_moves_to_another_port_finishes_its_requests_first() {
    let (old, new) = (usher_testkit::address(), usher_testkit::address());
    let fleet = installed(&(shop(1) + &front(old)));
    let held = fleet.hold(old, "slow");
    let instance = held.by.clone();
    fleet.try_apply(&(shop(1) + &front(new)), &["--detach"]).expect_code(0);
    wait::until("the old router takes no more requests", || {
        !usher_testkit::http::get(old, "/").is_ok_and(|answer| answer.status == 200)
    });
    held.release().unwrap();
    fleet.ok(&["wait", "shop"]);
    assert_eq!(Instance::at(new), instance);
    assert!(TcpStream::connect(old).is_err());
    assert_eq!(on_record(&fleet).len(), 1);
}

#[test]
fn a_router_is_replaced_on_its_own_port_only_when_it_has_changed() {
    let listen = usher_testkit::address();
    let plan = shop(1) + &front(listen);
    let fleet = installed(&plan);
    let (first, load) = (router_pid(&fleet), Load::start(listen));
    fleet.try_apply(&plan, &["--var", "version=2"]).expect_code(0);
    load.stop().assert_no_loss();
    assert_eq!(router_pid(&fleet), first);

    let changed = plan.replace("{service: web,", "{service: web, env: {USHER_LOG: info},");
    fleet.try_apply(&changed, &["--var", "version=2"]).expect_code(0);
    assert_ne!(router_pid(&fleet), first);
    assert_eq!(Instance::at(listen).version, "2");
}

#[test]
fn removing_a_plan_finishes_the_requests_in_its_router_and_leaves_none_on_record() {
    let listen = usher_testkit::address();
    let fleet = installed(&(shop(1) + &front(listen)));
    let held = fleet.hold(listen, "slow");
    let remove = fleet.spawn(&["remove", "shop"]);
    fleet.wait_for_text(&["status", "shop"], "router shop/front@a");
    held.release().unwrap();
    assert!(remove.wait().success());
    assert_eq!(on_record(&fleet), []);
    assert!(TcpStream::connect(listen).is_err());
}

#[test]
fn a_router_whose_port_is_in_use_fails_the_run_and_leaves_the_service_alone() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let (_taken, before) = (TcpListener::bind(listen).unwrap(), instances(&fleet));
    let failed = fleet.try_apply(&(shop(1) + &front(listen)), &[]).expect_code(1);
    failed.expect_text(&format!("cannot listen on {listen}: the port is in use"));
    assert_eq!((instances(&fleet), on_record(&fleet)), (before, Vec::new()));
}

#[test]
fn a_router_that_has_retired_and_is_not_stopped_ends_by_itself() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(&(shop(1) + &front(usher_testkit::address())));
    let router = router_pid(&fleet);
    agent.freeze();
    let removal = fleet.spawn(&["remove", "shop"]);
    wait::until("it has retired", || fleet.ok(&["events"]).stdout.contains("let go of everything"));
    wait::until("it has ended", || !pids::is_running(router));
    agent.thaw();
    assert!(removal.wait().success(), "{}", removal.log());
}
