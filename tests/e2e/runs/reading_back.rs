//! `usher get`, and what becomes of the variables that a plan was given.

use serde_json::json;
use usher_testkit::Signal;

use super::fleet;
use crate::harness::Fleet;

const PLAN: &str = "name: app
# What to run.
vars:
  version: 'one' # Quoted.
  token:
services:
  web:
    version: ${{ version }}
    env: {TOKEN: '${{ token }}'}
    run: exec sleep 600
jobs:
  migrate: {run: 'test ${{ version }} != bad'}
";

/// What `usher get` prints, once applying that has changed nothing.
#[track_caller]
fn read_back(fleet: &Fleet) -> String {
    let text = fleet.ok(&["get", "app"]).stdout;
    fleet.write("got.yaml", &text);
    fleet.ok(&["apply", "got.yaml"]).expect_text("nothing to do");
    text
}

#[test]
fn what_get_prints_is_what_is_installed_after_a_scale_a_failure_and_a_rollback() {
    let fleet = fleet();
    fleet.run(&["get", "app"]).expect_code(2).expect_text("no plan app");
    fleet
        .try_apply(PLAN, &["--var=version=two", "--var=token=a: \"b\" $c ${{ d }}\n"])
        .expect_code(0);
    let first = read_back(&fleet);
    assert!(first.contains("# What to run.\nvars:\n  version: \"two\" # Quoted.\n"), "{first}");

    fleet.ok(&["scale", "app/web", "2"]);
    let scaled = read_back(&fleet);
    assert_eq!(scaled.replace("    replicas: 2\n", ""), first);
    assert_eq!(fleet.ok(&["get", "app", "--revision", "1"]).stdout, first);
    fleet.run(&["get", "app", "--revision", "9"]).expect_code(2).expect_text("no revision 9");

    fleet.try_apply(PLAN, &["--reuse-vars", "--var=version=bad"]).expect_code(1);
    assert_eq!(fleet.ok(&["get", "app"]).expect_text("--revision 3").stdout, scaled);
    fleet
        .ok(&["get", "app", "--revision", "3"])
        .expect_text("\"bad\"")
        .expect_text("not succeeded");
    fleet.ok(&["rollback", "app"]);
    assert_eq!(read_back(&fleet), scaled);

    let runs = fleet.json(&["runs", "app"]);
    assert_eq!(runs["runs"][2]["versions"], json!({"web": "bad"}));
    assert_eq!(runs["runs"][3]["vars"], json!(["token", "version"]));
    let table = fleet.ok(&["runs", "app"]).expect_text("web=two").expect_text("token,version");
    assert!(!table.text().contains("$c") && !runs.to_string().contains("$c"));
}

#[test]
fn a_plan_is_read_back_however_it_was_written() {
    let fleet = fleet();
    let plans = [
        r#"{"name": "app", "services": {"web": {"run": ["sleep", "600"], "replicas": 0, "env": {"A": "${{ v }}"}}}}"#,
        "{name: app, vars: {}, services: {web: {run: [echo, '${{ v }}'], replicas: 0}}}",
        "name: app\nvars:\n  v: |\n    long\nservices:\n  web: {run: x, replicas: 0, version: '${{ v }}'}",
    ];
    for plan in plans {
        fleet.try_apply(plan, &["--var=v=a$b"]).expect_code(0);
        assert!(read_back(&fleet).contains("$b"));
    }

    // No one spelling suits both places.
    let both = "name: app\nvars: {v: x}
services:\n  web: {run: [echo, '${{ v }}'], env: {A: '${{ v }}'}, replicas: 0}";
    fleet.try_apply(both, &["--var=v=a$b"]).expect_code(0);
    let text = fleet.ok(&["get", "app"]).expect_text("--reuse-vars").stdout;
    fleet.try_apply(&text, &[]).expect_code(2);
    fleet.try_apply(&text, &["--reuse-vars"]).expect_code(0).expect_text("nothing to do");
    assert_eq!(fleet.json(&["get", "app"])["vars"], json!({"v": "a$b"}));

    let shared = "name: app
services:
  web: &base {run: [sleep, '600'], replicas: '${{ n }}', needs: []}
  worker: {<<: *base}";
    fleet.try_apply(shared, &["--var=n=0"]).expect_code(0);
    for (service, count) in [("app/worker", "1"), ("app/web", "2")] {
        fleet.ok(&["scale", service, count]);
        read_back(&fleet);
    }
}

