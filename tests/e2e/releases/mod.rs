//! Releases that are judged, tried as canaries, paused and withdrawn.

mod canaries;
mod faults;
mod judge;

use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use usher_testkit::Load;

use crate::balancers::front::Front;
use crate::harness::{Fleet, Instance, Output, shop};

const PROMOTE: &str = "usher promote shop/web";

/// The plan `shop`, whose `web` has this `rollout` and fails `fail` percent of its requests.
fn plan(replicas: usize, rollout: &str) -> String {
    let rollout = if rollout.is_empty() { "null".into() } else { format!("{{{rollout}}}") };
    shop(replicas).replace("{version: 1}", "{version: 1, fail: 0}")
        + &format!("    env: {{FAIL: '${{{{ fail }}}}'}}\n    rollout: {rollout}\n")
}

/// Version 1 of [`plan`] on one node.
fn installed(replicas: usize, rollout: &str) -> Fleet {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply(&plan(replicas, rollout));
    fleet
}

#[track_caller]
fn upgrade(fleet: &Fleet, version: u32, fail: u32) -> Output {
    let (version, fail) = (format!("--var=version={version}"), format!("--var=fail={fail}"));
    fleet.run(&["apply", "plan.yaml", &version, &fail])
}

/// Begins an upgrade, and waits until it needs a promotion.
#[track_caller]
fn upgrade_until_promotion(fleet: &Fleet, version: u32) {
    fleet.ok(&["apply", "plan.yaml", "--detach", &format!("--var=version={version}")]);
    fleet.wait_for_text(&["status", "shop"], PROMOTE);
}

/// 300 requests a second, from four clients. One that has fallen behind catches up.
fn steady(front: &Front) -> Load {
    Load::of(|| {
        let (call, mut due) = (front.caller(), Instant::now());
        move || {
            due += Duration::from_secs(4) / 300;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            call("")
        }
    })
}

/// Those that get requests, by version. Asking them fails none.
fn serving(fleet: &Fleet) -> Vec<Instance> {
    let ask = |address| {
        let answer = usher_testkit::http::get(address, "/healthz").ok()?;
        Some(Instance::parse(answer.header("x-answered-by")?))
    };
    let mut all: Vec<_> = fleet.endpoints("shop/web").into_iter().filter_map(ask).collect();
    all.sort_by_key(|it| (it.version.clone(), it.pid));
    all
}

/// As in `112`.
fn versions(fleet: &Fleet) -> String {
    serving(fleet).into_iter().map(|it| it.version).collect()
}

/// What the last run did to `web`.
#[track_caller]
fn rollout(fleet: &Fleet) -> Value {
    fleet.json(&["describe", "shop/web"])["run"]["actions"][0].clone()
}

#[track_caller]
fn findings(fleet: &Fleet) -> Vec<Value> {
    rollout(fleet)["legs"].as_array().unwrap().iter().map(|leg| leg["finding"].clone()).collect()
}

/// A leg's requests and errors on the side `new` or `old`.
#[track_caller]
fn answers(leg: &Value, side: &str) -> [u64; 2] {
    ["requests", "errors"].map(|key| leg[side][key].as_str().unwrap().parse().unwrap())
}
