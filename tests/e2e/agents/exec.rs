//! `usher exec`.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use usher_testkit::{Load, Process, Signal, pids, wait};

use super::{Systemd, nodes, router, wait_for_backends};
use crate::harness::{Fleet, Instance, Output};

/// `server` dies of its SIGTERM.
const TERMINATED: Option<i32> = Some(143);

/// Of an instance of `shop/web`, with no deadline that a busy machine could reach.
fn args(at: SocketAddr, flags: &[&str], command: &[&str]) -> Vec<String> {
    let port = format!("--port={}", at.port());
    let mut args = [&["exec", "--service=shop/web", &port, "--ready-timeout=30s"], flags].concat();
    if !flags.iter().any(|flag| flag.starts_with("--drain-deadline")) {
        args.push("--drain-deadline=5m");
    }
    [&args, &["--"][..], command].concat().into_iter().map(str::to_owned).collect()
}

fn exec(fleet: &Fleet, at: SocketAddr, flags: &[&str], command: &[&str]) -> Command {
    let mut exec = fleet.command(&[]);
    exec.args(args(at, flags, command));
    exec
}

fn serve(fleet: &Fleet, at: SocketAddr, flags: &[&str]) -> Arc<Process> {
    let process = fleet.spawn_as(&format!("exec {at}"), &mut exec(fleet, at, flags, &["server"]));
    process.wait_for_log("listening");
    process
}

/// Runs a shell script with no coordinator, and waits until it says `up`.
fn script(fleet: &Fleet, flags: &[&str], script: &str) -> Arc<Process> {
    let mut command = exec(fleet, usher_testkit::address(), flags, &["sh", "-c", script]);
    let process = fleet.spawn_as("exec", &mut command);
    process.wait_until("it is up", || process.stdout().starts_with("up"));
    process
}

#[test]
fn sigterm_is_held_back_until_it_is_drained_and_no_request_is_lost() {
    let fleet = Fleet::start();
    let (_router, front) = router(&fleet);
    let addresses = [usher_testkit::address(), usher_testkit::address()];
    for at in addresses {
        fleet.spawn_as(&format!("exec {at}"), exec(&fleet, at, &[], &["server"]).process_group(0));
    }
    wait_for_backends(front, 2);
    let load = Load::start(front);
    let slow = fleet.hold(front, "slow");
    let (server, exec) = (slow.by.clone(), fleet.process(&format!("exec {}", slow.by.address)));

    exec.signal(Signal::TERM);
    fleet.wait_until_withdrawn("shop/web", server.address);
    // As some supervisors do, again and to the whole group.
    let again = format!("kill -TERM -{}", exec.pid());
    Output::of(fleet.program("sh").args(["-c", &again])).expect_code(0);
    load.wait_for_more();
    assert!(server.is_running());
    slow.release().unwrap();
    assert_eq!(exec.wait().code(), TERMINATED);

    serve(&fleet, server.address, &[]);
    wait_for_backends(front, 2);
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
    wait::equal("no node is left behind", 2, || nodes(&fleet).len());
}

#[test]
fn a_signal_that_goes_past_it_loses_the_request_in_flight() {
    let fleet = Fleet::start();
    let (_router, front) = router(&fleet);
    let exec = serve(&fleet, usher_testkit::address(), &[]);
    wait_for_backends(front, 1);
    let slow = fleet.hold(front, "slow");
    pids::signal(slow.by.pid, Signal::TERM);
    assert_eq!(exec.wait().code(), TERMINATED);
    assert!(slow.release().is_err());
    fleet.wait_for_endpoints("shop/web", 0);
}

#[test]
fn it_starts_with_no_coordinator_and_is_an_endpoint_only_while_it_is_ready() {
    let fleet = Fleet::builder().prepare();
    let at = usher_testkit::address();
    fleet.write("unready", "");
    let mut command = exec(&fleet, at, &["--ready-http=/healthz"], &["server"]);
    let systemd = Systemd::watching(&fleet, &mut command);
    let exec = fleet.spawn_as("exec", &mut command);
    exec.wait_for_log("listening");

    fleet.start_coordinator(0);
    fleet.wait_for_text(&["--json", "node", "list"], "answered 503");
    assert_eq!((fleet.endpoints("shop/web"), systemd.heard()), (vec![], None));
    fleet.remove("unready");
    assert_eq!(
        (fleet.wait_for_endpoints("shop/web", 1), systemd.next()),
        (vec![at], "READY=1".into())
    );
    fleet.run(&["logs", "shop/web"]).expect_text("passes its output through");
    fleet.write("unready", "");
    fleet.wait_for_endpoints("shop/web", 0);
    assert_eq!((exec.terminate().code(), systemd.next()), (TERMINATED, "STOPPING=1".into()));
}

#[test]
fn a_frozen_router_holds_it_only_until_the_deadline() {
    let fleet = Fleet::start();
    let (router, front) = router(&fleet);
    let exec = serve(&fleet, usher_testkit::address(), &["--drain-deadline=1s"]);
    wait_for_backends(front, 1);
    router.freeze();
    assert_eq!(exec.terminate().code(), TERMINATED);
    wait::equal("the drain is recorded", ["forced"], || fleet.drain_outcomes("shop"));
}

