//! The judge, under load.

use usher_testkit::{Signal, pids, wait};

use super::*;
use crate::balancers::front::Kind;

/// With no rollout keys, applies a release that fails every request. Returns how many were lost.
fn withdraws_a_broken_release(fleet: &Fleet, front: &Front, version: u32) -> u64 {
    let (old, load) = (serving(fleet), steady(front));
    let apply = upgrade(fleet, version, 100).expect_code(1);
    let lost = load.stop();
    steady(front).stop().assert_no_loss();
    assert_eq!(serving(fleet), old, "an old instance was stopped");
    assert_eq!(Vec::from_iter(lost.failures.keys()), ["status 500"]);

    let action = rollout(fleet);
    let [[new, failed], [old, old_failed]] =
        ["new", "old"].map(|it| answers(&action["legs"][0], it));
    assert_eq!((findings(fleet), &action["withdrawn"]), (vec!["bad".into()], &Value::Bool(true)));
    assert!((1..=lost.failed).contains(&failed) && failed == new && old > 0 && old_failed == 0);
    apply
        .expect_text(&format!(
            "new release failed {new} of {new} requests, and the old one 0 of {old}"
        ))
        .expect_text("is withdrawn")
        .expect_text("drain of shop/web/")
        .expect_text("| failing a request");
    lost.failed
}

fn a_broken_release_costs_little_and_without_the_judge_everything(kind: Kind) {
    let fleet = installed(3, "");
    let front = Front::start(kind, &fleet);
    // The new instance gets 75 a second, so this allows for several stalls.
    let lost = withdraws_a_broken_release(&fleet, &front, 2);
    assert!(lost <= 1000, "{lost} requests were lost");
    fleet.ok(&["status", "shop"]).expect_text("revision 1 serves, as revision 2 was withdrawn");

    fleet.write("plan.yaml", &plan(3, "judge: false"));
    let load = steady(&front);
    upgrade(&fleet, 3, 100).expect_code(0);
    assert!(load.stop().failed > 0);
    let after = steady(&front).stop();
    assert_eq!((versions(&fleet).as_str(), after.failed), ("333", after.sent));
}

#[test]
fn a_broken_release_is_withdrawn_behind_the_proxy() {
    a_broken_release_costs_little_and_without_the_judge_everything(Kind::Proxy);
}

#[test]
fn a_broken_release_is_withdrawn_behind_haproxy() {
    a_broken_release_costs_little_and_without_the_judge_everything(Kind::Haproxy);
}

#[test]
#[ignore = "it depends on time; `make bench-judge` runs it on an idle machine"]
fn a_broken_release_costs_at_most_60_requests_at_300_a_second() {
    let mut worst = 0;
    for (kind, replicas) in
        [Kind::Proxy, Kind::Haproxy].into_iter().flat_map(|it| [(it, 1), (it, 3)])
    {
        let fleet = installed(replicas, "");
        let front = Front::start(kind, &fleet);
        let lost =
            [2, 3, 4, 5, 6].map(|version| withdraws_a_broken_release(&fleet, &front, version));
        println!("{kind:?}, replicas {replicas}: lost {lost:?}");
        worst = lost.into_iter().fold(worst, u64::max);
    }
    assert!(worst <= 60);
}

#[test]
fn a_canary_catches_a_release_that_fails_a_fifth_and_passes_a_good_one() {
    for kind in [Kind::Proxy, Kind::Haproxy] {
        let fleet = installed(2, "canary: {traffic: 30%, wait: 1h}");
        let front = Front::start(kind, &fleet);
        let (old, load) = (serving(&fleet), steady(&front));
        upgrade(&fleet, 2, 20).expect_code(1).expect_text("30% of the traffic): bad; new failed");
        drop(load.stop());
        assert_eq!(serving(&fleet), old);
        fleet.ok(&["timeline", "shop"]).expect_text("canary step 1 of 1");
        let page = fleet.ok(&["timeline", "shop", "--html"]).stdout;
        let row = page.split("<tr").find(|row| row.contains("30% of the traffic): bad"));
        assert!(row.is_some_and(|row| row.contains("bar bad")), "{page}");

        fleet.write("plan.yaml", &plan(2, "canary: {traffic: 30%, wait: 0s, min_requests: 60}"));
        let load = steady(&front);
        upgrade(&fleet, 3, 0).expect_code(0).expect_text("passed; new failed 0 of");
        load.stop().assert_no_loss();
        assert!(answers(&rollout(&fleet)["legs"][0], "new")[0] >= 60);
    }
}

