//! Standard error that nobody reads.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::Arc;

use usher_testkit::{Process, address, http, wait};

use crate::harness::{Fleet, Output, shop};

/// Makes the pipe `unread`, fills it, and returns an end of it that never blocks.
fn full_pipe(fleet: &Fleet) -> File {
    Output::of(fleet.program("mkfifo").arg("unread")).expect_code(0);
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(nix::libc::O_NONBLOCK);
    let mut pipe = options.open(fleet.path("unread")).unwrap();
    while pipe.write(&[b'\n'; 4096]).is_ok() {}
    pipe
}

fn spawn_unread(fleet: &Fleet, usher: &Command, filter: &str) -> Arc<Process> {
    let mut shell = fleet.program("sh");
    shell.args(["-c", r#"exec usher "$@" 2> unread"#, "sh"]).args(usher.get_args());
    shell.envs(usher.get_envs().filter_map(|(name, value)| Some((name, value?))));
    fleet.spawn_as("usher, unread", shell.env("USHER_LOG", filter))
}

#[test]
fn every_role_works_and_stops_while_nobody_reads_its_log() {
    let fleet = Fleet::builder().prepare();
    let _pipe = full_pipe(&fleet);
    let spawn = |usher: Command| spawn_unread(&fleet, &usher, "usher=debug");
    let coordinator = spawn(fleet.coordinator_command(0));
    fleet.leader();
    let agent = spawn(fleet.agent_command("a", &[]));
    fleet.apply(&shop(1));
    let front = address();
    let listen = format!("--listen={front}");
    let router = spawn(fleet.command(&["router", "run", "http", "--service=shop/web", &listen]));
    wait::until("it routes", || http::get(front, "/").is_ok_and(|got| got.status == 200));
    let exec = [
        "exec",
        "--service=guest/api",
        "--port=1",
        "--address=127.0.0.1",
        "--drain-deadline=1s",
        "--",
        "sh",
        "-c",
        "echo up; exec sleep 600",
    ];
    let guest = spawn(fleet.command(&exec));
    guest.wait_for_log("up");
    fleet.ok(&["restart", "shop/web"]);

    guest.terminate();
    for role in [agent, router, coordinator] {
        assert!(role.terminate().success());
    }
}

#[test]
fn dropped_lines_are_counted_and_the_last_lines_come_out_at_the_exit() {
    let (fleet, metrics) = (Fleet::builder().prepare(), address());
    let mut pipe = full_pipe(&fleet);
    let mut command = fleet.coordinator_command(0);
    command.arg(format!("--metrics-listen={metrics}"));
    let coordinator = spawn_unread(&fleet, &command, "trace");
    fleet.leader();
    wait::until("lines are dropped", || {
        fleet.ok(&["status"]);
        !http::get(metrics, "/metrics").unwrap().body.contains("usher_dropped_log_lines_total 0")
    });

    let mut log = Vec::new();
    let mut has_logged = |text: &str| {
        assert_eq!(pipe.read_to_end(&mut log).unwrap_err().kind(), ErrorKind::WouldBlock);
        String::from_utf8_lossy(&log).contains(text)
    };
    wait::until("it says how many", || has_logged("was not read in time lines="));
    assert!(coordinator.terminate().success());
    assert!(has_logged("stopping; services keep running"));
}
