//! Following a run.

use serde_json::Value;
use usher_testkit::Signal;

use super::{GATED, SLEEPER, one_node};
use crate::harness::{Fleet, Output, Store};

#[test]
fn ctrl_c_detaches_and_the_run_goes_on_and_keeps_others_out() {
    let fleet = one_node();
    fleet.write("gated.yaml", GATED);
    let apply = fleet.spawn(&["apply", "gated.yaml"]);
    apply.wait_for_log("waiting for gated/held/");
    apply.signal(Signal::INT);
    assert_eq!(apply.wait().code(), Some(130));
    assert!(apply.stderr().contains("usher wait gated"), "{}", apply.log());

    fleet.ok(&["status", "gated"]).expect_text("for held, which it needs");
    fleet.ok(&["status"]).expect_text("for held, which it needs");
    fleet.run(&["remove", "gated"]).expect_code(4).expect_text("usher cancel gated");

    fleet.write("open", "");
    fleet.ok(&["wait", "gated"]).expect_text("succeeded");
    fleet.ok(&["apply", "gated.yaml"]).expect_text("nothing to do");
}

#[test]
fn cancel_succeeds_and_whoever_followed_the_run_fails() {
    let fleet = one_node();
    fleet.try_apply(GATED, &["--detach"]).expect_code(0).expect_text("usher wait gated");
    let wait = fleet.spawn(&["wait", "gated"]);
    wait.wait_for_log("waiting for gated/held/");

    fleet.ok(&["cancel", "gated"]).expect_text("cancelled");
    assert_eq!(wait.wait().code(), Some(1));
    fleet.ok(&["cancel", "gated"]).expect_text("no run is under way");
}

#[test]
fn a_run_and_events_are_followed_through_a_change_of_leader_with_nothing_told_twice() {
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).start();
    fleet.agent("a");
    fleet.write("gated.yaml", GATED);
    let events = fleet.spawn(&["events", "--follow", "--json"]);
    let apply = fleet.spawn(&["apply", "gated.yaml"]);
    apply.wait_for_log("waiting for gated/held/");
    events.wait_for_log("run_started");

    fleet.coordinator(fleet.leader()).terminate();
    fleet.write("open", "");
    assert!(apply.wait().success(), "{}", apply.log());
    assert_eq!(apply.stdout().matches("  done").count(), 3, "{}", apply.log());

    events.wait_for_log("run_succeeded");
    events.signal(Signal::INT);
    assert_eq!(events.wait().code(), Some(130));
    let all = fleet.ok(&["events", "--json"]).stdout;
    assert!(all.starts_with(&events.stdout()), "followed:\n{}on record:\n{all}", events.stdout());
}

#[test]
fn a_failure_is_reported_with_its_status_last_lines_and_diagnosis() {
    let fleet = one_node();
    let plan = r#"name: app
jobs:
  migrate:
    run: seq -f 'line %g.' 100; printf '\033[2Jno such table\n'; exit 7
    diagnose: echo the schema is empty
"#;
    let failed = fleet.try_apply(plan, &[]).expect_code(1);
    for text in ["migrate", "status 7", "line 100.", "no such table", "the schema is empty"] {
        assert!(failed.stderr.contains(text), "{text}: {}", failed.text());
    }
    assert!(!failed.text().contains('\x1b') && !failed.text().contains("line 1."), "{failed:?}");

    fleet.run(&["wait", "app"]).expect_code(1).expect_text("the schema is empty");
    fleet.process("agent a").terminate();
    let described = fleet.ok(&["describe", "app/migrate"]);
    described.expect_text("status 7").expect_text("line 1.").expect_text("the schema is empty");
}

#[test]
fn an_automatic_rollback_does_not_make_a_failed_apply_a_success() {
    let fleet = one_node();
    fleet.apply(SLEEPER);
    let broken = format!("{SLEEPER}on_failure: rollback\njobs:\n  smoke: {{run: 'false'}}");
    fleet.try_apply(&broken, &[]).expect_code(1).expect_text("rolled back to revision 1");
    fleet.run(&["wait", "app"]).expect_code(1).expect_text("smoke");
    fleet.ok(&["wait", "app", "--run", "3"]).expect_text("rollback");
}

