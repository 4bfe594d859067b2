//! What a plan's commands get, and how they are stopped.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::harness::Output;

fn sleepers(fleet: &Fleet) -> Vec<u32> {
    let sleeps = |pid: &u32| fleet.read(&format!("/proc/{pid}/comm")) == "sleep\n";
    pids::users_of(fleet.dir()).into_iter().filter(sleeps).collect()
}

#[test]
fn hooks_that_hang_and_an_ignored_signal_share_one_grace_period() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("stubborn.sh", &format!("trap '' TERM; {STRAYS}; wait"));
    fleet.apply(
        "name: shop
services:
  web:
    run: [sh, stubborn.sh]
    ready: {run: test -s strays, timeout: 30s}
    stop: {grace: 2s}
    pre_stop:
      - {name: hangs, run: \"trap '' TERM; setsid sleep 600 & wait\"}
      - {name: late, run: touch late}
",
    );
    fleet.ok(&["remove", "shop"]);
    assert_eq!(sleepers(&fleet), [0; 0]);
    assert!(!fleet.path("late").exists(), "a hook got a grace period of its own");
    fleet.ok(&["events"]).expect_text("hook hangs").expect_text("end of its grace period");
}

#[test]
fn the_child_of_a_shell_wrapper_gets_the_signal_and_its_grace_period() {
    let fleet = Fleet::start();
    fleet.agent("a");
    let finish = "echo $$ > signalled; until test -e go; do sleep 0.05; done; touch finished; exit";
    fleet.write("child.sh", &format!("trap '{finish}' TERM; echo $PPID > wrapper; {STRAYS}; wait"));
    fleet.apply(
        "name: shop
services:
  web:
    run: sh child.sh; echo the wrapper passes nothing on
    ready: {run: test -s strays, timeout: 30s}
    stop: {grace: 10m}
",
    );
    let remove = fleet.spawn(&["remove", "shop"]);
    let (wrapper, child) = (pids_in(&fleet, "wrapper")[0], pids_in(&fleet, "signalled")[0]);
    wait::until("the wrapper has died of the signal", || !pids::is_running(wrapper));
    assert!(pids::is_running(child) && remove.is_running());
    fleet.write("go", "");
    assert!(remove.wait().success() && fleet.path("finished").exists());
    assert_eq!(unreaped(&fleet, &pids_in(&fleet, "strays")), [0; 0]);
}

#[test]
fn probes_that_time_out_again_and_again_leave_no_stray_and_no_zombie() {
    let fleet = Fleet::start();
    let agent = fleet.agent("a");
    fleet.write("probe.sh", &format!("test -e hang || exit 0; {STRAYS}; wait"));
    fleet.apply(
        "name: shop
services:
  web:
    run: [server]
    port: auto
    ready: {run: [sh, probe.sh], interval: 100ms, timeout: 300ms}
",
    );
    fleet.write("hang", "");
    wait::until("five probes have hung", || fleet.read("strays").lines().count() >= 5);
    fleet.wait_for_text(&["status", "shop"], "0/1");
    fleet.remove("hang");
    fleet.wait_for_text(&["status", "shop"], "1/1");
    assert_eq!(sleepers(&fleet), [0; 0]);
    assert_eq!(unreaped(&fleet, &pids_in(&fleet, "strays")), [0; 0]);
    fleet.ok(&["remove", "shop"]);
    wait::equal("the agent has reaped all its shims", [0; 0], || pids::children(agent.pid()));
}

#[test]
fn a_command_inherits_four_variables_and_later_sources_win() {
    let fleet = Fleet::start();
    let mut agent = fleet.agent_command("a", &[]);
    fleet.spawn_as("agent a", agent.envs([("LANG", "C.UTF-8"), ("USER", "me"), ("SECRET", "x")]));
    fleet.write("app/first.env", "A=first\nB=first\nC=first\nUSER=file\n");
    fleet.write("app/second.env", "B=second\nC=second\nTOKEN=only-on-the-node\n");
    fleet.apply(
        "name: shop
jobs:
  show:
    dir: app
    env_file: [first.env, second.env]
    env: {C: plan, AS_TYPED: '${A} $$ 007'}
    run: [cp, /proc/self/environ, '${B}.out']
",
    );
    let environ = fleet.read("app/second.out");
    let mut env: BTreeMap<_, _> =
        environ.split('\0').filter_map(|var| var.split_once('=')).collect();
    assert_eq!((env["USHER_PLAN"], env["USHER_STEP"], env["USHER_NODE"]), ("shop", "show", "a"));
    assert!(!env.contains_key("USHER_COORDINATOR") && !env.contains_key("USHER_DATA_DIR"));
    env.retain(|name, _| !name.starts_with("USHER_") && !["PATH", "TRACEPARENT"].contains(name));
    let expected = [
        ("A", "first"),
        ("AS_TYPED", "${A} $$ 007"),
        ("B", "second"),
        ("C", "plan"),
        ("HOME", fleet.dir().to_str().unwrap()),
        ("LANG", "C.UTF-8"),
        ("TOKEN", "only-on-the-node"),
        ("USER", "file"),
    ];
    assert_eq!(env, expected.into());
    let search = ["-rl", "only-on-the-node", "coordinator-0", "agent-a", "--devices=skip"];
    assert_eq!(Output::of(fleet.program("grep").args(search)).stdout, "");
}

#[test]
fn another_user_gets_its_own_groups_and_none_of_the_agents_secrets() {
    let fleet = Fleet::start();
    fs::set_permissions(fleet.dir(), Permissions::from_mode(0o755)).unwrap();
    fleet.ok(&["tls", "init", "--tls-dir", "ca"]);
    fleet.ok(&[
        "tls",
        "issue",
        "--tls-dir",
        "ca",
        "--role",
        "agent",
        "--name",
        "a",
        "--out",
        "keys",
    ]);
    fleet.agent("a");
    let plan = |user: &str| {
        let secrets = "keys/tls.key agent-a/nodes/a/identity.json /proc/$PPID/environ";
        format!(
            "name: shop
jobs:
  look:
    user: '{user}'
    run: |
      for file in {secrets}; do cat $file >/dev/null 2>&1 && read=x$read; done
      echo \"$USER in $(id -G) read [$read]\" > /dev/stderr
"
        )
    };
    let id = |args: &[&str]| Output::of(fleet.program("id").args(args)).stdout.trim().to_owned();

    // The agent's own user can read all three.
    fleet.apply(&plan(&id(&["-u"])));
    fleet.wait_for_text(&["logs", "shop/look"], "read [xxx]");
    let applied = fleet.try_apply(&plan("nobody"), &[]);
    if rustix::process::geteuid().is_root() {
        applied.expect_code(0);
        let expected = format!("nobody in {} read []", id(&["-G", "nobody"]));
        fleet.wait_for_text(&["logs", "shop/look"], &expected);
    } else {
        applied.expect_code(1).expect_text("only an agent that runs as root");
    }
}
