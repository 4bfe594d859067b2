//! The `exec` router. Its balancer is the folder `pool`, with a file for each endpoint.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use usher_testkit::{Process, Signal, pids, wait};

use super::{SERVICE, run_router};
use crate::harness::{Fleet, Instance, shop};
use crate::routing::installed;

const ADD: &str =
    r#"--add=echo "add $USHER_ENDPOINT" >> calls; mkdir -p pool; touch "pool/$USHER_ENDPOINT""#;
const REMOVE: &str = r#"--remove=echo "remove $USHER_ENDPOINT" >> calls; test ! -e broken || { echo 'no credentials' >&2; exit 7; }; rm -f "pool/$USHER_ENDPOINT""#;
const DRAINED: &str =
    r#"--drained=echo "drained $USHER_ENDPOINT" >> calls; exit "$(cat drained-status)""#;
const LIST: &str = "--list=echo list >> calls; mkdir -p pool; ls pool";

fn pool(fleet: &Fleet) -> Vec<SocketAddr> {
    let files = fs::read_dir(fleet.path("pool")).into_iter().flatten();
    let mut pool: Vec<_> =
        files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()).collect();
    pool.sort();
    pool
}

fn calls(fleet: &Fleet, kind: &str) -> usize {
    fleet.read("calls").lines().filter(|line| line.starts_with(kind)).count()
}

/// One instance, in the pool.
fn routed(flags: &[&str]) -> (Fleet, Instance) {
    let fleet = installed(&shop(1));
    run_router(&fleet, "exec", flags);
    wait::equal("it is in the pool", fleet.endpoints(SERVICE), || pool(&fleet));
    let instance = Instance::at(pool(&fleet)[0]);
    (fleet, instance)
}

#[test]
fn without_drained_a_drain_is_assumed_and_the_successor_is_added_first() {
    let (fleet, old) = routed(&[ADD, REMOVE]);
    fleet.ok(&["restart", SERVICE]);
    let (old, new) = (old.address, fleet.endpoints(SERVICE)[0]);
    assert!(
        fleet.read("calls").ends_with(&format!("add {new}\nremove {old}\n")),
        "{}",
        fleet.read("calls")
    );
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
}