#[test]
fn a_plan_from_standard_input_is_applied_and_reported_as_json_lines() {
    let fleet = one_node();
    fleet.write("plan.yaml", SLEEPER);
    let output = Output::of(fleet.program("sh").args(["-c", "usher apply - --json < plan.yaml"]));
    let lines: Vec<Value> = output.expect_code(0).json_lines();
    assert_eq!((&lines[0]["plan"], &lines[0]["run"]), (&"app".into(), &"1".into()));
    assert_eq!(lines.last().unwrap()["run"]["state"], "succeeded");
}

#[test]
fn a_reader_that_has_gone_changes_no_verdict_and_causes_no_panic() {
    let fleet = one_node();
    fleet.write("plan.yaml", "name: app\njobs:\n  job: {run: 'false'}");
    for (line, code) in
        [("apply plan.yaml", 1), ("status app", 0), ("events", 0), ("completions bash", 0)]
    {
        // The reader closes its end before it lets usher start.
        let script = format!(
            "rm -f closed; {{ until test -e closed; do sleep 0.05; done; usher {line}; echo $? > status; }} \
             | {{ exec <&-; touch closed; }}"
        );
        let output = Output::of(fleet.program("sh").args(["-c", &script]));
        assert_eq!(fleet.read("status").trim(), code.to_string(), "{output:?}");
        assert!(!output.stderr.contains("panicked"), "{output:?}");
    }
}

#[test]
fn a_terminal_gets_a_live_display_and_a_pipe_gets_none() {
    let fleet = one_node();
    fleet.write("gated.yaml", GATED);
    let mut script = fleet.program("script");
    script.args(["-qefc", "stty cols 120 rows 30; usher apply gated.yaml", "/dev/null"]);
    let terminal = fleet.spawn_as("script", script.env("TERM", "xterm"));
    // Only the live display shows steps that have not started.
    terminal.wait_for_log("waiting for held, which it needs");
    fleet.write("open", "");
    assert!(terminal.wait().success());
    assert!(terminal.stdout().contains('\x1b') && terminal.stdout().contains("succeeded"));

    assert!(!fleet.ok(&["wait", "gated"]).text().contains(['\x1b', '\r']));
}

#[test]
fn a_failure_quotes_the_attempt_that_failed_and_not_one_that_was_stopped_for_it() {
    let fleet = Fleet::start();
    for node in ["a", "z"] {
        fleet.agent(node).wait_for_log("connected to the coordinator");
    }
    let plan = "name: both
jobs:
  check:
    replicas: all
    run: |
      if test $USHER_NODE = z; then echo BYSTANDER; touch began; exec sleep 3600; fi
      until test -e began; do sleep 0.05; done
      echo REAL; exit 7
"
    .replace("began", &fleet.path("began").to_string_lossy());
    let failed = fleet.try_apply(&plan, &[]).expect_code(1).expect_text("| REAL");
    assert!(!failed.text().contains("BYSTANDER"), "{}", failed.text());
}

#[test]
fn a_nodes_drain_tells_the_waits_that_last_and_leaves_out_the_others() {
    let fleet = Fleet::start();
    fleet.agent("a");
    let ready = "ready: {run: 'test $USHER_NODE = a || test -e go', timeout: 30s}";
    fleet.apply(&format!("name: shop\nservices:\n  web: {{run: sleep 600, {ready}}}"));
    fleet.agent("b");
    let drain = fleet.spawn(&["node", "drain", "a"]);
    drain.wait_for_log("on b to be ready");
    fleet.write("go", "");
    assert!(drain.wait().success());

    // A busy machine can make any one wait last, so this has several tries.
    let mut moves = [("a", "b"), ("b", "a")].into_iter().cycle();
    usher_testkit::wait::until("a drain leaves out the wait for no `prepare`", || {
        let (to, from) = moves.next().unwrap();
        fleet.ok(&["node", "resume", to]);
        let said = fleet.ok(&["node", "drain", from]).expect_text("has stopped").stdout;
        !said.contains("to be prepared")
    });
}