#[test]
fn an_apply_drops_no_variable_unasked_and_a_comment_makes_no_revision() {
    let fleet = fleet();
    let version = || fleet.json(&["status", "app"])["versions"]["app/web"].clone();
    let apply = |plan: &str, flags: &[&str]| fleet.try_apply(plan, flags);
    apply(PLAN, &["--reuse-vars", "--var=version=hush", "--var=token=t"]).expect_code(0);

    let refusal = apply(PLAN, &["--var=token=t"]).expect_code(2).expect_text("for version,");
    assert!(!refusal.expect_text("--reset-vars").text().contains("hush"));
    let diff = |flags: &[&str]| fleet.ok(&[&["plan", "diff", "plan.yaml"], flags].concat());
    diff(&["--var=token=t"]).expect_text("needs --reuse-vars or --reset-vars");
    assert!(
        !diff(&["--var=token=t", "--reset-vars"]).expect_text("rolls").text().contains("--reuse")
    );
    diff(&["--reuse-vars"]).expect_text("no changes");
    apply(PLAN, &["--reuse-vars", "--reset-vars"]).expect_code(2);

    let events = fleet.events("app");
    apply(&format!("{PLAN}# Later.\n"), &["--reuse-vars"]).expect_code(0);
    assert_eq!(fleet.events("app"), events);
    assert_eq!(fleet.json(&["get", "app"])["revision"], "1");
    assert!(read_back(&fleet).contains("# Later."));
    apply(PLAN, &["--var=token=t"]).expect_code(2);

    let tokenless = PLAN.replace("  token:\n", "").replace("'${{ token }}'", "none");
    apply(&tokenless, &["--reuse-vars"]).expect_code(0);
    assert_eq!(fleet.json(&["get", "app"])["vars"], json!({"version": "hush"}));
    apply(&tokenless, &["--reset-vars"]).expect_code(0);
    assert_eq!(version(), "one");
    apply(&tokenless, &["--var=version=two"]).expect_code(0);
    apply(&tokenless.replace("'one'", "three"), &[]).expect_code(0);
    assert_eq!(version(), "three");
}

#[test]
fn up_drops_no_variable_unasked_either() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", PLAN);
    let up = |flags: &[&str]| {
        let up = fleet.spawn(&[&["up", "plan.yaml"], flags].concat());
        up.wait_for_log("app is up");
        assert_eq!(fleet.json(&["status", "app"])["versions"]["app/web"], "two");
        up.signal(Signal::INT);
        assert!(up.wait().success());
    };
    up(&["--var=version=two", "--var=token=t"]);
    fleet.run(&["up", "plan.yaml", "--var=token=t"]).expect_code(2).expect_text("--reuse-vars");
    up(&["--reuse-vars"]);
}

#[test]
fn an_edit_of_what_get_prints_keeps_the_variables_and_rewrites_no_run() {
    let fleet = fleet();
    fleet.try_apply(PLAN, &["--var=version=two", "--var=token=t"]).expect_code(0);
    let edited = fleet.ok(&["get", "app"]).stdout.replace("sleep 600", "sleep 601");
    fleet.try_apply(&edited, &[]).expect_code(0);
    fleet.try_apply(&edited, &["--var=version=two", "--var=token=t"]).expect_text("nothing to do");
    assert_eq!(fleet.json(&["runs", "app"])["runs"][1]["vars"], json!(["version"]));

    fleet.try_apply(&edited.replace("601", "602"), &[]).expect_code(0);
    fleet.try_apply(PLAN, &["--var=token=t"]).expect_code(2).expect_text("for version,");
    fleet.try_apply(PLAN, &["--reuse-vars", "--var=token=t"]).expect_code(0);
    assert_eq!(fleet.json(&["status", "app"])["versions"]["app/web"], "two");
}
