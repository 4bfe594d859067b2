//! The operator's commands: what they print and how they exit.

mod bad_input;
mod following;
mod grpcurl;
mod logs;
mod reports;
mod run;
mod text;

use serde_json::Value;

use crate::harness::Fleet;

/// The plan `gated`, whose run lasts until the file `open` exists.
const GATED: &str = "name: gated
jobs:
  first: {run: 'true'}
  held: {needs: first, run: 'until test -e open; do sleep 0.05; done'}
  last: {needs: held, run: 'true'}
";

const SLEEPER: &str = "name: app
services:
  sleeper: {run: [sleep, '600'], version: '1.10', ready: {run: 'true', timeout: 30s}}
";

fn one_node() -> Fleet {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet
}

/// Those of a plan's first step.
fn instances(fleet: &Fleet, plan: &str) -> Vec<Value> {
    fleet.json(&["status", plan])["steps"][0]["instances"].as_array().unwrap().clone()
}
