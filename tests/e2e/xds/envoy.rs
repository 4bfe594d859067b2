//! Envoy, which `make test-envoy` installs and runs these for.

use usher_testkit::{Load, http};

use super::*;
use crate::harness::shop;

/// Starts Envoy as `examples/xds/envoy.yaml` sets it up. Returns where it listens.
fn envoy(fleet: &Fleet, router: SocketAddr, service: &str) -> SocketAddr {
    let front = usher_testkit::address();
    let config = include_str!("../../../examples/xds/envoy.yaml")
        .replace("7490", &router.port().to_string())
        .replace("port_value: 8080", &format!("port_value: {}", front.port()))
        .replace("hello/greeter", service);
    fleet.write("envoy.yaml", &config);
    let mut command = fleet.program(tool_path("envoy"));
    command.args(["-c", "envoy.yaml", "--disable-hot-restart", "--concurrency", "2"]);
    fleet.spawn_as("envoy", &mut command).wait_for_log("starting workers");
    wait::ok("Envoy answers", || http::get(front, "/"));
    front
}

#[test]
#[ignore = "needs Envoy: run `make test-envoy`"]
fn ten_rolls_lose_no_grpc_call_through_envoy_and_a_stop_without_a_drain_does() {
    let (fleet, router) = installed(&echo("echo", 2, ""), "echo");
    let front = envoy(&fleet, router, "shop/echo").to_string();
    let python = Caller::python(&fleet, "xds.json", &[("unary", &front), ("stream", &front)]);
    for roll in 0..10 {
        fleet.ok(&["restart", "shop/echo"]);
        if roll == 4 {
            fleet.ok(&["restart", "shop/mesh"]);
        }
    }
    python.assert_no_loss(11);
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 20]);
    assert_loss_without_drains(&fleet, &[&python]);
}

#[test]
#[ignore = "needs Envoy: run `make test-envoy`"]
fn a_held_http_request_holds_its_drain_and_a_release_that_fails_requests_is_withdrawn() {
    let (fleet, router) = (Fleet::start(), usher_testkit::address());
    fleet.agent("a");
    let plan =
        format!("{}routers:\n  mesh: {{service: web, xds: {{listen: '{router}'}}}}", shop(1));
    fleet.apply(&plan);
    let front = envoy(&fleet, router, "shop/web");
    let (load, slow) = (Load::start(front), fleet.hold(front, "slow"));
    let restart = fleet.spawn(&["restart", "shop/web"]);
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    // Longer than every wait of the router's, after any of which it might wrongly let go.
    std::thread::sleep(std::time::Duration::from_secs(15));
    slow.release().unwrap();
    assert!(restart.wait().success());
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);

    let _load = Load::start(front);
    let bad = plan.replace("[server,", "[server, --fail, '100',");
    fleet.try_apply(&bad, &[]).expect_code(1).expect_text("the new release failed");
}
