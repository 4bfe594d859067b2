//! A holder whose shim is killed together with what started it. Nothing renews the lease then, so
//! all of the holder must die with no help from them.

use usher_testkit::Cgroup;

use super::*;
use crate::harness::Output;
use crate::processes::{behind, kill_together, parent_of, pids_in};

const AS_NOBODY: &str = "setpriv --reuid=65534";

/// Each of its processes shares the lock. Waits until `count` of them sleep.
fn hold(fleet: &Fleet, cgroup: &Cgroup, script: &str, count: usize) -> [u32; 2] {
    let script = format!("exec 9> lock; flock 9; echo $PPID > shim; {script}");
    let run = fleet.command(&["lease", "run", "billing", "--ttl=1h", "--", "sh", "-c", &script]);
    let run = fleet.spawn_as("holder", &mut behind(&cgroup.prefix(), &run));
    let sleeps = |pid: &u32| fleet.read(&format!("/proc/{pid}/comm")) == "sleep\n";
    let sleepers = || pids::users_of(fleet.dir()).into_iter().filter(sleeps).count();
    wait::equal("all its processes run", count, sleepers);
    assert!(!is_unlocked(fleet));
    [run.pid(), pids_in(fleet, "shim")[0]]
}

fn is_unlocked(fleet: &Fleet) -> bool {
    Output::of(fleet.program("flock").args(["-n", "lock", "true"])).succeeded()
}

fn guard_of(fleet: &Fleet, shim: u32) -> Vec<u32> {
    let is_guard = |pid: &u32| fleet.read(&format!("/proc/{pid}/cmdline")) == "lease\0guard\0";
    pids::children(shim).into_iter().filter(is_guard).collect()
}

#[test]
fn with_a_cgroup_no_process_of_the_holder_escapes() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    let script = format!("(env -i setsid sleep 600 &); exec {AS_NOBODY} sleep 600");
    kill_together(&hold(&fleet, &cgroup, &script, 2));
    wait::until("the holder is dead", || is_unlocked(&fleet));
    wait::matching("its cgroup is removed", || cgroup.children(), Vec::is_empty);
}

#[test]
fn without_one_its_children_die_though_it_has_changed_user() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    cgroup.forbid_more();
    let script = format!("setsid sleep 600 & env -i sleep 600 & exec {AS_NOBODY} env -i sleep 600");
    kill_together(&hold(&fleet, &cgroup, &script, 3));
    wait::until("the holder is dead", || is_unlocked(&fleet));
}

#[test]
fn with_every_process_of_usher_killed_the_kernel_ends_its_process_group() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    cgroup.forbid_more();
    let script = format!("{AS_NOBODY} sleep 600 & exec {AS_NOBODY} sleep 600");
    let [run, shim] = hold(&fleet, &cgroup, &script, 2);
    kill_together(&[vec![run], guard_of(&fleet, shim), vec![shim]].concat());
    wait::until("the holder is dead", || is_unlocked(&fleet));
}

#[test]
fn what_has_left_that_group_dies_before_the_next_holder_on_its_machine_starts() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    let [run, shim] = hold(&fleet, &cgroup, "setsid sleep 600 & wait", 1);
    kill_together(&[vec![run], guard_of(&fleet, shim), vec![shim]].concat());
    let next = fleet.command(&["lease", "run", "other", "--", "flock", "-n", "lock", "true"]);
    Output::of(&mut behind(&cgroup.prefix(), &next)).expect_code(0);
}

#[test]
fn a_singletons_children_die_with_its_agent_and_shim() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.write("holder.sh", HOLDER);
    fleet.apply("name: shop\nservices:\n  cron: {run: [sh, holder.sh], singleton: true}");
    kill_together(&[agent.pid(), parent_of(holder(&fleet, |_| true).pid)]);
    wait::until("the holder is dead", || is_unlocked(&fleet));
}
