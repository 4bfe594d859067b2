//! One process of the built-in proxy giving way to the next.

use std::net::TcpStream;

use usher_testkit::http::{self, Connection};
use usher_testkit::{Load, Signal, pids};

use super::placed::router_pid;
use super::*;

/// Keep-alive `POST`s with no retries, and a client that is silent throughout.
pub struct Clients {
    load: Load,
    idle: Connection,
}

impl Clients {
    pub fn of(front: SocketAddr) -> Self {
        let mut idle = Connection::open(front).unwrap();
        assert_eq!(idle.request("POST", "/", "order").unwrap().status, 200);
        Self { load: Load::start(front), idle }
    }

    pub fn wait_for_more(&self) {
        self.load.wait_for_more();
    }

    #[track_caller]
    pub fn assert_no_loss(mut self) {
        self.load.stop().assert_no_loss();
        let answer = self.idle.request("POST", "/", "order");
        assert_eq!(answer.expect("the idle connection was lost").status, 200);
    }
}

fn with_env(plan: &str, env: &str) -> String {
    plan.replace("{service: web,", &format!("{{service: web, env: {{{env}}},"))
}

#[test]
fn a_plans_proxy_is_changed_and_restarted_with_no_request_lost() {
    let listen = usher_testkit::address();
    let plan = shop(2) + &front(listen);
    let fleet = installed(&plan);
    let (clients, first) = (Clients::of(listen), router_pid(&fleet));
    fleet.apply(&with_env(&plan, "USHER_LOG: info"));
    assert!(!pids::is_running(first));
    for step in ["shop/front", "shop/web", "shop/front"] {
        fleet.ok(&["restart", step]);
    }
    clients.assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
    assert_eq!(on_record(&fleet), [("shop/front@a".into(), "live".into())]);
}

/// A new connection for each request, which a port that closes for a moment would refuse.
fn callers(front: SocketAddr) -> Load {
    Load::of(|| move || http::get(front, "/").map(|it| it.body).map_err(|why| why.to_string()))
}

#[test]
fn a_proxys_user_and_ip_address_change_with_no_request_lost() {
    let (fleet, listen) = (super::upgrades::open_to_all(), usher_testkit::address());
    let apply = |user: &str, ip: [u8; 4]| {
        let plan = shop(1) + &front((ip, listen.port()).into());
        let plan = with_env(&plan, &format!("TMPDIR: {:?}", fleet.path("tmp")));
        fleet.apply(&plan.replace("{service: web,", &format!("{{service: web, user: {user},")));
    };
    let (narrow, wide) = ([127, 0, 0, 1], [0, 0, 0, 0]);
    let other = SocketAddr::from(([127, 0, 0, 2], listen.port()));
    apply("null", narrow);
    let (clients, callers) = (Clients::of(listen), callers(listen));
    apply("nobody", narrow);
    apply("nobody", wide);
    let mut outsider = Connection::open(other).unwrap();
    assert_eq!(outsider.request("GET", "/", "").unwrap().status, 200);
    apply("daemon", wide);
    apply("null", narrow);
    assert!(TcpStream::connect(other).is_err() && outsider.request("GET", "/", "").is_err());
    callers.stop().assert_no_loss();
    clients.assert_no_loss();
    assert_eq!(on_record(&fleet), [("shop/front@a".into(), "live".into())]);
}

#[test]
fn a_proxy_moves_to_an_address_that_overlaps_even_if_its_socket_is_another_users() {
    let (fleet, listen) = (super::upgrades::open_to_all(), usher_testkit::address());
    for (user, ip) in [("nobody", [127, 0, 0, 1]), ("daemon", [0, 0, 0, 0])] {
        let plan = shop(1) + &front((ip, listen.port()).into());
        let plan = with_env(&plan, &format!("TMPDIR: {:?}", fleet.path("tmp")));
        fleet.apply(&plan.replace("{service: web,", &format!("{{service: web, user: {user},")));
    }
    assert_eq!(http::get(([127, 0, 0, 2], listen.port()).into(), "/").unwrap().status, 200);
}

#[test]
fn grpc_clients_move_to_the_new_proxy_and_no_call_that_was_sent_is_lost() {
    // At a GOAWAY from any server, tonic fails the calls that wait in hyper's queue or in h2's. h2
    // gives this error only to a stream that the GOAWAY says was not begun.
    const UNSENT: [&str; 2] =
        [r#"Canceled, "connection closed""#, r#"GoAway(b"", NO_ERROR, Remote)"#];
    let listen = usher_testkit::address();
    let fleet = installed(&(shop(1) + &front(listen)));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{listen}")).unwrap();
    let channel = runtime.block_on(endpoint.connect()).unwrap();
    let load = Load::of(|| {
        let (runtime, channel) = (runtime.handle().clone(), channel.clone());
        move || match runtime.block_on(crate::client::call(channel.clone(), "ms=30")) {
            Err(why) if UNSENT.iter().any(|it| why.to_string().contains(it)) => Ok("unsent".into()),
            answer => answer.map_err(|why| why.to_string()),
        }
    });
    for _ in 0..3 {
        fleet.ok(&["restart", "shop/front"]);
    }
    load.stop().assert_no_loss();
}

#[test]
fn the_same_load_loses_requests_to_a_proxy_that_is_stopped_and_then_started() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let router = start_router(&fleet, "edge", listen);
    let Clients { load, mut idle } = Clients::of(listen);
    assert!(router.terminate().success());
    load.wait_for_more();
    start_router(&fleet, "edge", listen);
    assert!(load.stop().failed > 0);
    assert!(idle.request("POST", "/", "order").is_err());
}

