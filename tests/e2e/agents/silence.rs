//! Nodes that fall silent, and what is heard of them afterwards.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use usher_model::agent::Hello;
use usher_testkit::{Signal, pids, wait};

use super::{greet, instances, pretended};
use crate::harness::{Fleet, shop};
use crate::routing::on_record;

#[test]
fn a_hello_that_arrives_after_its_sender_has_died_routes_nothing() {
    let (fleet, runtime) = (Fleet::builder().node_ttl("8s").start(), Runtime::new().unwrap());
    fleet.agent("a");
    let (hello, started) = (pretended::hello("ghost"), Arc::new(Mutex::new(Vec::new())));
    let ghost = runtime.spawn(greet(&fleet, &runtime, hello.clone()).run(started.clone()));
    fleet.apply("name: shop\nservices:\n  web: {run: [server], port: auto, replicas: all}");
    let both = fleet.wait_for_endpoints("shop/web", 2);
    ghost.abort();
    let alive = fleet.wait_for_endpoints("shop/web", 1);

    let units = started.lock().unwrap().clone();
    let late = greet(&fleet, &runtime, Hello { units, ..hello });
    assert_eq!(fleet.endpoints("shop/web"), alive);

    // The same hello does count once its sender has answered.
    runtime.spawn(late.run(started));
    wait::equal("it is routed again", both, || fleet.endpoints("shop/web"));
}

#[test]
fn a_job_that_is_applied_while_its_node_is_silent_starts_when_the_node_speaks() {
    let fleet = Fleet::builder().node_ttl("10s").start();
    let agent = fleet.agent("a");
    agent.wait_for_log("connected to the coordinator");
    agent.freeze();
    let frozen = Instant::now();
    wait::until("half its TTL has passed", || frozen.elapsed() > Duration::from_millis(5200));
    let plan = "name: shop\njobs:\n  migrate: {run: [touch, migrated]}";
    fleet.try_apply(plan, &["--detach"]).expect_code(0);
    agent.thaw();
    wait::until("the job has run", || fleet.path("migrated").exists());
}

#[test]
fn a_router_that_is_to_be_forgotten_with_its_node_lets_a_drain_end_as_assumed() {
    let fleet = Fleet::builder().node_ttl("8s").start();
    fleet.agent_with("a", &["--label=role=app"]);
    let edge = fleet.agent_with("edge", &["--label=role=edge"]);
    fleet.apply(&format!(
        "{}    nodes: {{role: app}}
routers:
  front:
    service: web
    nodes: {{role: edge}}
    on_node_loss: forget
    exec: {{add: 'true', remove: 'true', drained: 'true'}}",
        shop(1)
    ));
    let router = instances(&fleet, "front")[0]["pid"].as_u64().unwrap() as u32;
    edge.kill();
    pids::signal(router, Signal::KILL);
    fleet.ok(&["restart", "shop/web"]);
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
    assert_eq!(on_record(&fleet), []);
}
