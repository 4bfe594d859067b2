//! Ordinals, and the folders that belong to them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use usher_testkit::wait;

use super::{database, members};
use crate::harness::Fleet;

#[test]
fn replacements_keep_the_ordinals() {
    let fleet = Fleet::start();
    fleet.agent("a");
    let plan = |replicas| {
        database(&format!("replicas: {replicas}\nprepare: echo $USHER_ORDINAL >> prepared"))
    };
    fleet.apply(&plan(3));
    let old = members(&fleet, 3);
    fleet.try_apply(&plan(3), &["--var=version=2"]).expect_code(0);
    let new = members(&fleet, 3);
    assert!(old.keys().eq(&[0, 1, 2]) && new.keys().eq(old.keys()), "{old:?} {new:?}");
    assert!(new.values().all(|it| it.version == "2"));
    let mut prepared: Vec<String> = fleet.read("prepared").lines().map(Into::into).collect();
    prepared.sort();
    assert_eq!(prepared, ["0", "0", "1", "1", "2", "2"]);

    fleet.try_apply(&plan(2), &["--var=version=2"]).expect_code(0);
    assert!(members(&fleet, 2).keys().eq(&[0, 1]));
    assert!(!fleet.path("agent-a/state").exists(), "only a pinned service has a folder");
}

/// Its service notes each start in its folder, as another user if the test may change user.
fn diary(fleet: &Fleet) -> (String, u32) {
    fs::set_permissions(fleet.dir(), Permissions::from_mode(0o755)).unwrap();
    let own = rustix::process::geteuid();
    let uid = if own.is_root() { 65534 } else { own.as_raw() };
    let plan = format!(
        "name: shop
services:
  db:
    on_node_loss: wait
    user: '{uid}'
    prepare: echo prepared >> $USHER_STATE_DIR/diary
    run: echo started >> $USHER_STATE_DIR/diary; exec sleep 600
    ready: {{run: tail -1 $USHER_STATE_DIR/diary | grep started}}
"
    );
    (plan, uid)
}

#[test]
fn a_state_folder_is_its_users_and_outlives_the_plan_and_the_agents_own_files() {
    let fleet = Fleet::start();
    let (agent, (plan, uid)) = (fleet.agent("a"), diary(&fleet));
    fleet.apply(&plan);
    let folder = fleet.path("agent-a/state/shop/db/0").metadata().unwrap();
    assert_eq!((folder.uid(), folder.mode() & 0o777), (uid, 0o700));
    let mode = |name| fleet.path(name).metadata().unwrap().mode();
    assert_eq!((mode("agent-a") & 0o066, mode("agent-a/nodes") & 0o077), (0, 0));

    fleet.ok(&["remove", "shop"]);
    assert!(agent.terminate().success());
    fs::remove_dir_all(fleet.path("agent-a/nodes")).unwrap();
    fleet.agent("a").wait_for_log("connected to the coordinator");
    fleet.apply(&plan);
    assert_eq!(fleet.read("agent-a/state/shop/db/0/diary"), "prepared\nstarted\n".repeat(2));
}

#[test]
fn usher_up_finds_a_state_folder_again() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", &diary(&fleet).0);
    for starts in 1..=2 {
        let up = fleet.spawn(&["up", "plan.yaml"]);
        let diary = || {
            let place = fs::read_dir(fleet.path("data/up")).ok()?.next()?.ok()?.path();
            let diary = fs::read_to_string(place.join("state/shop/db/0/diary")).ok()?;
            Some(diary.matches("started").count())
        };
        wait::equal("it has started", Some(starts), diary);
        up.terminate();
        assert_eq!(diary(), Some(starts));
    }
}

#[test]
fn the_diagnosis_of_a_failed_run_is_told_the_ordinal_and_pid_of_its_suspect() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("unready", "");
    let diagnose = "diagnose: echo \"member $USHER_ORDINAL says $(cat ordinal-$USHER_PID)\"";
    let plan = database(&format!("ready: {{http: /healthz}}\ndeadline: 3s\n{diagnose}"));
    fleet.try_apply(&plan, &[]).expect_code(1).expect_text("member 0 says 0");
}