#[test]
fn a_request_in_a_replaced_proxy_holds_its_drain_but_not_the_port() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let first = start_router(&fleet, "edge", listen);
    let (clients, held) = (Clients::of(listen), fleet.hold(listen, "slow"));
    // The third hears of the request through the second.
    let second = start_router(&fleet, "edge", listen);
    start_router(&fleet, "edge", listen);
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);
    clients.wait_for_more();
    held.release().unwrap();
    assert!([restart, first, second].iter().all(|process| process.wait().success()));
    clients.assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_drain_is_forced_if_the_replaced_proxy_ends_before_its_request_does() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let first = start_router(&fleet, "edge", listen);
    let held = fleet.hold(listen, "slow");
    start_router(&fleet, "edge", listen);
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);
    first.kill();
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["forced"]);
}

#[test]
fn a_proxy_that_is_pointed_at_another_service_answers_throughout_and_holds_the_old_ones_drain() {
    let listen = usher_testkit::address();
    let api = "  api: {run: [server, --version, api], port: auto, ready: {http: /healthz, timeout: 30s}}\n";
    let plan = shop(1) + api + &front(listen);
    let fleet = installed(&plan);
    let (clients, held) = (Clients::of(listen), fleet.hold(listen, "slow"));
    let changed = plan.replace("service: web", "service: api");
    fleet.try_apply(&changed, &["--var", "version=2", "--detach"]).expect_code(0);
    wait::equal("it routes the other service", "api", || Instance::at(listen).version);
    fleet.wait_until_withdrawn("shop/web", held.by.address);
    fleet.wait_for_text(&["status", "shop"], "router shop/front@a/");
    held.release().unwrap();
    fleet.ok(&["wait", "shop"]);
    clients.assert_no_loss();
    assert_eq!(on_record(&fleet), [("shop/front@a".into(), "live".into())]);
}

#[test]
fn a_successor_that_cannot_start_leaves_the_old_proxy_serving() {
    let listen = usher_testkit::address();
    let plan = shop(1) + &front(listen);
    let fleet = installed(&plan);
    let (clients, first) = (Clients::of(listen), router_pid(&fleet));
    fleet.try_apply(&with_env(&plan, "USHER_LOG_FORMAT: neither"), &[]).expect_code(1);
    fleet.ok(&["restart", "shop/web"]);
    clients.assert_no_loss();
    assert!(pids::is_running(first));
}

#[test]
fn a_successor_that_is_stopped_before_it_was_live_gives_the_port_back() {
    let listen = usher_testkit::address();
    let plan = shop(1) + &front(listen);
    let fleet = installed(&plan);
    let (clients, first) = (Clients::of(listen), router_pid(&fleet));
    // It starts, but speaks TLS to a coordinator that does not.
    fleet.ok(&["tls", "init", "--tls-dir", "ca"]);
    fleet.ok(&[
        "tls",
        "issue",
        "--tls-dir",
        "ca",
        "--role",
        "agent",
        "--name",
        "a",
        "--out",
        "tls",
    ]);
    let wider = shop(1) + &front(([0, 0, 0, 0], listen.port()).into());
    for plan in [plan, wider] {
        fleet.try_apply(&with_env(&plan, "USHER_TLS_DIR: tls"), &["--detach"]).expect_code(0);
        wait_for_state(&fleet, "shop/front@a", "silent");
        fleet.run(&["cancel", "shop"]);
        wait_for_state(&fleet, "shop/front@a", "live");
        fleet.run(&["wait", "shop"]);
    }
    fleet.ok(&["restart", "shop/web"]);
    clients.assert_no_loss();
    assert!(pids::is_running(first));
}

#[test]
fn only_the_same_router_gets_the_port() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let router = start_router(&fleet, "edge", listen);
    let (clients, address) = (Clients::of(listen), listen.to_string());
    let same = http_args("edge", &address);
    fleet
        .run(&http_args("other", &address))
        .expect_code(2)
        .expect_text("in use by the router edge");
    let moved = same.map(|word| if word == "shop/web" { "shop/api" } else { word });
    fleet.run(&moved).expect_code(2).expect_text("another service");

    let nowhere = usher_testkit::address().to_string();
    let other_fleet = [&same[..], &["--data-dir", "other", "--coordinator", &nowhere]].concat();
    fleet.run(&other_fleet).expect_code(2).expect_text("other coordinators");
    clients.assert_no_loss();
    assert!(router.is_running());
}

#[test]
fn sighup_keeps_the_pid_the_clients_and_the_metrics_and_sigterm_then_ends_all() {
    let (fleet, listen, metrics) =
        (installed(&shop(1)), usher_testkit::address(), usher_testkit::address());
    let (address, observed) = (listen.to_string(), metrics.to_string());
    let router =
        fleet.spawn(&[&http_args("edge", &address)[..], &["--metrics-listen", &observed]].concat());
    wait_for_state(&fleet, "edge", "live");
    let (clients, held) = (Clients::of(listen), fleet.hold(listen, "slow"));
    router.signal(Signal::HUP);
    router.wait_for_log("a new proxy has the port");
    clients.wait_for_more();
    held.release().unwrap();
    router.wait_for_log("executing");
    router.wait_until("the stand-in is gone", || pids::children(router.pid()).is_empty());
    wait::ok("metrics are served", || http::get(metrics, "/metrics"));
    clients.assert_no_loss();

    let held = fleet.hold(listen, "last");
    router.signal(Signal::HUP);
    router
        .wait_until("a stand-in has the port", || router.log().matches("taken over").count() == 3);
    let stand_in = pids::children(router.pid())[0];
    router.signal(Signal::TERM);
    wait::until("it stops listening", || TcpStream::connect(listen).is_err());
    held.release().unwrap();
    assert!(router.wait().success() && !pids::is_running(stand_in));
    assert_eq!(on_record(&fleet), []);
}
