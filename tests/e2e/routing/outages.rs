use usher_testkit::{Load, Relay};

use super::*;

#[test]
fn a_router_keeps_its_last_set_with_no_coordinator_and_confirms_to_the_next() {
    let (fleet, listen) = (installed(&shop(2)), usher_testkit::address());
    let router = start_router(&fleet, "edge", listen);
    let load = Load::start(listen);

    fleet.coordinator(0).kill();
    router.wait_for_log("the routes stay as they are");
    load.wait_for_more();
    fleet.start_coordinator(0);
    fleet.leader();
    fleet.ok(&["restart", "shop/web"]);
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn a_router_holds_still_for_an_empty_store() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let router = start_router(&fleet, "edge", listen);
    let load = Load::start(listen);

    fleet.coordinator(0).kill();
    std::fs::remove_dir_all(fleet.path("coordinator-0")).unwrap();
    fleet.start_coordinator(0);
    router.wait_for_log("holding still");
    load.stop().assert_no_loss();
    assert_eq!(on_record(&fleet), []);
}

#[test]
fn a_restarted_router_does_not_empty_its_balancer_for_an_empty_store() {
    let fleet = installed(&shop(1));
    let add = "echo $USHER_ENDPOINT > routed";
    let commands = ["--add", add, "--remove", "rm routed", "--list", "cat routed"];
    let args = [&["router", "run", "exec", "--service", "shop/web"][..], &commands].concat();
    fleet.write("routed", "");
    let router = fleet.spawn(&args);
    let routed =
        wait::matching("it is added", || fleet.read("routed"), |text| text.ends_with('\n'));
    assert!(router.terminate().success());

    fleet.coordinator(0).kill();
    std::fs::remove_dir_all(fleet.path("coordinator-0")).unwrap();
    fleet.start_coordinator(0);
    fleet.spawn(&args).wait_for_log("to follow it, delete");
    assert_eq!(fleet.read("routed"), routed);
}

#[test]
fn a_router_that_is_cut_off_goes_on_routing_and_no_instance_is_stopped_under_it() {
    let (fleet, listen) = (installed(&shop(2)), usher_testkit::address());
    let relay = Relay::start(fleet.addresses()[0]);
    let (address, through) = (listen.to_string(), relay.address().to_string());
    fleet.spawn(&[&http_args("edge", &address)[..], &["--coordinator", &through]].concat());
    wait_for_state(&fleet, "edge", "live");
    let (old, load) = (instances(&fleet), Load::start(listen));

    relay.stall();
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_for_state(&fleet, "edge", "silent");
    load.wait_for_more();
    assert!(old.iter().all(Instance::is_running));
    relay.cut();
    relay.heal();
    assert!(restart.wait().success());
    load.stop().assert_no_loss();
}

#[test]
fn a_router_killed_in_the_middle_of_a_rollout_has_confirmed_nothing_until_it_is_back() {
    let fleet = installed(&shop(1));
    let (doomed, sound) = (usher_testkit::address(), usher_testkit::address());
    let router = start_router(&fleet, "doomed", doomed);
    start_router(&fleet, "sound", sound);
    let (load, held) = (Load::start(sound), fleet.hold(doomed, "slow"));
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &held.by);

    router.kill();
    wait_for_state(&fleet, "doomed", "silent");
    fleet.wait_for_text(&["status", "shop"], "router doomed");
    assert!(held.by.is_running());
    start_router(&fleet, "doomed", doomed);
    assert!(restart.wait().success());
    load.stop().assert_no_loss();
    assert!(held.release().is_err());
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
    assert!(restart.stdout().contains("it was restarted during the drain"), "{}", restart.stdout());
}
