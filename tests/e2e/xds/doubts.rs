//! Clients that leave a drain in doubt, and the router's own restarts.

use super::*;

/// The outcomes of a service's drains, and all that was said of them.
fn drains(fleet: &Fleet, service: &str) -> (Vec<String>, String) {
    let events = fleet.events("shop").into_iter().filter(|it| it["step"] == service);
    let ended: Vec<_> =
        events.filter(|it| it["outcome"].as_str().is_some_and(|it| !it.is_empty())).collect();
    let outcomes = ended.iter().map(|it| it["outcome"].as_str().unwrap().to_owned()).collect();
    (outcomes, serde_json::to_string(&ended).unwrap())
}

#[test]
fn a_client_that_refuses_hangs_or_sends_no_reports_is_named_and_its_drains_are_assumed() {
    let names = ["echo", "mute", "refusing", "idle"];
    let (fleet, router) = installed(&names.map(|it| echo(it, 1, "")).concat(), &names.join(", "));
    let _mute = Scripted::start(router, "mute", Manner::Mute);
    let _refusing = Scripted::start(router, "refusing", Manner::Refusing);
    Caller::python(&fleet, "xds.json", &[("quick", ECHO)]).process.freeze();
    let script = "import grpc, time
channel = grpc.insecure_channel('xds:///shop/idle')
channel.unary_unary('/Echo/Unary')(b'')
print('called', flush=True)
time.sleep(600)";
    let mut idle = fleet.program("python3");
    idle.args(["-c", script]).env("GRPC_XDS_BOOTSTRAP", "xds.json");
    fleet.spawn_as("idle client", &mut idle).wait_for_log("called");

    fleet.apply(
        &fleet
            .read("plan.yaml")
            .replace("version: 1", "version: 2")
            .replace("100%,", "100%, watch: 0s"),
    );
    assert_eq!(drains(&fleet, "idle").0, ["clean"]);
    for (service, client, trouble) in [
        ("echo", "(gRPC C-core", "does not answer"),
        ("mute", "client mute (script) at 127.0.0.1:", "sends no load reports"),
        ("refusing", "client refusing (script)", "has refused the endpoints: no"),
    ] {
        let (outcomes, said) = drains(&fleet, service);
        assert!(
            outcomes == ["assumed"] && said.contains(client) && said.contains(trouble),
            "{said}"
        );
        for status in [&["status"][..], &["status", "shop"]] {
            assert!(
                !fleet.wait_for_text(status, trouble).expect_text(client).text().contains('\x1b')
            );
        }
    }
}

#[test]
fn with_no_coordinator_a_restarted_router_serves_its_last_set_and_misses_who_is_not_back() {
    let (fleet, router) = installed(&(echo("echo", 1, "") + &echo("other", 1, "")), "echo, other");
    let python = Caller::python(&fleet, "xds.json", &[("unary", ECHO), ("stream", ECHO)]);
    let _never_back = Scripted::start(router, "other", Manner::Sound);
    let first = pids_of(&fleet, "mesh")[0];
    fleet.coordinator(0).kill();
    pids::signal(first, Signal::KILL);
    wait::until("it has ended", || !pids::is_running(first));
    Caller::python(&fleet, "xds.json", &[("quick", ECHO)]).process.kill();

    fleet.start_coordinator(0);
    fleet.leader();
    fleet.ok(&["restart", "shop/echo"]);
    fleet.ok(&["restart", "shop/mesh"]);
    fleet.ok(&["restart", "shop/other"]);
    let (outcomes, said) = drains(&fleet, "other");
    assert!(outcomes == ["assumed"] && said.contains("client other (script)"), "{said}");
    assert!(said.contains("has dropped off"), "{said}");

    // It has none of the instances that came after it.
    fleet.ok(&["restart", "shop/other"]);
    fleet.ok(&["restart", "shop/echo"]);
    python.assert_no_loss(3);
    assert_eq!(drains(&fleet, "other").0, ["assumed", "clean"]);
    assert_eq!(drains(&fleet, "echo").0, ["clean"; 2]);
}
