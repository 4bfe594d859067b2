//! Named leases: two holders never overlap, and each has a higher token.

mod crowd;
mod host_loss;
mod killed;
mod run;
mod singleton;

use serde_json::Value;
use usher_testkit::{pids, wait};

use crate::harness::{Fleet, Store};

/// Takes a file lock, which stays taken until the last of its descendants is dead. It ignores SIGTERM.
const HOLDER: &str = r#"
    exec 9> lock
    flock -n 9 || echo $USHER_FENCING_TOKEN >> overlaps
    trap '' TERM
    setsid sleep 600 &
    echo $USHER_FENCING_TOKEN $$ $USHER_NODE >> holders
    wait"#;

/// For a lease that passes on while its holder depends on the shim to kill it. The shim has a fifth
/// of this to do so, which must outlast a stall.
const PASSING_TTL: &str = "16s";

#[derive(Clone, Debug, PartialEq, Eq)]
struct Holder {
    token: u64,
    pid: u32,
    /// Empty under `usher lease run`.
    node: String,
}

/// All that have started, in order.
fn holders(fleet: &Fleet) -> Vec<Holder> {
    let parse = |line: &str| {
        let mut words = line.split(' ');
        let (token, pid) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Holder { token, pid, node: words.next().unwrap_or_default().to_owned() })
    };
    fleet.read("holders").lines().filter_map(parse).collect()
}

/// Waits until the latest holder runs and is one that `accept` takes.
#[track_caller]
fn holder(fleet: &Fleet, accept: impl Fn(&Holder) -> bool) -> Holder {
    let fits = |holder: &Holder| pids::is_running(holder.pid) && accept(holder);
    let all =
        wait::matching("a holder runs", || holders(fleet), |all| all.last().is_some_and(fits));
    all.last().unwrap().clone()
}

#[track_caller]
fn assert_no_overlap(fleet: &Fleet) {
    let all = holders(fleet);
    assert_eq!(fleet.read("overlaps"), "", "these started beside another: {all:?}");
    assert!(all.is_sorted_by_key(|holder| holder.token), "{all:?}");
}

/// The lease as the leader lists it.
#[track_caller]
fn listed(fleet: &Fleet, name: &str) -> Option<Value> {
    let list =
        wait::matching("a leader", || fleet.run(&["--json", "lease", "list"]), |o| o.succeeded());
    list.json()["leases"].as_array().unwrap().iter().find(|lease| lease["name"] == name).cloned()
}

#[track_caller]
fn listed_token(fleet: &Fleet, name: &str) -> Option<u64> {
    listed(fleet, name).map(|lease| lease["token"].as_str().unwrap().parse().unwrap())
}