#[test]
fn only_exit_0_from_drained_lets_the_instance_stop() {
    let (fleet, old) = routed(&[ADD, REMOVE, DRAINED]);
    fleet.write("drained-status", "1");
    let restart = fleet.spawn(&["restart", SERVICE]);
    wait::until("it has been asked again", || calls(&fleet, "drained") >= 3);
    fleet.write("drained-status", "9");
    fleet.wait_for_text(&["status", "shop"], "exited with status 9");
    assert!(old.is_running());

    fleet.write("drained-status", "0");
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_failing_command_is_retried_then_reported_and_never_a_confirmation() {
    let (fleet, old) = routed(&[ADD, REMOVE]);
    fleet.write("broken", "");
    let restart = fleet.spawn(&["restart", SERVICE]);
    fleet.wait_for_text(&["status", "shop"], "exited with status 7: no credentials");
    wait::until("it has been tried again", || calls(&fleet, "remove") >= 3);
    assert!(old.is_running());

    fleet.remove("broken");
    assert!(restart.wait().success());
    assert_eq!(pool(&fleet), fleet.endpoints(SERVICE));
}

#[test]
fn with_list_drift_is_repaired_with_no_coordinator_and_nothing_else_is_touched() {
    let fleet = installed(&shop(2));
    let (endpoints, stray) = (fleet.endpoints(SERVICE), "[::1]:9");
    fleet.write(&format!("pool/{}", endpoints[0]), "");
    run_router(&fleet, "exec", &[ADD, REMOVE, LIST]);
    wait::equal("the pool is complete", endpoints.clone(), || pool(&fleet));
    fleet.coordinator(0).kill();

    fs::rename(fleet.path(&format!("pool/{}", endpoints[1])), fleet.path(&format!("pool/{stray}")))
        .unwrap();
    wait::equal("the pool is repaired", endpoints.clone(), || pool(&fleet));
    assert!(!fleet.read("calls").contains(&format!(" {}\n", endpoints[0])));
}

#[test]
fn a_list_that_is_not_understood_changes_nothing() {
    let fleet = installed(&shop(1));
    run_router(&fleet, "exec", &[ADD, REMOVE, "--list=echo 127.0.0.1:9 web-1.internal"]);
    fleet.wait_for_text(&["status", "shop"], "web-1.internal");
    assert_eq!(fleet.read("calls"), "");
}

/// `--KEY=COMMAND` with a first step that waits while the file `hang-KEY-ENDPOINT` or `hang-KEY` exists.
fn hanging(flag: &str) -> String {
    let (key, command) = flag.trim_start_matches('-').split_once('=').unwrap();
    format!(
        r#"--{key}=echo "began {key} $USHER_ENDPOINT" >> calls
        while test -e hang-{key} -o -e "hang-{key}-$USHER_ENDPOINT"; do sleep 0.1; done; {command}"#
    )
}

/// A server outside any plan. It drains when it gets SIGTERM.
fn joined(fleet: &Fleet, address: SocketAddr) -> Arc<Process> {
    let port = address.port().to_string();
    let process = fleet.spawn(&[
        "exec",
        "--service",
        SERVICE,
        "--port",
        &port,
        "--drain-deadline=2m",
        "--",
        "server",
    ]);
    wait::until("it is an endpoint", || fleet.endpoints(SERVICE).contains(&address));
    process
}

#[test]
fn a_command_that_hangs_or_fails_holds_up_no_other_endpoint() {
    let fleet = Fleet::start();
    let [kept, leaving, no_add, no_remove, no_answer] = [(); 5].map(|()| usher_testkit::address());
    fleet.write(&format!("hang-add-{no_add}"), "");
    fleet.write(&format!("hang-remove-{no_remove}"), "");
    let drained = format!(r#"--drained=test "$USHER_ENDPOINT" != {no_answer} || exit 9"#);
    run_router(&fleet, "exec", &[&hanging(ADD), &hanging(REMOVE), &drained]);
    let _first = joined(&fleet, no_add);
    wait::until("its add hangs", || calls(&fleet, "began add") == 1);
    let [_kept, leaver, stuck, unanswered] =
        [kept, leaving, no_remove, no_answer].map(|at| joined(&fleet, at));
    wait::equal("the others are added", 4, || pool(&fleet).len());

    stuck.signal(Signal::TERM);
    unanswered.signal(Signal::TERM);
    wait::until("both removals have begun", || calls(&fleet, "began remove") == 2);
    leaver.terminate();
    assert!(!pool(&fleet).contains(&leaving));
    assert!(stuck.is_running() && unanswered.is_running());
}

#[test]
fn a_removal_waits_for_the_same_endpoints_add_and_the_last_one_for_any_add() {
    let fleet = Fleet::start();
    let [old, new, newer, last] = [(); 4].map(|()| usher_testkit::address());
    for address in [new, newer, last] {
        fleet.write(&format!("hang-add-{address}"), "");
    }
    run_router(&fleet, "exec", &[&hanging(ADD), REMOVE]);
    joined(&fleet, old);
    wait::equal("it is added", [old], || pool(&fleet));
    joined(&fleet, new);
    joined(&fleet, newer);
    wait::equal("both adds hang", 3, || calls(&fleet, "began add"));
    for address in [old, new] {
        pids::kill_tree(Instance::at(address).pid);
    }
    wait::equal("both are withdrawn", [newer], || fleet.endpoints(SERVICE));
    // This one's add shows that the router has heard of the withdrawals.
    joined(&fleet, last);
    wait::equal("its add hangs", 4, || calls(&fleet, "began add"));
    assert_eq!(calls(&fleet, "remove"), 0);

    fleet.remove(&format!("hang-add-{newer}"));
    wait::equal("the old one is replaced", [newer], || pool(&fleet));
    fleet.remove(&format!("hang-add-{last}"));
    wait::until("the last is added", || pool(&fleet).contains(&last));
    assert_eq!(calls(&fleet, "remove"), 1);
    fleet.remove(&format!("hang-add-{new}"));
    wait::equal("the other is removed", 2, || calls(&fleet, "remove"));
    wait::equal("only those that serve are left", fleet.endpoints(SERVICE), || pool(&fleet));
}

#[test]
fn without_list_an_instance_that_left_while_the_router_was_down_is_removed() {
    let fleet = installed(&shop(2));
    let router = run_router(&fleet, "exec", &[ADD, REMOVE]);
    wait::equal("both are added", 2, || pool(&fleet).len());
    router.kill();
    let (dead, before) = (Instance::at(pool(&fleet)[0]), pool(&fleet));
    fleet.write(&format!("unready-{}", dead.pid), "");
    fleet.wait_until_withdrawn(SERVICE, dead.address);
    run_router(&fleet, "exec", &[ADD, REMOVE]);
    wait::equal("it is removed", [before[1]], || pool(&fleet));
}

/// Stands in for the AWS CLI. A target's state is in `targets/`; a deregistered one is `draining`
/// until the test writes another state, or the name of an error.
const AWS: &str = r#"cd "$(dirname "$0")"; mkdir -p targets; echo "$2" >> calls
file=targets/$(echo "$*" | sed -n 's/.*Id=\([^,]*\),Port=\([0-9]*\).*/\1:\2/p')
state=$(cat "$file" 2>/dev/null)
case $2:$state in
  de*:[A-Z]*) echo "An error occurred ($state) when calling the $2 operation: no" >&2; exit 254 ;;
  register-targets:*) echo healthy > "$file" ;;
  wait:healthy) ;;
  deregister-targets:*) echo draining > "$file" ;;
  describe-target-health:) for it in targets/*; do ! grep -qsx healthy "$it" || basename "$it"; done ;;
  describe-target-health:*) echo "$state" ;;
  *) exit 252 ;;
esac
"#;

#[test]
fn the_aws_recipe_ends_a_drain_where_the_waiter_of_aws_does_and_never_calls_it_clean() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("aws", AWS);
    let recipe = include_str!("../../../examples/aws-target-group.yaml");
    let routers = &recipe[recipe.find("routers:").unwrap()..];
    let routers =
        routers.replace("aws elbv2", &format!("sh {} elbv2", fleet.path("aws").display()));
    fleet.apply(&(shop(1) + &routers.replace("${{ group }}", "shop")));
    for end in ["InvalidTarget", "unused"] {
        let old = Instance::at(fleet.endpoints(SERVICE)[0]);
        let state = format!("targets/{}", old.address);
        wait::equal("it is registered", "healthy\n", || fleet.read(&state));
        let restart = fleet.spawn(&["restart", SERVICE]);
        wait::equal("it is deregistered", "draining\n", || fleet.read(&state));
        fleet.write(&state, "Throttling");
        fleet.wait_for_text(&["status", "shop"], "(Throttling)");
        assert!(old.is_running());
        fleet.write(&state, end);
        assert!(restart.wait().success());
    }
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"; 2]);
}
