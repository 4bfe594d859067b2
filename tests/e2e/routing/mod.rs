//! The built-in router, and the barrier as it is seen through one.

mod barrier;
mod exchanges;
pub mod handover;
mod hangs;
mod last_set;
mod order;
mod outages;
pub mod placed;
mod restarts;
mod standalone;
mod tcp;
pub mod upgrades;

use std::net::SocketAddr;
use std::sync::Arc;

use usher_testkit::{Process, wait};

use crate::harness::{Fleet, Instance, shop};

/// To append to a plan: the router `front`, of its service `web`.
fn front(listen: SocketAddr) -> String {
    format!("routers:\n  front: {{service: web, http: {{listen: '{listen}'}}}}\n")
}

/// A fleet with the agent `a`, on which this plan is installed.
pub fn installed(plan: &str) -> Fleet {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply(plan);
    fleet
}

/// [`shop`] with a drain deadline that the test will reach.
fn impatient_shop(replicas: usize, deadline: &str) -> String {
    shop(replicas).replace("deadline: 2m", &format!("deadline: {deadline}"))
}

fn http_args<'a>(id: &'a str, listen: &'a str) -> [&'a str; 9] {
    ["router", "run", "http", "--service", "shop/web", "--id", id, "--listen", listen]
}

/// Starts a router of `shop/web` outside the plan, and waits until it has applied the endpoints.
pub fn start_router(fleet: &Fleet, id: &str, listen: SocketAddr) -> Arc<Process> {
    let router = fleet.spawn(&http_args(id, &listen.to_string()));
    router.wait_for_log("routing shop/web");
    wait_for_state(fleet, id, "live");
    router
}

/// The id and state of each router on record.
pub fn on_record(fleet: &Fleet) -> Vec<(String, String)> {
    let list = fleet.json(&["router", "list"]);
    let text = |router: &serde_json::Value, key: &str| router[key].as_str().unwrap().to_owned();
    let routers = list["routers"].as_array().unwrap().iter();
    routers.map(|router| (text(router, "id"), text(router, "state"))).collect()
}

#[track_caller]
fn wait_for_state(fleet: &Fleet, id: &str, state: &str) {
    let wanted = (id.to_owned(), state.to_owned());
    wait::matching(&format!("{id} is {state}"), || on_record(fleet), |all| all.contains(&wanted));
}

/// Waits until `status` says that only requests in flight keep this instance from being stopped.
#[track_caller]
pub fn wait_until_held(fleet: &Fleet, instance: &Instance) {
    fleet.wait_for_text(&["status", "shop"], &format!("finish its requests to {}", instance.id));
    assert!(instance.is_running());
}

pub fn instances(fleet: &Fleet) -> Vec<Instance> {
    fleet.endpoints("shop/web").into_iter().map(Instance::at).collect()
}
