//! A store that is the wrong one, too new, full or idle.

use usher_testkit::{Load, Signal, http, pids, wait};

use super::{instances, open_shop};
use crate::harness::{Fleet, Instance, Store, shop};

#[test]
fn agents_and_routers_hold_still_before_an_empty_store() {
    let fleet = Fleet::start();
    let load = Load::start(open_shop(&fleet));
    let listen = usher_testkit::address();
    let flag = format!("--listen={listen}");
    let router = fleet.spawn(&["router", "run", "http", "--service=shop/web", "--id=own", &flag]);
    wait::until("it routes", || http::get(listen, "/").is_ok_and(|got| got.status == 200));
    let before = instances(&fleet);

    assert!(fleet.coordinator(0).terminate().success());
    let wrong = fleet.spawn_as("wrong", fleet.coordinator_command(0).arg("--data-dir=empty"));
    fleet.process("agent a").wait_for_log("holding still");
    router.wait_for_log("holding still");
    assert_eq!(http::get(listen, "/").unwrap().status, 200);

    assert!(wrong.terminate().success());
    fleet.start_coordinator(0);
    fleet.leader();
    assert_eq!(instances(&fleet), before);
    fleet.ok(&["restart", "shop/web"]);
    load.stop().assert_no_loss();
}

#[test]
fn a_coordinator_refuses_a_store_of_a_newer_format() {
    let fleet = Fleet::builder().store(Store::Etcd).prepare();
    fleet.etcd().ctl(&["put", "/usher/data/meta", r#"{"format": 99}"#]);
    let coordinator = fleet.start_coordinator(0);
    assert_eq!(coordinator.wait().code(), Some(2));
    assert!(coordinator.stderr().contains("upgrade usher"));
}

#[test]
fn a_full_etcd_fails_an_apply_clearly_and_stops_nothing() {
    let fleet = Fleet::on(Store::Etcd);
    let load = Load::start(open_shop(&fleet));
    let before = instances(&fleet);

    fleet.etcd().set_full(true);
    let upgrade = ["apply", "plan.yaml", "--var=version=2"];
    assert!(!fleet.run(&upgrade).expect_text("store is full").succeeded());
    assert_eq!(instances(&fleet), before);
    fleet.ok(&["backup", "full.backup"]);

    fleet.etcd().set_full(false);
    wait::until("an apply succeeds", || fleet.run(&upgrade).succeeded());
    assert!(instances(&fleet).iter().all(|instance| instance.version == "2"));
    load.stop().assert_no_loss();
}

#[test]
fn a_full_etcd_kills_no_singleton_and_hides_no_crash() {
    let fleet = Fleet::builder().store(Store::Etcd).node_ttl("8s").start();
    fleet.agent("a");
    fleet.apply(&format!("{}    restart: never\n", shop(1)));
    let ticking = "while sleep 1; do echo $$ >> ticks; done";
    fleet.apply(&format!("name: cron\nservices:\n  tick: {{run: '{ticking}', singleton: true}}"));

    fleet.etcd().set_full(true);
    pids::signal(Instance::at(fleet.endpoints("shop/web")[0]).pid, Signal::KILL);
    let available = || fleet.json(&["status", "shop"])["conditions"][0]["status"].clone();
    wait::equal("the crash shows", false, available);
    fleet.ok(&["status"]).expect_text("store is full");
    let ticks = || fleet.read("ticks").lines().map(str::to_owned).collect::<Vec<_>>();
    let before = ticks().len();
    wait::until("its lease has had to be renewed", || ticks().len() > before + 20);

    fleet.etcd().set_full(false);
    fleet.ok(&["restart", "shop/web"]);
    assert!(ticks().windows(2).all(|pair| pair[0] == pair[1]), "the holder was restarted");
}

#[test]
fn an_idle_fleet_writes_nothing() {
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).node_ttl("15s").start();
    fleet.agent("a");
    let probed = "  probed:
    run: sleep 600
    ready: {run: echo >> probes, interval: 1s, timeout: 30s}
";
    fleet.apply(&(shop(1) + probed));
    let holder = fleet.spawn(&[
        "lease",
        "run",
        "idle",
        "--ttl=15s",
        "--",
        "sh",
        "-c",
        "echo held; sleep 600",
    ]);
    holder.wait_until("it holds the lease", || holder.stdout().contains("held"));

    // Over 6 s of probes, in which the agent and the holder both renew. Whatever the run's end
    // still had to store spoils one such spell, and a write for each heartbeat spoils them all.
    wait::until("a spell passes without a write", || {
        let (revision, probes) = (fleet.etcd().revision(), fleet.read("probes").len());
        fleet.apply(&(shop(1) + probed));
        fleet.ok(&["status"]);
        wait::until("it has been probed", || fleet.read("probes").len() > probes + 6);
        fleet.etcd().revision() == revision
    });
}
