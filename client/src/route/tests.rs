//! The balancer inside the process.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::{HeaderMap, StatusCode};
use usher_model::route::Endpoint;

use super::*;

pub fn at(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}

/// An endpoint for each weight, on the ports from 1.
fn weighing(weights: &[Option<u32>]) -> Targets {
    let endpoint = |(port, &weight)| {
        let endpoint = Endpoint {
            unit: format!("shop/web/{port}").parse().unwrap(),
            incarnation: Default::default(),
            node: "a".parse().unwrap(),
            address: at(port).ip(),
            ports: [(String::new(), port)].into(),
            draining: None,
            weight,
        };
        (at(port), endpoint)
    };
    Targets { serving: (1..).zip(weights).map(endpoint).collect(), ..Targets::default() }
}

pub async fn balanced(weights: &[Option<u32>]) -> (Backends<()>, impl Balancer + use<>) {
    let (backends, mut balancer) = Backends::counting("test", |_, _| ());
    balancer.apply(&weighing(weights)).await.unwrap();
    (backends, balancer)
}

/// How many of `count` requests each port gets. `answer` has none for one that waits to the end.
fn send(
    backends: &Backends<()>,
    count: usize,
    answer: impl Fn(u16) -> Option<StatusCode>,
) -> BTreeMap<u16, usize> {
    let (mut got, mut waiting) = (BTreeMap::new(), Vec::new());
    for _ in 0..count {
        let Backend { address, flight, .. } = backends.pick(&[]).unwrap();
        *got.entry(address.port()).or_default() += 1;
        match answer(address.port()) {
            Some(status) => flight.attempt().answered(status, &HeaderMap::new()),
            None => waiting.push(flight.attempt()),
        }
    }
    got
}

const OK: Option<StatusCode> = Some(StatusCode::OK);

#[tokio::test]
async fn equals_take_turns_and_one_with_more_waiting_is_passed_over() {
    let (backends, _balancer) = balanced(&[None; 3]).await;
    assert_eq!(send(&backends, 300, |_| OK), [(1, 100), (2, 100), (3, 100)].into());
    assert_eq!(send(&backends, 300, |port| OK.filter(|_| port != 1))[&1], 1);
}

#[tokio::test]
async fn an_endpoint_that_fails_fast_gets_only_its_turn() {
    let (backends, _balancer) = balanced(&[None; 3]).await;
    let got = send(&backends, 300, |port| (port == 1).then_some(StatusCode::BAD_GATEWAY));
    assert_eq!(got[&1], 100);
}

#[tokio::test]
async fn a_retry_uses_up_no_turn() {
    let (backends, _balancer) = balanced(&[None; 2]).await;
    assert_eq!(backends.pick(&[]).unwrap().address, at(1));
    assert_eq!(backends.pick(&[at(1)]).unwrap().address, at(2));
    assert_eq!(backends.pick(&[]).unwrap().address, at(2));
    assert!(backends.pick(&[at(1), at(2)]).is_none());
}

#[tokio::test]
async fn weights_hold_under_any_load_and_a_change_keeps_the_connections() {
    let mut opened = 0;
    let (backends, mut balancer) = Backends::counting("test", |_, _| opened += 1);
    for (weight, share) in [(Some(30), 10), (Some(333), 100), (Some(27_000), 900), (None, 250)] {
        balancer.apply(&weighing(&[weight, None, None, None])).await.unwrap();
        assert!(send(&backends, 1000, |_| OK)[&1].abs_diff(share) <= 3, "{weight:?}");
        for slow in [true, false].into_iter().filter(|_| weight.is_some()) {
            let got = send(&backends, 1000, |port| OK.filter(|_| (port == 1) != slow));
            assert!(got[&1].abs_diff(share) <= 3, "{weight:?}: {got:?}");
        }
    }
    drop(balancer);
    assert_eq!(opened, 4);
}

#[tokio::test]
async fn a_request_counts_once_and_is_an_error_only_if_the_server_is_to_blame() {
    let (backends, balancer) = balanced(&[None]).await;
    let mut counter = balancer.counter().unwrap();
    assert!(counter.read().await.unwrap().idle);
    let grpc = |code: u16| HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
    let attempt = || backends.pick(&[]).unwrap().flight.attempt();
    let mut counted = async || {
        let Reading { idle, tallies } = counter.read().await.unwrap();
        assert!(!idle);
        (tallies[&at(1)].requests, tallies[&at(1)].errors)
    };
    for code in 0..=16 {
        attempt().answered(StatusCode::OK, &grpc(code));
        let mut late = attempt();
        late.answered(StatusCode::OK, &HeaderMap::new());
        late.trailers(&grpc(code));
        let blamed = [2, 4, 12, 13, 14, 15].contains(&code);
        assert_eq!(counted().await, (2, if blamed { 2 } else { 0 }), "{code}");
    }
    attempt().answered(StatusCode::NOT_FOUND, &HeaderMap::new());
    drop(attempt());
    assert_eq!(counted().await, (1, 0));
    let mut broken = attempt();
    broken.answered(StatusCode::SERVICE_UNAVAILABLE, &HeaderMap::new());
    broken.failed();
    attempt().failed();
    assert_eq!(counted().await, (2, 2));
}

#[test]
fn a_balancer_whose_user_reports_no_outcomes_does_not_claim_to_count() {
    let (_, balancer) = Backends::new("test", |_, _| ());
    assert!(balancer.counter().is_none() && balancer.follows_weights());
}
