//! The `tcp` router.

mod databases;
mod handover;

use std::net::TcpStream;

use usher_testkit::{Load, http};

use super::*;
use crate::harness::Output;

/// To append to a plan: the router `front` of its service `web`, with more keys of `tcp`.
fn tcp_front(listen: SocketAddr, keys: &str) -> String {
    format!("routers:\n  front: {{service: web, tcp: {{listen: '{listen}', {keys}}}}}\n")
}

/// A connection for each request.
fn callers(front: SocketAddr) -> Load {
    let call = move || http::post(front, "/?ms=30").map(|it| it.body);
    Load::of(|| move || call().map_err(|why| why.to_string()))
}

#[test]
fn a_node_has_a_fixed_address_for_a_named_port_of_a_service_that_moves() {
    let (fleet, listen) = (Fleet::start(), usher_testkit::address());
    // The nodes share this machine's loopback, so only one can have the router.
    fleet.agent_with("app", &["--label=role=app"]);
    fleet.agent_with("b", &["--label=role=data", "--address=127.0.0.2"]);
    fleet.apply(&format!(
        "name: shop
services:
  web:
    run: [server, --port, '${{PORT_DATA}}']
    ports: {{data: auto, unused: auto}}
    ready: {{http: /healthz, port: data, timeout: 30s}}
    drain: {{deadline: 2m}}
    nodes: {{role: data}}
routers:
  front: {{service: web, port: data, replicas: all, nodes: {{role: app}}, tcp: {{listen: '{listen}'}}}}"
    ));
    assert_eq!(Instance::at(listen).address.ip().to_string(), "127.0.0.2");
    fleet.agent_with("c", &["--label=role=data", "--address=127.0.0.3"]);
    let load = callers(listen);
    fleet.ok(&["node", "drain", "b"]);
    load.stop().assert_no_loss();
    assert_eq!(Instance::at(listen).address.ip().to_string(), "127.0.0.3");
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);

    fleet.run(&["node", "drain", "app"]).expect_code(2).expect_text("the last router of shop/web");
    fleet.ok(&["node", "drain", "app", "--allow-outage"]);
    assert!(TcpStream::connect(listen).is_err() && on_record(&fleet).is_empty());
}

#[test]
fn a_canary_gets_its_share_of_the_connections_and_is_not_judged() {
    let listen = usher_testkit::address();
    let rollout = "    rollout: {canary: {traffic: 10%, wait: 0s, promote: manual}}\n";
    let fleet = installed(&(shop(1) + rollout + &tcp_front(listen, "")));
    let upgrade = fleet.spawn(&["apply", "plan.yaml", "--var=version=2"]);
    upgrade.wait_for_log("waits for you");
    let sample = || (0..100).filter(|_| Instance::at(listen).version == "2").count();
    wait::matching("it gets 10%", sample, |new| new.abs_diff(10) <= 2);
    fleet.ok(&["promote", "shop"]);
    let report = fleet.ok(&["describe", "shop"]);
    report.expect_text("not judged").expect_text("router shop/front@a cannot see answers");
}
