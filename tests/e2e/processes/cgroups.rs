//! What is left when a shim is killed, with a cgroup and without.

use std::sync::Arc;

use usher_testkit::Cgroup;

use super::*;

fn agent_in(fleet: &Fleet, cgroup: &Cgroup) -> Arc<usher_testkit::Process> {
    let agent =
        fleet.spawn_as("agent a", &mut behind(&cgroup.prefix(), &fleet.agent_command("a", &[])));
    agent.wait_for_log("connected to the coordinator");
    agent
}

/// Installs a service that does this at its first start. Returns its main process and its strays.
fn install(fleet: &Fleet, script: &str) -> (u32, Vec<u32>) {
    fleet.write("web.sh", &format!("[ -e main ] && exec sleep 600; echo $$ > main; {script}"));
    fleet.apply(
        "name: shop
services:
  web: {run: [sh, web.sh], ready: {run: test -s strays, timeout: 30s}}",
    );
    let strays = pids_in(fleet, "strays");
    let sleeps = |pid: &u32| fleet.read(&format!("/proc/{pid}/comm")) == "sleep\n";
    wait::until("the strays have settled", || strays.iter().all(sleeps));
    (pids_in(fleet, "main")[0], strays)
}

fn wait_until_dead(all: &[u32]) {
    wait::until("no stray is left", || !all.iter().copied().any(pids::is_running));
}

#[test]
fn an_orphan_with_no_session_or_environment_dies_with_its_shim_and_no_cgroup_is_left() {
    for agent_too in [false, true] {
        let fleet = Fleet::start();
        let cgroup = Cgroup::create(fleet.dir());
        let agent = agent_in(&fleet, &cgroup);
        let (main, strays) = install(&fleet, &format!("{STRAYS}; wait"));
        if agent_too {
            kill_together(&[agent.pid(), parent_of(main)]);
            // The next agent runs in another cgroup.
            fleet.agent("a");
        } else {
            kill_together(&[parent_of(main)]);
        }
        wait_until_dead(&strays);
        fleet.ok(&["remove", "shop"]);
        wait::matching("its cgroups are removed", || cgroup.children(), Vec::is_empty);
    }
}

#[test]
fn an_agent_clears_the_cgroup_of_a_killed_shim_that_nothing_names() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    let agent = agent_in(&fleet, &cgroup);
    let (main, strays) = install(&fleet, &format!("{STRAYS}; wait"));
    kill_together(&[agent.pid(), parent_of(main)]);
    fs::remove_dir_all(fleet.path("agent-a/nodes/a/processes")).unwrap();
    agent_in(&fleet, &cgroup);
    assert!(!strays.into_iter().any(pids::is_running));
}

#[test]
fn without_a_cgroup_a_killed_shims_processes_are_found_by_session_environment_and_parent() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    cgroup.forbid_more();
    agent_in(&fleet, &cgroup);
    let script = "
        env -i sleep 600 & a=$!
        setsid sleep 600 & b=$!
        (env -i setsid sleep 600 & echo $a $b $! > strays; wait) &
        wait";
    let (main, strays) = install(&fleet, script);
    kill_together(&[parent_of(main)]);
    wait_until_dead(&strays);
}

#[test]
fn without_a_cgroup_a_shim_still_leaves_no_descendant() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    cgroup.forbid_more();
    agent_in(&fleet, &cgroup);
    let (_, strays) = install(&fleet, &format!("trap exit TERM; {STRAYS}; wait"));
    fleet.ok(&["remove", "shop"]);
    assert_eq!(unreaped(&fleet, &strays), [0; 0]);
}

#[test]
fn a_main_process_that_has_changed_user_dies_with_its_shim_and_agent() {
    let fleet = Fleet::start();
    let cgroup = Cgroup::create(fleet.dir());
    let agent = agent_in(&fleet, &cgroup);
    let (main, _) = install(&fleet, "echo $$ > strays; exec setpriv --reuid=65534 sleep 600");
    kill_together(&[agent.pid(), parent_of(main)]);
    wait_until_dead(&[main]);
}
