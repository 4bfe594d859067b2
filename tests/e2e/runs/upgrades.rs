//! Applying a changed plan, rolling back, and removing.

use super::{conditions, fleet, log, pids};

/// Each command logs what it does, and the migration fails for the version `bad`.
const PLAN: &str = "name: app
vars: {version: one, replicas: 1}
resources:
  fixed: {create: echo +fixed >> log, delete: echo -fixed >> log}
  config: {needs: fixed, create: 'echo +config ${{ version }} >> log', delete: echo -config >> log}
services:
  web:
    version: ${{ version }}
    replicas: ${{ replicas }}
    needs: [migrate, undo]
    run: exec sleep 600
    ready: {run: 'true', timeout: 30s}
    pre_stop: [{run: echo -web >> log}]
jobs:
  migrate: {needs: config, run: 'echo migrate >> log; test ${{ version }} != bad'}
  undo: {needs: config, when: rollback, run: echo undo >> log}
  farewell: {when: remove, run: echo farewell >> log}
";

/// What the commands logged since the last call.
fn news(fleet: &crate::harness::Fleet) -> Vec<String> {
    let news = log(fleet);
    fleet.write("log", "");
    news
}

#[test]
fn an_upgrade_touches_only_what_changed_and_the_same_plan_again_does_nothing() {
    let fleet = fleet();
    fleet.apply(PLAN);
    assert_eq!(news(&fleet), ["+fixed", "+config one", "migrate"]);
    let first = pids(&fleet, "app", "web");

    let events = fleet.events("app");
    fleet.apply(PLAN);
    assert_eq!((fleet.events("app"), fleet.read("log")), (events, String::new()));

    fleet.try_apply(PLAN, &["--var", "replicas=2", "--skip", "migrate"]).expect_code(0);
    let scaled = pids(&fleet, "app", "web");
    assert!(scaled.len() == 2 && scaled.contains(&first[0]));
    assert_eq!(fleet.read("log"), "");
    fleet.try_apply(PLAN, &["--skip", "web"]).expect_code(2).expect_text("no such job");

    fleet.try_apply(PLAN, &["--var", "version=two", "--reset-vars"]).expect_code(0);
    assert_eq!(news(&fleet), ["+config two", "migrate", "-web", "-web"]);
    assert_eq!(fleet.json(&["status", "app"])["versions"]["app/web"], "two");

    fleet.ok(&["remove", "app"]);
    assert_eq!(news(&fleet), ["farewell", "-web", "-config", "-fixed"]);
    fleet.ok(&["remove", "app"]);
    fleet.run(&["status", "app"]).expect_code(2).expect_text("was removed");
}

#[test]
fn a_rollback_runs_only_its_own_jobs_and_never_returns_to_what_it_left() {
    let fleet = fleet();
    let version = || fleet.json(&["status", "app"])["versions"]["app/web"].clone();
    fleet.apply(PLAN);
    fleet.run(&["rollback", "app"]).expect_code(2).expect_text("no earlier revision");
    for name in ["version=two", "version=three"] {
        fleet.try_apply(PLAN, &["--var", name]).expect_code(0);
    }
    news(&fleet);

    fleet.ok(&["rollback", "app"]);
    assert_eq!(news(&fleet), ["+config two", "undo", "-web"]);
    fleet.ok(&["rollback", "app"]);
    assert_eq!(version(), "one");
    fleet.ok(&["rollback", "app", "--to", "3"]);
    assert_eq!(version(), "three");
}

#[test]
fn a_failed_upgrade_leaves_the_old_version_serving_and_can_roll_itself_back() {
    let fleet = fleet();
    fleet.apply(PLAN);
    let before = pids(&fleet, "app", "web");
    fleet.try_apply(PLAN, &["--var", "version=bad"]).expect_code(1);
    assert_eq!(conditions(&fleet.json(&["status", "app"])), [true, false, true]);
    news(&fleet);

    fleet
        .try_apply(&format!("{PLAN}on_failure: rollback\n"), &["--var", "version=bad"])
        .expect_code(1);
    assert_eq!(news(&fleet), ["migrate", "+config one", "undo"]);
    assert_eq!(conditions(&fleet.json(&["status", "app"])), [true, false, false]);
    assert_eq!(pids(&fleet, "app", "web"), before);
}

#[test]
fn a_failing_prepare_stops_an_upgrade_before_any_instance_drains() {
    let fleet = fleet();
    let plan = |prepare: &str| {
        format!(
            "name: app
services:
  db: {{on_node_loss: wait, prepare: {prepare}, run: exec sleep 600}}
"
        )
    };
    fleet.apply(&plan("exit 0"));
    let before = pids(&fleet, "app", "db");
    fleet
        .try_apply(&plan("echo no such release; exit 4"), &[])
        .expect_code(1)
        .expect_text("no such release");
    assert_eq!(pids(&fleet, "app", "db"), before);
    assert_eq!(fleet.drain_outcomes("app"), [""; 0]);
}

#[test]
fn steps_dropped_from_the_file_go_last() {
    let fleet = fleet();
    let job = "name: app\njobs:\n  last: {run: echo job >> log}\n";
    fleet.apply(&format!(
        "{job}resources:
  disk: {{create: 'true', delete: echo -disk >> log}}
services:
  old: {{needs: disk, run: exec sleep 600, pre_stop: [{{run: echo -old >> log}}]}}
"
    ));
    news(&fleet);
    fleet.apply(job);
    assert_eq!(news(&fleet), ["job", "-old", "-disk"]);
}

#[test]
fn a_failed_upgrade_stays_degraded_through_a_restart_and_its_remove_jobs_are_not_the_ones_run() {
    let fleet = fleet();
    fleet.apply(PLAN);
    let renamed = PLAN.replace("echo farewell", "echo never installed");
    fleet.try_apply(&renamed, &["--var", "version=bad"]).expect_code(1);
    fleet.ok(&["restart", "app/web"]);
    assert_eq!(conditions(&fleet.json(&["status", "app"])), [true, false, true]);
    news(&fleet);
    fleet.ok(&["remove", "app"]);
    assert_eq!(news(&fleet)[0], "farewell");
}

#[test]
fn an_apply_after_half_a_removal_is_an_install() {
    let fleet = fleet();
    let plan = "name: app
resources:
  stubborn: {create: 'true', delete: exit 3}
  db: {needs: stubborn, create: mkdir -p db, delete: rm -r db}
jobs:
  seed: {needs: db, when: install, run: touch db/seed}
";
    fleet.apply(plan);
    fleet.run(&["remove", "app"]).expect_code(1);
    assert_eq!(conditions(&fleet.json(&["status", "app"])), [false, false, true]);
    fleet.apply(plan);
    assert!(fleet.path("db/seed").exists());
}

#[test]
fn an_apply_after_a_cancelled_restart_runs_no_job_again() {
    let fleet = fleet();
    let plan = "name: app
jobs:
  migrate: {run: echo migrate >> log}
services:
  web: {prepare: while test -e hold; do sleep 0.05; done, run: exec sleep 600}
";
    fleet.apply(plan);
    fleet.write("hold", "");
    fleet.ok(&["restart", "app/web", "--detach"]);
    fleet.ok(&["cancel", "app"]);
    fleet.apply(plan);
    assert_eq!(log(&fleet), ["migrate"]);
}
