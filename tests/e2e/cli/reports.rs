//! What the commands that only look say, to people and to programs.

use serde_json::json;

use super::{SLEEPER, instances, one_node};
use crate::harness::{Fleet, shop};

#[test]
fn status_as_json_has_conditions_versions_and_steps_with_their_defaults() {
    let fleet = one_node();
    fleet.apply(SLEEPER);
    let status = fleet.json(&["status", "app"]);

    let conditions = status["conditions"].as_array().unwrap();
    let answers: Vec<_> = conditions.iter().map(|it| json!([it["type"], it["status"]])).collect();
    assert_eq!(
        json!(answers),
        json!([["Available", true], ["Progressing", false], ["Degraded", false]])
    );
    assert!(conditions.iter().all(|it| it["reason"].is_string() && it["message"].is_string()));
    assert_eq!(status["versions"], json!({"app/sleeper": "1.10"}));
    let step = &status["steps"][0];
    assert_eq!(
        json!([step["name"], step["state"], step["ready"], step["waits"]]),
        json!(["sleeper", "ready", 1, []])
    );

    let id = step["instances"][0]["id"].as_str().unwrap();
    fleet.ok(&["status", "app"]).expect_text(id).expect_text("1/1").expect_text("1.10");
}

#[test]
fn only_a_drains_event_has_an_outcome() {
    let fleet = one_node();
    fleet.apply(&shop(1));
    let old = fleet.endpoints("shop/web");
    fleet.ok(&["restart", "shop/web"]).expect_text("unrouted");
    assert_ne!(fleet.endpoints("shop/web"), old);

    let events = fleet.events("shop");
    let with_outcome = events.iter().filter(|event| event.get("outcome").is_some());
    let drains: Vec<_> =
        with_outcome.map(|event| json!([event["kind"], event["outcome"]])).collect();
    assert_eq!(drains, [json!(["drain", "unrouted"])]);
    assert_eq!(fleet.ok(&["events", "shop"]).stdout.lines().count(), events.len());
    fleet.ok(&["runs", "shop"]).expect_text("install").expect_text("restart of web");
}

#[test]
fn endpoints_gives_the_port_that_is_asked_for() {
    let fleet = one_node();
    fleet.apply(&format!("{}    ports: {{admin: auto}}", shop(1)));
    let ports = &instances(&fleet, "shop")[0]["ports"];
    assert_eq!(fleet.ok(&["endpoints", "shop/web"]).stdout, format!("127.0.0.1:{}\n", ports[""]));
    let admin = fleet.ok(&["endpoints", "shop/web", "--port", "admin"]);
    assert_eq!(admin.stdout, format!("127.0.0.1:{}\n", ports["admin"]));
    fleet.run(&["endpoints", "shop/web", "--port", "amdin"]).expect_code(2).expect_text("admin");
}

#[test]
fn diff_says_what_would_change_without_changing_it_or_showing_a_secret() {
    let fleet = one_node();
    fleet.write("plan.yaml", SLEEPER);
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("not installed").expect_text("sleeper");
    fleet.apply(SLEEPER);
    assert_eq!(fleet.json(&["plan", "diff", "plan.yaml"])["steps"], json!([]));

    fleet.write("plan.yaml", &SLEEPER.replace("'1.10'", "'1.11', env: {KEY: hunter2}"));
    let diff =
        fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("1.10 -> 1.11").expect_text("KEY");
    assert!(!diff.text().contains("hunter2"));
    assert_eq!(fleet.json(&["plan", "diff", "plan.yaml"])["steps"][0]["action"], "roll");
    assert_eq!(fleet.json(&["status", "app"])["versions"]["app/sleeper"], "1.10");
}

#[test]
fn the_timeline_marks_the_critical_path_and_its_page_stands_alone() {
    let fleet = one_node();
    fleet.apply(
        r#"name: app
stages: [build, ship]
jobs:
  fetch: {stage: build, run: sleep 0.01}
  compile: {stage: build, needs: fetch, run: sleep 0.01}
  publish: {stage: ship, run: sleep 0.01}
  apologize: {stage: ship, run: 'true', when: failure}
"#,
    );
    let text = fleet.ok(&["timeline", "app"]).expect_text("stage ship").expect_text("to finish");
    text.expect_text("* Critical path: fetch → compile → publish\n");

    fleet.ok(&["timeline", "app", "--html", "run.html"]);
    let page = fleet.read("run.html");
    assert_eq!(page.matches("<g class=\"step ").count(), 4, "{page}");
    assert_eq!(page.matches("<path class=\"arrow needs").count(), 1, "{page}");
    assert!(!["<script", "<link", "src=", "@import"].iter().any(|it| page.contains(it)));
    assert_eq!(page.matches("href=").count(), page.matches("href=\"#").count(), "{page}");
    assert_eq!(fleet.ok(&["timeline", "app", "--html"]).stdout, page);
    assert_eq!(fleet.ok(&["timeline", "--html", "app"]).stdout, page);
}

#[test]
fn every_command_has_help_a_man_page_and_completions() {
    let fleet = Fleet::empty();
    fleet.ok(&["man", "pages"]);
    let completions = fleet.ok(&["completions", "bash"]).stdout;

    let help = fleet.ok(&["-h"]).stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").collect();
    assert!(names.contains(&"apply"), "{help}");
    for name in names {
        fleet.ok(&[name, "--help"]).expect_text("--coordinator");
        assert!(fleet.read(&format!("pages/usher-{name}.1")).contains(".SH SYNOPSIS"), "{name}");
        assert!(completions.contains(&format!("usher,{name})")), "{name}");
    }
}
