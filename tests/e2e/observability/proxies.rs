//! The metrics of a plan's proxies.

use std::net::{SocketAddr, TcpListener, TcpStream};

use usher_testkit::{Load, Signal, address, http, pids, wait};

use super::metrics::{scrape, wait_for_sample};
use crate::harness::{Instance, shop};
use crate::routing::installed;
use crate::routing::placed::router_pid;

const LABELS: &str = r#"plan="shop",service="web",router="shop/front@a""#;

fn plan(kind: &str, listen: SocketAddr, metrics: SocketAddr) -> String {
    let keys = format!("{kind}: {{listen: '{listen}'}}, metrics_listen: '{metrics}'");
    format!("{}routers:\n  front: {{service: web, {keys}}}\n", shop(1))
}

#[track_caller]
fn wait_for_requests(metrics: SocketAddr, count: u32) {
    wait_for_sample(metrics, &format!("usher_proxy_requests_total{{{LABELS}}} {count}"));
}

/// It has these errors, and no others.
#[track_caller]
fn wait_for_errors(metrics: SocketAddr, counts: &[(&str, u32)]) {
    let line = |(cause, count): &(&str, u32)| {
        format!(r#"usher_proxy_errors_total{{{LABELS},cause="{cause}"}} {count}"#)
    };
    let counted = |line: &&str| line.starts_with("usher_proxy_errors") && !line.ends_with(" 0");
    let errors = || Vec::from_iter(scrape(metrics).lines().filter(counted).map(str::to_owned));
    wait::equal("the errors are counted", Vec::from_iter(counts.iter().map(line)), errors);
}

#[test]
fn the_http_proxy_counts_each_request_once_and_blames_no_instance_for_a_bad_one() {
    let (listen, metrics) = (address(), address());
    let fleet =
        installed(&plan("http", listen, metrics).replace("[server,", "[server, --fail=50,"));
    let status = |path| http::get(listen, path).unwrap().status;
    assert_eq!(["/"; 4].map(status), [200, 500, 200, 500]);
    let connect = http::Connection::open(listen).unwrap().request("CONNECT", "localhost:1", "");
    assert_eq!(connect.unwrap().status, 501);
    wait_for_requests(metrics, 5);
    wait_for_errors(metrics, &[("bad_answer", 2)]);

    let held = fleet.hold(listen, "lost");
    pids::signal(held.by.pid, Signal::KILL);
    assert_eq!(held.release(), Err("status 502".to_owned()));
    wait_for_requests(metrics, 6);
    wait_for_errors(metrics, &[("no_answer", 1), ("bad_answer", 2)]);
}

#[test]
fn the_tcp_proxy_counts_connections() {
    let (listen, metrics) = (address(), address());
    let fleet = installed(&plan("tcp", listen, metrics));
    let mut connection = http::Connection::open(listen).unwrap();
    for _ in 0..3 {
        assert_eq!(connection.request("GET", "/", "").unwrap().status, 200);
    }
    wait_for_requests(metrics, 1);
    wait_for_sample(metrics, &format!("usher_proxy_latency_seconds_count{{{LABELS}}} 1"));

    fleet.write("unready", "");
    wait_for_sample(metrics, "usher_router_endpoints 0");
    assert!(http::get(listen, "/").is_err());
    wait_for_requests(metrics, 2);
    wait_for_errors(metrics, &[("no_instance", 1)]);
}

#[test]
fn both_proxies_count_an_instance_that_is_ready_and_does_not_listen() {
    for kind in ["http", "tcp"] {
        let (listen, metrics) = (address(), address());
        let _fleet = installed(&format!(
            "name: shop
services:
  web: {{run: exec sleep 600, port: auto, ready: {{run: 'true'}}}}
routers:
  front: {{service: web, {kind}: {{listen: '{listen}'}}, metrics_listen: '{metrics}'}}"
        ));
        wait_for_sample(metrics, "usher_router_endpoints 1");
        assert!(!http::get(listen, "/").is_ok_and(|it| it.status != 502));
        wait_for_requests(metrics, 1);
        wait_for_errors(metrics, &[("unreachable", 1)]);
    }
}

#[test]
fn no_scrape_fails_across_handovers_and_the_successor_answers() {
    for kind in ["http", "tcp"] {
        let (listen, metrics) = (address(), address());
        let fleet = installed(&plan(kind, listen, metrics));
        Instance::at(listen);
        wait_for_requests(metrics, 1);
        let scrapes = Load::of(|| {
            move || {
                http::get(metrics, "/metrics").map(|_| String::new()).map_err(|it| it.to_string())
            }
        });
        for _ in 0..3 {
            fleet.ok(&["restart", "shop/front"]);
            wait_for_requests(metrics, 0);
            Instance::at(listen);
            wait_for_requests(metrics, 1);
        }
        // Through a stand-in, as when its agent has a new binary.
        let router = router_pid(&fleet);
        pids::signal(router, Signal::HUP);
        wait_for_requests(metrics, 0);
        wait::until("the stand-in is gone", || pids::children(router).is_empty());
        scrapes.stop().assert_no_loss();
    }
}

#[test]
fn a_plans_router_routes_on_while_its_metrics_port_is_taken_and_gives_up_one_that_it_had() {
    let (listen, first, second) = (address(), address(), address());
    let fleet = installed(&plan("http", listen, first));
    wait_for_requests(first, 0);
    let holder = TcpListener::bind(second).unwrap();
    fleet.apply(&plan("http", listen, second));
    assert!(TcpStream::connect(first).is_err());
    fleet.wait_for_text(&["logs", "shop/front"], &format!("cannot serve metrics on {second}"));
    Instance::at(listen);
    drop(holder);
    wait_for_requests(second, 1);
}