#[test]
fn the_successor_of_one_that_was_killed_serves_on_the_same_port_at_once() {
    let fleet = Fleet::start();
    let (_router, front) = router(&fleet);
    let at = usher_testkit::address();
    let killed = serve(&fleet, at, &[]);
    wait_for_backends(front, 1);
    let first = Instance::at(at);
    killed.kill();
    wait::until("its command dies with it", || !first.is_running());

    let successor = serve(&fleet, at, &[]);
    let second = Instance::at(at);
    fleet.wait_for_text(&["events", "shop"], &format!("{} on", second.id));
    wait_for_backends(front, 1);
    assert_eq!(Instance::at(front), second);
    assert_eq!(successor.terminate().code(), TERMINATED);
    assert!(!second.is_running());
}

#[test]
fn the_command_has_its_words_streams_environment_and_exit_status() {
    let fleet = Fleet::empty();
    let at = usher_testkit::address();
    let script = r#"cat; echo "$1 $OWN $PORT $USHER_STEP"; echo trouble >&2; exit 42"#;
    let mut command = fleet.program("sh");
    command.args(["-c", r#"echo input | usher "$@""#, "-"]).env("OWN", "kept");
    let output = Output::of(command.args(args(at, &[], &["sh", "-c", script, "-", "${HOME} $$"])));
    let output = output.expect_code(42);
    assert_eq!(output.stdout, format!("input\n${{HOME}} $$ kept {} web\n", at.port()));
    assert!(output.stderr.contains("trouble\n"));
}

#[test]
fn other_signals_are_forwarded() {
    let fleet = Fleet::empty();
    let traps = "for s in HUP USR1 USR2; do trap \"echo $s\" $s; done; trap 'exit 5' INT";
    let exec = script(&fleet, &[], &format!("{traps}; echo up; while :; do sleep 0.05; done"));
    for (signal, name) in [(Signal::HUP, "HUP"), (Signal::USR1, "USR1"), (Signal::USR2, "USR2")] {
        exec.signal(signal);
        exec.wait_for_log(name);
    }
    exec.signal(Signal::INT);
    assert_eq!(exec.wait().code(), Some(5));
}

#[test]
fn with_no_coordinator_it_keeps_to_its_deadline_and_grace_and_leaves_no_descendant() {
    let fleet = Fleet::empty();
    let stubborn = "trap '' TERM; setsid sleep 600 & echo up $!; wait";
    let exec = script(&fleet, &["--drain-deadline=200ms", "--grace=200ms"], stubborn);
    let descendant = exec.stdout().trim().strip_prefix("up ").unwrap().parse().unwrap();
    assert_eq!(exec.terminate().code(), Some(137));
    assert!(!pids::is_running(descendant));
    assert!(exec.stderr().contains("no coordinator could be reached"));
}

#[test]
fn another_stop_signal_can_be_sent_past_a_wrapper() {
    let fleet = Fleet::empty();
    fleet.write("real", "trap 'echo stopped; exit' USR1; echo up; while :; do sleep 0.05; done");
    let flags = ["--drain-deadline=0s", "--stop-signal=USR1", "--stop-group"];
    let exec = script(&fleet, &flags, "sh real; true");
    exec.terminate();
    assert_eq!(exec.stdout(), "up\nstopped\n");
}

#[test]
fn it_warns_of_kill_mode_only_under_systemd() {
    let fleet = Fleet::empty();
    let command = |script| exec(&fleet, usher_testkit::address(), &[], &["sh", "-c", script]);
    assert!(!Output::of(&mut command("true")).expect_code(0).stderr.contains("KillMode"));
    // With no systemctl on its PATH, whatever unit the tests themselves may run in.
    let mut service = exec(&fleet, usher_testkit::address(), &[], &["server"]);
    service.env("INVOCATION_ID", "1").env("PATH", fleet.path("bin"));
    fleet.spawn_as("service", &mut service).wait_for_log("KillMode=mixed");
}

#[test]
fn bad_input_gets_one_reason_and_starts_nothing() {
    let fleet = Fleet::empty();
    let at = usher_testkit::address();
    for (flag, reason) in [
        ("--grace=30", "no unit"),
        ("--ready-http=healthz", "begins with /"),
        ("--stop-signal=TERMINATE", "signal's name"),
    ] {
        Output::of(&mut exec(&fleet, at, &[flag], &["touch", "ran"]))
            .expect_code(2)
            .expect_text(reason);
    }
    fleet.run(&["exec", "--service=web", "--port=80", "--", "touch", "ran"]).expect_code(2);
    let missing = Output::of(&mut exec(&fleet, at, &[], &["no-such-server"])).expect_code(127);
    assert_eq!(missing.stderr.matches("no-such-server").count(), 1);
    let _taken = TcpListener::bind(at).unwrap();
    Output::of(&mut exec(&fleet, at, &[], &["touch", "ran"]))
        .expect_code(127)
        .expect_text("in use");
    assert!(!fleet.path("ran").exists());
}

#[test]
fn restart_and_remove_say_that_usher_exec_has_a_supervisor_of_its_own() {
    let fleet = Fleet::start();
    serve(&fleet, usher_testkit::address(), &[]);
    fleet.wait_for_endpoints("shop/web", 1);
    for args in [["restart", "shop/web"], ["remove", "shop"]] {
        fleet.run(&args).expect_code(2).expect_text("runs under `usher exec`");
    }
    fleet.agent("a");
    fleet.apply("name: shop\njobs:\n  greet: {run: 'true'}\n");
    fleet.run(&["restart", "shop/web"]).expect_code(2).expect_text("runs under `usher exec`");
}

#[test]
fn a_command_that_does_not_become_ready_is_explained() {
    let fleet = Fleet::empty();
    let process = script(&fleet, &[], "echo up; exec sleep 600");
    process.wait_for_log("so it gets no requests: ");
    assert!(process.stderr().contains("refused"), "{}", process.log());
}
