//! Agents, the nodes that they stand for, and `usher exec`.

mod addresses;
mod exec;
mod leaving;
mod limits;
mod nodes;
mod old;
mod pins;
pub mod pretended;
mod reloads;
mod restarts;
mod silence;
mod spreading;

use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tokio::runtime::Runtime;
use usher_model::agent::Hello;
use usher_testkit::{Process, wait};

use self::pretended::Pretended;
use crate::harness::Fleet;

/// Has a pretended agent say hello, and waits for its welcome.
fn greet(fleet: &Fleet, runtime: &Runtime, hello: Hello) -> Pretended {
    runtime.block_on(wait::within("it is welcomed", async {
        let link = pretended::link(fleet.addresses()[0], None).await;
        Pretended::greet(&link, hello).await.expect("a welcome")
    }))
}

/// What `status` says of each instance of a step of the plan `shop`.
fn instances(fleet: &Fleet, step: &str) -> Vec<Value> {
    let status = fleet.json(&["status", "shop"]);
    let step = status["steps"].as_array().unwrap().iter().find(|it| it["name"] == step);
    step.map(|step| step["instances"].as_array().unwrap().clone()).unwrap_or_default()
}

/// The node of each of its instances that is ready, sorted.
fn ready_on(fleet: &Fleet, step: &str) -> Vec<String> {
    let ready = instances(fleet, step).into_iter().filter(|it| it["state"] == "ready");
    let mut nodes: Vec<_> = ready.map(|it| it["node"].as_str().unwrap().to_owned()).collect();
    nodes.sort();
    nodes
}

fn node_of(fleet: &Fleet, instance: &str) -> String {
    let found = instances(fleet, "web").into_iter().find(|it| it["id"] == instance).unwrap();
    found["node"].as_str().unwrap().to_owned()
}

fn nodes(fleet: &Fleet) -> Vec<Value> {
    fleet.json(&["node", "list"])["nodes"].as_array().unwrap().clone()
}

/// `Null` if it is not listed.
fn node(fleet: &Fleet, name: &str) -> Value {
    nodes(fleet).into_iter().find(|node| node["name"] == name).unwrap_or_default()
}

/// Starts an agent again, and waits until the leader has taken its inventory.
fn rejoin(fleet: &Fleet, node: &str) -> Arc<Process> {
    let agent = fleet.agent(node);
    agent.wait_for_log("connected to the coordinator");
    agent
}

/// Starts a router of `shop/web` that belongs to no node, and waits until it is on record.
fn router(fleet: &Fleet) -> (Arc<Process>, SocketAddr) {
    let front = usher_testkit::address();
    let listen = format!("--listen={front}");
    let router =
        fleet.spawn(&["router", "run", "http", "--service=shop/web", "--id=front", &listen]);
    router.wait_until("it is on record", || fleet.ok(&["router", "list"]).stdout.contains("front"));
    (router, front)
}

/// Waits until the router has added so many endpoints.
fn wait_for_backends(front: SocketAddr, count: usize) {
    let mut seen = std::collections::BTreeSet::new();
    wait::until("the router uses every endpoint", || {
        let answer = usher_testkit::http::get(front, "/").ok().filter(|it| it.status == 200);
        seen.extend(answer.map(|answer| answer.body));
        seen.len() == count
    });
}

/// Stands where systemd listens for notifications.
struct Systemd(UnixDatagram);

impl Systemd {
    fn watching(fleet: &Fleet, command: &mut Command) -> Self {
        let socket = UnixDatagram::bind(fleet.path("notify")).unwrap();
        socket.set_nonblocking(true).unwrap();
        command.env("NOTIFY_SOCKET", fleet.path("notify"));
        Self(socket)
    }

    fn heard(&self) -> Option<String> {
        let mut buffer = [0; 256];
        let length = self.0.recv(&mut buffer).ok()?;
        String::from_utf8_lossy(&buffer[..length]).lines().next().map(str::to_owned)
    }

    fn next(&self) -> String {
        wait::some("systemd is notified", || self.heard())
    }
}
