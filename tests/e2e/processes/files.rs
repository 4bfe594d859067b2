//! An agent's files are deleted, or its disk is full.

use usher_testkit::Signal;

use super::*;

const NODE: &str = "agent-a/nodes/a";
const SERVICE: &str = "name: shop
services:
  web: {run: echo $$ >> starts; exec sleep 600, stop: {grace: 10m}}";

fn rejoin(fleet: &Fleet) {
    fleet.agent("a").wait_for_log("connected to the coordinator");
}

/// Deletes what a pattern matches in the node's folder.
fn delete(fleet: &Fleet, pattern: &str) {
    let mut remove = fleet.program("sh");
    crate::harness::Output::of(remove.args(["-c", &format!("rm -r {NODE}/{pattern}")]))
        .expect_code(0);
}

#[track_caller]
fn assert_ran_once_and_stops(fleet: &Fleet) {
    let starts = pids_in(fleet, "starts");
    assert!(pids::is_running(starts[0]), "it was stopped");
    fleet.wait_for_text(&["--json", "status", "shop"], &starts[0].to_string());
    fleet.ok(&["remove", "shop"]);
    assert!(!pids::is_running(starts[0]), "it still runs");
    assert_eq!(pids_in(fleet, "starts"), starts[..1]);
}

#[test]
fn a_service_whose_fifo_is_deleted_can_be_stopped() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply(SERVICE);
    delete(&fleet, "processes/*/*/control");
    assert_ran_once_and_stops(&fleet);
}

#[test]
fn the_next_agent_finds_a_service_whose_files_are_deleted() {
    for pattern in ["processes", "processes/*/*/claim.json", "processes/*/*/lock"] {
        let fleet = Fleet::start();
        let agent = fleet.agent("a");
        fleet.apply(SERVICE);
        agent.kill();
        delete(&fleet, pattern);
        rejoin(&fleet);
        assert_ran_once_and_stops(&fleet);
    }
}

#[test]
fn a_job_whose_folder_is_deleted_is_not_run_again() {
    for deleted_after_its_end in [false, true] {
        let fleet = Fleet::start();
        let agent = fleet.agent("a");
        let job = "echo $$ >> starts; until [ -e go ]; do sleep 0.05; done";
        fleet.write("plan.yaml", &format!("name: shop\njobs:\n  migrate:\n    run: {job}"));
        let apply = fleet.spawn(&["apply", "plan.yaml"]);
        let starts = pids_in(&fleet, "starts");
        let shim = parent_of(starts[0]);
        agent.kill();
        if !deleted_after_its_end {
            delete(&fleet, "processes");
        }
        fleet.write("go", "");
        wait::until("its shim has ended", || !pids::is_running(shim));
        if deleted_after_its_end {
            delete(&fleet, "processes");
        }
        rejoin(&fleet);
        assert_eq!(apply.wait().success(), !deleted_after_its_end);
        assert_eq!(pids_in(&fleet, "starts"), starts);
    }
}

#[test]
fn a_running_agent_writes_a_deleted_journal_again() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(SERVICE);
    delete(&fleet, "journal");
    agent.signal(Signal::HUP);
    wait::until("it is back", || agent.log().matches("connected to the coordinator").count() > 1);
    assert_ran_once_and_stops(&fleet);
}

#[test]
fn an_agent_that_has_lost_its_journal_stops_what_it_named_before_that_starts_again() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.apply(SERVICE);
    let first = pids_in(&fleet, "starts")[0];
    agent.kill();
    delete(&fleet, "journal");
    rejoin(&fleet);
    assert!(!pids::is_running(first));
}

#[test]
fn a_disk_with_no_room_for_the_pid_stops_nothing_at_a_reload_and_gets_the_pid_later() {
    let fleet = Fleet::start();
    let processes = format!("{NODE}/processes");
    fs::create_dir_all(fleet.path(&processes)).unwrap();
    // Three pages: for this file, the claim, and the exit status.
    let mount = r#"mount -t tmpfs -o nr_blocks=3 tmpfs "$0"; echo > "$0/filler"; exec "$@""#;
    let prefix = ["unshare", "--mount", "sh", "-ec", mount, &processes].map(str::to_owned);
    let agent = fleet.spawn_as("agent a", &mut behind(&prefix, &fleet.agent_command("a", &[])));
    agent.wait_for_log("connected to the coordinator");
    fleet.apply(SERVICE);
    let seen = fleet.path(&format!("/proc/{}/cwd/{processes}", agent.pid()));
    let has_pid = || {
        let mut units = fs::read_dir(&seen).unwrap();
        units.any(|unit| unit.unwrap().path().join("1/started.json").exists())
    };
    assert!(!has_pid());

    agent.signal(Signal::HUP);
    wait::until("it is back", || agent.log().matches("connected to the coordinator").count() > 1);
    fs::remove_file(seen.join("filler")).unwrap();
    wait::until("the pid is written", has_pid);
    assert_ran_once_and_stops(&fleet);
}
