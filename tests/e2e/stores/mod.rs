//! A fleet and its store: backups, a store that is wrong or full, and the stored formats.

mod access;
mod backup;
mod damage;
mod formats;
mod history;
mod release;
mod trouble;

use std::net::SocketAddr;

use crate::harness::{Fleet, Instance, shop};

/// Installs two replicas behind the built-in router, and returns where that listens.
fn open_shop(fleet: &Fleet) -> SocketAddr {
    let front = usher_testkit::address();
    fleet.agent("a");
    let router = format!("routers:\n  front: {{service: web, http: {{listen: '{front}'}}}}");
    fleet.apply(&(shop(2) + &router));
    front
}

fn instances(fleet: &Fleet) -> Vec<Instance> {
    fleet.wait_for_endpoints("shop/web", 2).into_iter().map(Instance::at).collect()
}

/// The fencing token of a lease that is taken now.
fn next_token(fleet: &Fleet) -> u64 {
    let print = "echo $USHER_FENCING_TOKEN > token";
    fleet.ok(&["lease", "run", "probe", "--ttl=10s", "--", "sh", "-c", print]);
    fleet.read("token").trim().parse().unwrap()
}
