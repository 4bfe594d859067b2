//! `usher run`.

use std::sync::Arc;

use usher_testkit::{Process, Signal, pids, wait};

use super::{SLEEPER, one_node};
use crate::harness::{Fleet, Output, shop};

fn installed() -> Fleet {
    let fleet = one_node();
    fleet.apply(SLEEPER);
    fleet
}

fn sh(fleet: &Fleet, step: &str, script: &str) -> Output {
    fleet.run(&["run", step, "--", "sh", "-c", script])
}

/// Starts a command that ignores signals and has a child in another session. Returns the pids of both.
fn linger(fleet: &Fleet) -> (Arc<Process>, Vec<u32>) {
    let script = "trap '' TERM HUP INT; setsid sleep 600 & echo $$ $! started; wait";
    let caller = fleet.spawn(&["run", "app/sleeper", "--", "sh", "-c", script]);
    caller.wait_until("it has started", || caller.stdout().contains("started"));
    let said = caller.stdout();
    let pids: Vec<u32> = said.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(pids.len() == 2 && pids.iter().all(|pid| pids::is_running(*pid)), "{said}");
    (caller, pids)
}

#[track_caller]
fn wait_until_gone(all: &[u32]) {
    wait::until("the command and its child are gone", || {
        !all.iter().any(|it| pids::is_running(*it))
    });
}

#[test]
fn a_command_has_its_steps_environment_and_gives_its_output_and_status() {
    let fleet = one_node();
    fleet.write("work/secrets", "FROM_FILE=two\n");
    let job = "{needs: web, run: 'true', dir: work, env: {OWN: one}, env_file: secrets}";
    fleet.apply(&format!("{}jobs:\n  task: {job}\n", shop(1)));

    let script = "echo $OWN $FROM_FILE $USHER_WEB_ADDRS $USHER_NODE $USHER_STEP $(cat) ${PWD##*/}";
    let output = sh(&fleet, "shop/task", &format!("{script}; echo oh >&2; exit 7")).expect_code(7);
    let web = fleet.endpoints("shop/web")[0];
    assert_eq!(output.stdout, format!("one two {web} a task work\n"));
    assert_eq!(output.stderr, "oh\n");
    assert_eq!(fleet.ok(&["run", "shop/web", "--", "echo", "${OWN} $$"]).stdout, "${OWN} $$\n");
    sh(&fleet, "shop/web", "kill -9 $$").expect_code(137).expect_text("was killed by");
    fleet.run(&["run", "shop/web", "--", "absent"]).expect_code(127).expect_text("no such command");

    let lines = fleet.ok(&["--json", "run", "shop/web", "--", "echo", "hi"]).json_lines();
    let [first, said, last] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!([&first["node"], &said["stdout"]], ["a", "aGkK"]);
    assert_eq!(last["ended"]["code"], 0);

    // A release that failed lends a command nothing.
    let bad = job.replace("'true'", "'false'").replace("one", "new");
    fleet.try_apply(&format!("{}jobs:\n  task: {bad}\n", shop(1)), &[]).expect_code(1);
    assert_eq!(sh(&fleet, "shop/task", "echo $OWN").stdout, "one\n");
}

#[test]
fn a_command_runs_as_its_steps_user_or_not_at_all() {
    let fleet = one_node();
    fleet.try_apply("name: app\njobs:\n  task: {run: 'true', user: nobody, dir: /}", &[]);
    let output = sh(&fleet, "app/task", "id -un >/dev/stdout");
    if Output::of(fleet.program("id").arg("-u")).stdout == "0\n" {
        assert_eq!(output.expect_code(0).stdout, "nobody\n");
    } else {
        output.expect_code(127).expect_text("only an agent that runs as root");
    }
}

#[test]
fn the_event_says_who_ran_which_program_and_no_more() {
    let fleet = installed();
    fleet.ok(&["run", "app/sleeper", "--", "/bin/echo", "hunter2"]).expect_text("hunter2");
    for word in ["KEY=/hunter2", "psql -p hunter2"] {
        fleet.run(&["run", "app/sleeper", "--", word]).expect_code(127);
    }
    let events = fleet.events("app");
    let run: Vec<_> = events.iter().filter(|it| it["kind"] == "command_run").collect();
    assert_eq!(run.len(), 3);
    for (event, program) in run.iter().zip(["echo", "KEY", "psql"]) {
        assert_eq!(event["message"], format!("`{program}` is run as app/sleeper on a"));
        assert_eq!(event["actor"], events[0]["actor"]);
        assert_ne!(event["actor"], "");
    }
    let logs = [fleet.coordinator(0).log(), fleet.process("agent a").log()];
    assert!(!format!("{events:?} {logs:?}").contains("hunter2"));
}

