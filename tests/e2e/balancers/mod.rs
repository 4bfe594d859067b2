//! usher behind load balancers that are not its own.

mod exec;
pub mod front;
pub mod haproxy;
mod haproxy_settings;
mod nginx;
mod nginx_settings;
mod ownership;
mod shutdowns;
mod tls_fronts;

use std::sync::Arc;

use usher_testkit::{Haproxy, Nginx, Process};

use crate::harness::Fleet;

const SERVICE: &str = "shop/web";

/// `usher router run KIND` for the service, with the kind as its id.
fn run_router(fleet: &Fleet, kind: &str, flags: &[&str]) -> Arc<Process> {
    fleet.spawn(&[&["router", "run", kind, "--service", SERVICE, "--id", kind], flags].concat())
}

/// Checks that the plan's one drain was `forced`, for a reason with these words.
#[track_caller]
fn assert_forced(fleet: &Fleet, words: &str) {
    assert_eq!(fleet.drain_outcomes("shop"), ["forced"]);
    fleet.ok(&["events", "shop"]).expect_text(words);
}

fn run_haproxy_router(fleet: &Fleet, haproxy: &Haproxy) -> Arc<Process> {
    let socket = format!("--socket={}", haproxy.socket().display());
    let master = format!("--master-socket={}", haproxy.master_socket().display());
    let file = format!("--server-file={}", haproxy.server_file().display());
    run_router(fleet, "haproxy", &[&socket, &master, &file, "--backend=web"])
}

fn run_nginx_router(fleet: &Fleet, nginx: &Nginx) -> Arc<Process> {
    let upstream_file = format!("--upstream-file={}", nginx.upstream_file().display());
    let pid_file = format!("--pid-file={}", nginx.pid_file().display());
    run_router(fleet, "nginx", &[&upstream_file, &pid_file])
}
