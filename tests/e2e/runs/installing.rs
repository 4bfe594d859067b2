//! Ways in which installs have gone wrong elsewhere.

use usher_testkit::wait;

use super::{fleet, log};
use crate::harness::{Fleet, Store};

#[test]
fn resources_outlive_their_users_and_go_in_reverse_order() {
    let fleet = fleet();
    let plan = "name: app
x-made: &made
  create: echo +$USHER_STEP >> log
  delete: echo -$USHER_STEP >> log
  cleanup: on_failure
resources:
  account: *made
  binding: {<<: *made, needs: account}
jobs:
  slow:
    needs: binding
    run: trap 'echo slow ends >> log; exit' TERM; touch running; sleep 600 & wait
  broken:
    run: until test -e running; do sleep 0.05; done; exit 7
  alert: {when: failure, run: echo alert >> log}
";
    fleet.try_apply(plan, &[]).expect_code(1).expect_text("status 7");
    assert_eq!(log(&fleet), ["+account", "+binding", "slow ends", "alert", "-binding", "-account"]);
}

#[test]
fn a_resource_that_a_running_service_needs_is_not_cleaned_up() {
    let fleet = fleet();
    fleet.apply(
        "name: app
resources:
  key: {create: touch key, delete: rm key, cleanup: on_success}
services:
  web: {needs: key, run: exec sleep 600}
",
    );
    assert!(fleet.path("key").exists());
    fleet.ok(&["describe", "app"]).expect_text("web may still use it");
    fleet.ok(&["remove", "app"]);
    assert!(!fleet.path("key").exists());
}

#[test]
fn a_failing_diagnosis_and_a_failing_delete_do_not_hide_the_first_error() {
    let fleet = fleet();
    let plan = "name: app
resources:
  account: {create: 'true', delete: exit 5, cleanup: on_failure}
jobs:
  hook: {needs: account, run: echo the real cause; exit 7, diagnose: exit 6}
";
    let report = fleet.try_apply(plan, &[]).expect_code(1);
    report.expect_text("the real cause").expect_text("status 6").expect_text("status 5");
    let failure = &fleet.json(&["status", "app"])["conditions"][2]["message"];
    assert!(failure.as_str().unwrap().contains("app/hook: it exited with status 7"), "{failure}");
}

#[test]
fn a_diagnosis_gets_the_ports_of_the_instance_that_failed() {
    let fleet = fleet();
    let plan = "name: app
services:
  web:
    run: echo $PORT $PORT_ADMIN >> log; exit 1
    restart: never
    port: auto
    ports: {admin: auto}
    diagnose: [sh, -c, 'echo ${PORT} ${PORT_ADMIN} >> log']
";
    fleet.try_apply(plan, &[]).expect_code(1);
    let [own, diagnosed] = log(&fleet).try_into().unwrap();
    assert_eq!((own.split_whitespace().count(), &own), (2, &diagnosed));
}

#[test]
fn an_install_that_is_killed_half_way_resumes_and_the_next_apply_is_accepted() {
    let fleet = Fleet::on(Store::Etcd);
    fleet.agent("a");
    let plan = |last: &str| {
        format!(
            "name: app
jobs:
  first: {{run: 'echo first >> log; until test -e go; do sleep 0.05; done'}}
  second: {{needs: first, run: echo {last} >> log}}
"
        )
    };
    fleet.write("plan.yaml", &plan("second"));
    let apply = fleet.spawn(&["apply", "plan.yaml"]);
    wait::equal("the first job", ["first"], || log(&fleet));
    fleet.run(&["apply", "plan.yaml"]).expect_code(4);

    apply.kill();
    assert!(fleet.coordinator(0).terminate().success());
    fleet.write("go", "");
    fleet.start_coordinator(0);
    fleet.leader();
    fleet.ok(&["wait", "app"]);
    assert_eq!(log(&fleet), ["first", "second"]);
    fleet.apply(&plan("third"));
    assert_eq!(log(&fleet), ["first", "second", "first", "third"]);
}

#[test]
fn a_job_of_two_phases_runs_once_in_a_run() {
    let fleet = fleet();
    let plan = "name: app
jobs:
  hook: {when: [install, failure], run: echo hook >> log}
  broken: {needs: hook, run: exit 1}
";
    fleet.try_apply(plan, &[]).expect_code(1);
    assert_eq!(log(&fleet), ["hook"]);
}

#[test]
fn a_cancel_ends_every_wait_and_nothing_more_starts() {
    let fleet = fleet();
    let plan = "name: app
services:
  never: {run: exec sleep 600, ready: {run: 'false'}}
  after: {needs: never, run: echo after >> log; exec sleep 600}
jobs:
  nowhere: {nodes: {role: none}, run: echo nowhere >> log}
";
    fleet.write("plan.yaml", plan);
    let apply = fleet.spawn(&["apply", "plan.yaml"]);
    let status = fleet.wait_for_text(&["status", "app"], "to be ready");
    status.expect_text("never, which it needs").expect_text("a node with role=none");

    fleet.ok(&["cancel", "app"]);
    assert_eq!(apply.wait().code(), Some(1));
    fleet.agent_with("b", &["--label", "role=none"]);
    let status = fleet.json(&["status", "app"]);
    for step in status["steps"].as_array().unwrap() {
        assert!(
            step["waits"] == serde_json::json!([]) && step["instances"] == step["waits"],
            "{step}"
        );
    }
    assert_eq!(fleet.read("log"), "");
}

#[test]
fn a_deadline_covers_a_job_that_never_gets_to_start() {
    let fleet = fleet();
    let plan = "name: app\njobs:\n  hook: {nodes: {role: db}, run: 'true', deadline: 1s}\n";
    fleet.try_apply(plan, &[]).expect_code(1).expect_text("a node with role=db");
}

#[test]
fn a_job_that_times_out_is_tried_again_only_as_often_as_allowed() {
    let fleet = fleet();
    let plan = "name: app\njobs:\n  hook: {run: exec sleep 600, timeout: 300ms, retries: 1}\n";
    fleet.try_apply(plan, &[]).expect_code(1).expect_text("timed out on a, at attempt 2");
}

#[test]
fn unquoted_text_arrives_as_typed() {
    let fleet = fleet();
    fleet.apply(
        "name: app
jobs:
  show:
    env: {A: no, B: 1.10}
    run: [sh, -c, 'echo $$A $$B $$0 $$1 >> log', 007, 12e3]
",
    );
    assert_eq!(log(&fleet), ["no 1.10 007 12e3"]);
}

#[test]
fn jobs_and_resources_that_run_once_share_a_node_and_those_for_all_reach_new_nodes() {
    let fleet = fleet();
    fleet.agent("b");
    fleet.apply(
        "name: app
resources:
  once: {create: echo $USHER_NODE >> once}
  everywhere: {replicas: all, create: touch cert-$USHER_NODE, delete: rm cert-$USHER_NODE}
jobs:
  one: {run: echo $USHER_NODE >> once}
  two: {run: echo $USHER_NODE >> once}
services:
  daemon: {replicas: all, needs: everywhere, run: test -e cert-$USHER_NODE && touch up-$USHER_NODE && exec sleep 600}
",
    );
    assert!(["a\n".repeat(3), "b\n".repeat(3)].contains(&fleet.read("once")));
    fleet.agent("c");
    wait::until("the daemon on the new node", || fleet.path("up-c").exists());
    fleet.ok(&["remove", "app"]);
    assert!(["a", "b", "c"].iter().all(|node| !fleet.path(&format!("cert-{node}")).exists()));
}
