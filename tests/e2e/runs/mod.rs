//! Runs: stages, jobs, resources, failure, upgrade, rollback and removal.

mod across;
mod guestbook;
mod incidents;
mod installing;
mod preparing;
mod reading_back;
mod reports;
mod scaling;
mod upgrades;

use serde_json::Value;

use crate::harness::Fleet;

/// A coordinator and the agent `a`.
fn fleet() -> Fleet {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet
}

/// The words that the plan's commands have appended to the file `log`.
fn log(fleet: &Fleet) -> Vec<String> {
    fleet.read("log").lines().map(str::to_owned).collect()
}

/// Available, Progressing and Degraded.
fn conditions(status: &Value) -> Vec<bool> {
    let conditions = status["conditions"].as_array().expect("conditions");
    let types: Vec<_> = conditions.iter().map(|condition| condition["type"].clone()).collect();
    assert_eq!(types, ["Available", "Progressing", "Degraded"]);
    conditions.iter().map(|condition| condition["status"].as_bool().expect("a boolean")).collect()
}

fn step(status: &Value, name: &str) -> Value {
    let steps = status["steps"].as_array().expect("steps");
    steps.iter().find(|step| step["name"] == name).cloned().unwrap_or_default()
}

fn pids(fleet: &Fleet, plan: &str, service: &str) -> Vec<Value> {
    let step = step(&fleet.json(&["status", plan]), service);
    step["instances"].as_array().expect("instances").iter().map(|it| it["pid"].clone()).collect()
}