#[test]
fn a_release_behind_nginx_is_reported_as_not_judged() {
    let fleet = installed(1, "");
    let _front = Front::start(Kind::Nginx, &fleet);
    let plainly = "rollout: not judged; router nginx cannot see answers";
    upgrade(&fleet, 2, 100).expect_code(0).expect_text(plainly);
    fleet.ok(&["describe", "shop"]).expect_text(plainly);
    assert_eq!(rollout(&fleet)["legs"][0]["unjudgedRouters"][0], "nginx");
}

#[test]
fn reports_leave_out_what_does_not_apply_to_a_quiet_service_with_no_port() {
    let fleet = Fleet::start();
    fleet.agent("a");
    let plan = |seconds: u32, rollout: &str| {
        format!("name: app\nservices:\n  quiet: {{run: [sleep, '{seconds}'], {rollout}}}")
    };
    fleet.apply(&plan(600, ""));
    let said = fleet.try_apply(&plan(601, ""), &[]).expect_code(0).text();
    assert!(!said.contains("not judged"), "{said}");

    let refused = plan(602, "rollout: {canary: {instances: 2, wait: 0s, check: 'false'}}");
    let said = fleet.try_apply(&refused, &[]).expect_code(1).text();
    assert!(said.contains("more instances than `replicas`") && !said.contains("hint"), "{said}");
}

#[test]
fn a_release_that_crashes_after_it_was_ready_fails_long_before_its_time() {
    let fleet = installed(1, "canary: {wait: 1h}");
    let old = serving(&fleet);
    let apply = fleet.spawn(&["apply", "plan.yaml", "--var=version=2"]);
    let mut killed = Vec::new();
    for _ in 0..3 {
        let fresh = |it: &Instance| it.version == "2" && !killed.contains(&it.pid);
        let new = wait::some("it is ready", || serving(&fleet).into_iter().find(fresh));
        pids::signal(new.pid, Signal::KILL);
        killed.push(new.pid);
    }
    assert_eq!(apply.wait().code(), Some(1));
    assert!(
        apply.log().contains("soon after it was ready") && apply.log().contains("| listening"),
        "{}",
        apply.log()
    );
    assert_eq!((serving(&fleet), &rollout(&fleet)["withdrawn"]), (old, &Value::Bool(true)));
}

/// HAProxy withdraws no server for hanging, and counts no error until `timeout server`.
#[test]
fn a_release_that_answers_nothing_is_withdrawn_behind_haproxy() {
    let fleet = installed(1, "");
    let front = Front::start(Kind::Haproxy, &fleet);
    let Front::Haproxy(haproxy) = &front else { unreachable!() };
    let old = serving(&fleet);
    // It accepts connections, which is all that its probe asks.
    let mute = "import os, socket, sys, time\n\
        listener = socket.create_server(('', int(os.environ['PORT'])))\n\
        while not os.path.exists(sys.argv[1]): time.sleep(0.1)";
    let run = serde_json::json!(["python3", "-c", mute, fleet.path("end")]);
    let web = format!("{{run: {run}, port: auto}}");
    fleet.write("plan.yaml", &format!("name: shop\nservices:\n  web: {web}\n"));
    // Its clients give up soon, so that the old instance keeps getting requests.
    let (address, apply) = (haproxy.address(), fleet.spawn(&["apply", "plan.yaml"]));
    wait::until("the release is withdrawn", || {
        let mut client = std::net::TcpStream::connect(address).unwrap();
        std::io::Write::write_all(&mut client, b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
        client.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        _ = std::io::Read::read(&mut client, &mut [0]);
        apply.log().contains("is withdrawn")
    });
    // Its drain would else wait for the requests that it holds.
    fleet.write("end", "");
    assert_eq!(apply.wait().code(), Some(1));
    assert!(apply.log().contains("answers nothing"), "{}", apply.log());
    fleet.write("plan.yaml", &plan(1, ""));
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("is not fully installed:\nno changes");
    assert_eq!(serving(&fleet), old);
}
