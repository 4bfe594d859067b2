//! What in nginx can end a request, or hold a server down.

use std::sync::Arc;

use usher_testkit::http::{self, Connection};
use usher_testkit::{Load, Nginx, Process, Signal, pids, tool, wait};

use super::nginx::{plan, wait_for_old_workers};
use super::{SERVICE, assert_forced};
use crate::harness::{Fleet, Held};
use crate::routing::{installed, wait_until_held};

fn start(main: &str, server: &str) -> (Fleet, Nginx) {
    let nginx = Nginx::start_with(main, server);
    let fleet = installed(&plan(&nginx));
    wait_for_old_workers(&nginx);
    (fleet, nginx)
}

fn restart_under<'a>(fleet: &'a Fleet, nginx: &Nginx) -> (Held<'a>, Arc<Process>) {
    (fleet.hold(nginx.address(), "slow"), fleet.spawn(&["restart", SERVICE]))
}

#[test]
fn a_request_that_outlasts_worker_shutdown_timeout_forces_the_drain() {
    let (fleet, nginx) = start("worker_shutdown_timeout 5s;", "");
    let (slow, restart) = restart_under(&fleet, &nginx);
    assert!(restart.wait().success());
    assert!(slow.release().is_err());
    assert_forced(&fleet, "worker_shutdown_timeout");
}

#[test]
fn a_request_that_nginx_times_out_forces_the_drain() {
    let (fleet, nginx) = start("", "proxy_read_timeout 6s;");
    let (slow, restart) = restart_under(&fleet, &nginx);
    assert!(restart.wait().success());
    assert_eq!(slow.release(), Err("status 504".into()));
    assert_forced(&fleet, "proxy_read_timeout");
}

#[test]
fn an_old_worker_that_is_killed_forces_the_drain() {
    let (fleet, nginx) = start("", "");
    let worker = nginx.workers()[0];
    let (slow, restart) = restart_under(&fleet, &nginx);
    wait_until_held(&fleet, &slow.by);
    pids::signal(worker, Signal::KILL);
    assert!(restart.wait().success());
    assert!(slow.release().is_err());
    assert_forced(&fleet, "killed or crashed");
}

#[test]
fn a_restart_of_nginx_forces_the_drain() {
    let (fleet, mut nginx) = start("", "");
    let (slow, restart) = restart_under(&fleet, &nginx);
    wait_until_held(&fleet, &slow.by);
    nginx.master().terminate();
    nginx.restart();
    assert!(restart.wait().success());
    assert!(slow.release().is_err());
    assert_forced(&fleet, "stopped or restarted");
}

#[test]
fn one_timeout_on_each_server_leaves_the_service_up() {
    let hasty = "location /hasty { proxy_pass http://web; proxy_read_timeout 100ms; }";
    let nginx = Nginx::start_with("", hasty);
    let _fleet = installed(&plan(&nginx).replace("replicas: 1", "replicas: 2"));
    wait_for_old_workers(&nginx);
    for _ in 0..2 {
        assert_eq!(http::post(nginx.address(), "/hasty?hold=never").unwrap().status, 504);
    }
    assert_eq!(http::get(nginx.address(), "/").unwrap().status, 200);
}

#[test]
fn a_drain_is_not_clean_where_a_reload_closes_keep_alive_connections() {
    let (fleet, nginx) = start("", "keepalive_timeout 75s;");
    let mut idle = Connection::open(nginx.address()).unwrap();
    idle.request("POST", "/", "order").unwrap();
    fleet.ok(&["restart", SERVICE]);
    assert!(idle.request("POST", "/", "order").is_err());
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
}

/// `make test-newer` runs this with the first setting, and `make test` with the second.
#[test]
fn the_keep_alive_setting_that_the_manual_gives_loses_nothing_and_is_clean() {
    let version = String::from_utf8(tool("nginx").arg("-v").output().unwrap().stderr).unwrap();
    let numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    let setting = match numbers.collect::<Vec<u32>>() >= vec![1, 27, 4] {
        true => "keepalive_timeout 75s; keepalive_min_timeout 10s;",
        false => "keepalive_timeout 0;",
    };
    let (fleet, nginx) = start("", setting);
    let load = Load::start(nginx.address());
    for _ in 0..2 {
        fleet.ok(&["restart", SERVICE]);
    }
    wait::until("only the new worker is left", || nginx.workers().len() == 1);
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}
