//! Rolls and releases under stock clients.

use super::*;

#[test]
fn ten_rolls_lose_no_call_of_python_or_grpcurl_and_a_stop_without_a_drain_does() {
    let (fleet, _) = installed(&(echo("echo", 2, "") + &echo("other", 1, "")), "other, echo");
    let python = Caller::python(&fleet, "xds.json", &[("unary", ECHO), ("stream", ECHO)]);
    // Its two targets share a connection to the router.
    let both =
        Caller::python(&fleet, "xds.json", &[("unary", ECHO), ("quick", "xds:///shop/other")]);
    let grpcurl = Caller::grpcurl(&fleet);
    for _ in 0..10 {
        fleet.ok(&["restart", "shop/echo"]);
    }
    python.assert_no_loss(11);
    grpcurl.assert_no_loss(8);
    both.assert_no_loss(1);
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 20]);
    assert_loss_without_drains(&fleet, &[&python, &grpcurl]);
}

#[test]
fn a_drain_that_is_confirmed_on_the_ack_alone_loses_calls() {
    let (fleet, router) = installed(&echo("echo", 2, ""), "echo");
    let [router, relay] = [router, usher_testkit::address()].map(|it| it.to_string());
    fleet.write("hasty.py", include_str!("hasty.py"));
    fleet.write("hasty.json", &fleet.read("xds.json").replace(&router, &relay));
    let mut command = fleet.program("python3");
    fleet
        .spawn_as("hasty.py", command.args(["hasty.py", &relay, &router]))
        .wait_for_log("listening");
    let python = Caller::python(&fleet, "hasty.json", &[("unary", ECHO), ("stream", ECHO)]);
    let loses = |_| {
        fleet.ok(&["restart", "shop/echo"]);
        python.wait_for_more();
        python.has_lost_each_kind()
    };
    assert!((0..10).any(loses));
    assert!(fleet.drain_outcomes("shop").iter().all(|outcome| outcome == "clean"));
}

#[test]
fn a_canary_gets_its_share_and_a_release_that_fails_calls_is_withdrawn() {
    let canary = "canary: {traffic: 10%, wait: 0s, promote: manual}";
    let (fleet, _) = installed(&echo("echo", 1, canary), "echo");
    let python = Caller::python(&fleet, "xds.json", &[("quick", ECHO)]);
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=2"]);
    let from_the_first_new = || {
        Vec::from_iter(
            python.lines("quick", "ok").into_iter().skip_while(|it| !it.starts_with("2/")),
        )
    };
    let answers = wait::matching("300 calls have ended", from_the_first_new, |it| it.len() >= 300);
    let new = answers[..300].iter().filter(|it| it.starts_with("2/")).count();
    assert!((5..=65).contains(&new), "the canary got {new} of 300 calls");
    apply.wait_for_log("waits for you");
    fleet.ok(&["promote", "shop"]);
    python.assert_no_loss(2);

    let old = pids_of(&fleet, "echo");
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=bad"]);
    assert!(!apply.wait().success() && apply.log().contains("the new release failed"));
    wait::equal("only the old one runs", old, || pids_of(&fleet, "echo"));
}

#[test]
fn the_manual_leads_from_a_plan_to_a_working_python_client() {
    let (fleet, listen) = (equipped(Fleet::empty()), usher_testkit::address().to_string());
    let page = include_str!("../../../docs/routers/xds.md");
    for (name, text) in [
        ("plan.yaml", include_str!("../../../examples/xds/plan.yaml")),
        ("server.py", include_str!("../../../examples/xds/server.py")),
        ("client.py", include_str!("../../../examples/xds/client.py")),
    ] {
        assert!(page.contains(text), "the page differs from examples/xds/{name}");
        fleet.write(name, &text.replace("127.0.0.1:7490", &listen));
    }
    let (up, roll) = (
        "usher up plan.yaml",
        "GRPC_XDS_BOOTSTRAP=xds.json python3 client.py &\nusher restart hello/greeter\n",
    );
    assert!(page.contains(up) && page.contains(roll));
    fleet.spawn(&["up", "plan.yaml"]).wait_for_log("hello is up");
    let script = format!("{roll}wait $!");
    let said =
        crate::harness::Output::of(fleet.program("sh").args(["-ec", &script])).expect_code(0);
    assert_eq!(said.stdout.matches("Hello, you, from hello/greeter/").count(), 50);
    assert_eq!(fleet.drain_outcomes("hello"), ["clean"; 2]);
}

#[test]
fn no_call_is_lost_when_a_fixed_port_brings_an_instance_back_to_an_earlier_address() {
    let (fleet, port) = (equipped(Fleet::start()), usher_testkit::port());
    fleet.agent_with("a", &["--address=127.0.0.1"]);
    fleet.agent_with("b", &["--address=127.0.0.2"]);
    let service = echo("echo", 1, "").replace("grpc: auto", &format!("grpc: {port}"));
    fleet.apply(&plan(&service, "echo", usher_testkit::address()));
    let (python, first) =
        (Caller::python(&fleet, "xds.json", &[("quick", ECHO)]), pids_of(&fleet, "echo"));
    for _ in 0..4 {
        fleet.ok(&["restart", "shop/echo"]);
        python.wait_for_more();
    }
    assert_ne!(pids_of(&fleet, "echo"), first);
    python.assert_no_loss(5);
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 4]);
}
