//! `usher plan check`, `graph` and `schema`, which need no coordinator.

use std::fs;

use crate::harness::{Fleet, Output};

const NAIVE: &str = include_str!("../../examples/incidents/webhook-deadlock.yaml");
const ORDERED: &str = include_str!("../../examples/incidents/webhook-ordered.yaml");

#[test]
fn check_refuses_a_deadlock_with_its_lines_and_a_fix_in_words_or_as_json() {
    let fleet = Fleet::empty();
    fleet.write("naive.yaml", NAIVE);
    let refusal = fleet.run(&["plan", "check", "naive.yaml"]).expect_code(2);
    refusal.expect_text("naive.yaml:4:10").expect_text("wait_for: [webhook]");
    let report = fleet.run(&["--json", "plan", "check", "naive.yaml"]).expect_code(2).json();
    assert_eq!(report["valid"], false);
    assert_eq!(report["diagnostics"][0]["problem"], "deadlock");
    assert_eq!(report["diagnostics"][0]["labels"][1]["line"], 14);
    fleet.run(&["plan", "check", "missing.yaml"]).expect_code(2).expect_text("missing.yaml");
}

#[test]
fn a_plan_saved_on_windows_and_piped_in_gives_the_same_graph() {
    let fleet = Fleet::empty();
    fleet.write("clean.yaml", ORDERED);
    let windows = format!("\u{feff}{}", ORDERED.replace('\n', "\r\n"));
    let bytes: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(fleet.path("windows.yaml"), bytes).unwrap();
    let piped = Output::of(fleet.program("sh").args(["-c", "usher plan graph - < windows.yaml"]));
    let clean = fleet.ok(&["plan", "graph", "clean.yaml"]).expect_text("flowchart");
    assert_eq!(piped.expect_code(0).stdout, clean.stdout);
    fleet.ok(&["plan", "graph", "clean.yaml", "--format", "dot"]).expect_text("digraph");
}

#[test]
fn endless_input_is_refused_at_the_size_limit() {
    let fleet = Fleet::empty();
    Output::of(fleet.program("sh").args(["-c", "yes | usher plan check -"]))
        .expect_code(2)
        .expect_text("limit");
}

#[test]
fn warnings_go_to_standard_error_and_do_not_fail_the_check() {
    let fleet = Fleet::empty();
    let plan =
        "name: ${{ name }}\nservices:\n  db: {run: a, port: auto}\n  web: {run: b $USHER_DB_ADDRS}";
    fleet.write("plan.yaml", plan);
    let output = fleet.ok(&["plan", "check", "plan.yaml", "--var", "name=shop"]);
    assert!(output.stderr.contains("is not set") && output.stdout.contains("shop"), "{output:?}");
}

#[test]
fn the_schema_is_json() {
    let schema = Fleet::empty().ok(&["plan", "schema"]).json();
    assert_eq!(schema["required"][0], "name");
}
