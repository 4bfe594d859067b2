//! Which process exports what.

use std::net::{SocketAddr, TcpListener};

use usher_testkit::{address, http, wait};

use crate::harness::{Fleet, Store, shop};

#[track_caller]
pub fn scrape(address: SocketAddr) -> String {
    wait::ok("metrics are served", || http::get(address, "/metrics")).body
}

#[track_caller]
pub fn wait_for_sample(address: SocketAddr, sample: &str) {
    wait::matching(sample, || scrape(address), |text| text.lines().any(|line| line == sample));
}

#[test]
fn a_coordinator_that_has_lost_the_lead_says_nothing_of_the_fleet() {
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).lease_ttl("10s").prepare();
    let metrics = [address(), address()];
    let coordinators = [0, 1].map(|index| {
        let mut command = fleet.coordinator_command(index);
        command.arg(format!("--metrics-listen={}", metrics[index]));
        fleet.spawn_as(&format!("coordinator {index}"), &mut command)
    });
    fleet.agent("a");
    fleet.apply(&shop(1));
    let (first, ready) = (fleet.leader(), r#"usher_instances_ready{plan="shop",service="web"} 1"#);
    let speaks = |page: &String| page.contains("plan=") || page.contains("usher_plans");
    wait_for_sample(metrics[first], ready);
    assert!(!speaks(&scrape(metrics[1 - first])));

    coordinators[first].freeze();
    wait_for_sample(metrics[1 - first], ready);
    coordinators[first].thaw();
    wait_for_sample(metrics[first], "usher_leader 0");
    wait::matching("it is silent", || scrape(metrics[first]), |page| !speaks(page));
}

#[test]
fn a_metrics_port_that_is_taken_is_bad_input() {
    let taken = address();
    let _holder = TcpListener::bind(taken).unwrap();
    let flag = format!("--metrics-listen={taken}");
    let (fleet, listen) = (Fleet::empty(), format!("--listen={}", address()));
    fleet.run(&["coordinator", &flag]).expect_code(2).expect_text("--metrics-listen");
    let router = ["router", "run", "http", "--service=shop/web", &listen, &flag];
    fleet.run(&router).expect_code(2).expect_text("--metrics-listen");
}