#[test]
fn a_command_goes_where_its_step_runs_or_may() {
    let fleet = one_node();
    fleet.agent_with("c", &["--label", "disk=big"]);
    fleet.apply(&SLEEPER.replace("version", "nodes: {disk: big}, on_node_loss: wait, version"));
    fleet.agent_with("b", &["--label", "disk=big"]);
    let on = |node: &str| fleet.run(&["run", "app/sleeper", "--node", node, "--", "env"]);

    let own = sh(&fleet, "app/sleeper", "echo $USHER_NODE $USHER_ORDINAL $USHER_STATE_DIR");
    let state = fleet.path("agent-c/state/app/sleeper/0");
    assert_eq!(own.stdout, format!("c 0 {}\n", state.display()));
    assert!(!on("b").expect_text("USHER_NODE=b").stdout.contains("USHER_STATE_DIR"));
    on("a").expect_code(2).expect_text("does not have the labels");
    on("d").expect_code(2).expect_text("no node d");
    sh(&fleet, "app/other", "true").expect_code(2).expect_text("no step other");

    let long = "x".repeat(100_000);
    let too_long = fleet.run(&["run", "app/sleeper", "--", "true", &long, &long, &long]);
    assert!(too_long.code == Some(2) && too_long.stderr.contains("longer than 256 KiB"));
    fleet.process("agent c").kill();
    fleet.wait_for_text(&["run", "app/sleeper", "--", "true"], "node c is away").expect_code(2);
}

#[test]
fn much_output_arrives_whole_and_a_reader_that_stalls_holds_the_command_back() {
    let fleet = installed();
    let write = "head -c 30000000 /dev/urandom | tee written; touch done";
    let stall =
        "dd bs=1 count=1 status=none; echo stalls >&2; until test -e open; do sleep 0.05; done";
    let script = format!("usher run app/sleeper -- sh -c '{write}' | {{ {stall}; cat; }} >read");
    let reader = fleet.spawn_as("reader", fleet.program("sh").args(["-c", &script]));
    reader.wait_for_log("stalls");
    let mut last = 0;
    wait::until("the command stands still while others run", || {
        fleet.ok(&["run", "app/sleeper", "--", "true"]);
        let size = fleet.path("written").metadata().unwrap().len();
        std::mem::replace(&mut last, size) == size
    });
    assert!(!fleet.path("done").exists());

    fleet.write("open", "");
    assert!(reader.wait().success());
    Output::of(fleet.program("cmp").args(["written", "read"])).expect_code(0);
    let cut = "usher run app/sleeper -- yes | head -n 1; exit ${PIPESTATUS[0]}";
    Output::of(fleet.program("bash").args(["-c", cut])).expect_code(141);
}

#[test]
fn nothing_outlives_the_command_its_caller_its_agent_or_the_leader() {
    let fleet = installed();
    let orphan = sh(&fleet, "app/sleeper", "setsid sleep 600 & echo $!").expect_code(0);
    assert!(!pids::is_running(orphan.stdout.trim().parse().unwrap()));

    for signal in [Signal::INT, Signal::KILL] {
        let (caller, pids) = linger(&fleet);
        caller.signal(signal);
        wait_until_gone(&pids);
    }
    for victim in ["agent a", "coordinator 0"] {
        wait::until("a command runs", || sh(&fleet, "app/sleeper", "true").succeeded());
        let (caller, pids) = linger(&fleet);
        fleet.process(victim).kill();
        wait_until_gone(&pids);
        assert_eq!(caller.wait().code(), Some(3));
        assert!(caller.stderr().contains("result is unknown"), "{}", caller.log());
        if victim == "agent a" {
            fleet.agent("a");
        }
    }
}

#[test]
fn a_node_runs_only_so_many_at_once() {
    let fleet = installed();
    let running: Vec<_> = (0..16).map(|_| linger(&fleet)).collect();
    sh(&fleet, "app/sleeper", "true").expect_code(1).expect_text("16 commands are running on a");
    running[0].0.kill();
    wait::until("there is room", || sh(&fleet, "app/sleeper", "true").succeeded());
}
