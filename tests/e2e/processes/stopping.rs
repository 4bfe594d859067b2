//! Who gets the stop signal, however the command is spelt.

use usher_testkit::Signal;

use super::*;

/// A pre-fork program. Like Celery, it finishes its task when it is told to stop, and loses the task
/// if its worker is told. Each thing that happens adds a line to the file named after its step.
const POOL: &str = r#"
import os, signal, time
from concurrent.futures import ProcessPoolExecutor

def note(what):
    with open(os.environ.get("USHER_STEP", "pool"), "a") as file:
        file.write(what + "\n")

def task():
    while not os.path.exists("go"):
        time.sleep(0.1)
    return "finished"

result = ProcessPoolExecutor(1).submit(task)
for number in signal.SIGTERM, signal.SIGINT:
    signal.signal(number, lambda *_: note("signalled"))
note("working")
while not result.done():
    time.sleep(0.1)
print("last words", flush=True)
note(result.result())
"#;

const SIGNALLED: &str = "working\nsignalled\n";
const FINISHED: &str = "working\nsignalled\nfinished\n";

fn pool_fleet() -> Fleet {
    let fleet = Fleet::start();
    fleet.write("pool.py", POOL);
    fleet
}

fn wait_for(fleet: &Fleet, step: &str, text: &str) {
    wait::matching(
        &format!("{step} says {text:?}"),
        || fleet.read(step),
        |it| it.starts_with(text),
    );
}

/// Runs a service for each `run`, in which `POOL` is the program, and removes them all. Returns what
/// each program noted.
fn stop_each(fleet: &Fleet, stop: &str, runs: &[&str]) -> Vec<String> {
    fleet.agent("a");
    let names: Vec<_> = (0..runs.len()).map(|index| format!("s{index}")).collect();
    let service = |(name, run): (&String, &&str)| {
        let run = run.replace("POOL", "python3 -S pool.py");
        let run = if run.starts_with('[') { run } else { format!("{run:?}") };
        let ready = format!("{{run: test -s {name}, timeout: 30s}}");
        format!("  {name}: {{run: {run}, ready: {ready}, stop: {{grace: 10m, {stop}}}}}\n")
    };
    let services: String = names.iter().zip(runs).map(service).collect();
    fleet.apply(&format!("name: shop\nservices:\n{services}"));
    let remove = fleet.spawn(&["remove", "shop"]);
    names.iter().for_each(|name| wait_for(fleet, name, SIGNALLED));
    fleet.write("go", "");
    assert!(remove.wait().success());
    assert!(!fleet.path("next").exists(), "a shell went on to its next command");
    names.iter().map(|name| fleet.read(name)).collect()
}

#[track_caller]
fn assert_each_finishes(fleet: &Fleet, stop: &str, runs: &[&str]) {
    let notes = stop_each(fleet, stop, runs);
    let cut_short: Vec<_> = runs.iter().zip(notes).filter(|(_, notes)| notes != FINISHED).collect();
    assert!(cut_short.is_empty(), "{cut_short:#?}");
}

#[test]
fn the_program_gets_the_signal_once_and_its_workers_do_not_however_run_is_spelt() {
    let fleet = pool_fleet();
    let runs = [
        "POOL",
        "exec POOL",
        "MODE=live POOL; touch next",
        "cd . && POOL || touch next",
        "set -e\necho first\nPOOL\ntouch next\n",
        "(cd .; (POOL; touch next); touch next); touch next",
        "while :; do POOL; touch next; done",
        "sleep 600 & POOL & wait; touch next",
        "POOL 2>&1 | cat | while read line; do echo $line > piped; done",
        "tail -f /dev/null | POOL",
    ];
    assert_each_finishes(&fleet, "", &runs);
    assert_eq!(fleet.read("piped"), "last words\n");
}

#[test]
fn a_trap_runs_and_its_program_is_signalled_once() {
    let fleet = pool_fleet();
    let pool = "python3 -S pool.py";
    fleet.write("passes.sh", &format!("trap 'kill $p; wait $p' TERM; {pool} & p=$!; wait"));
    fleet.write("hasty.sh", &format!("trap 'kill $p' TERM; {pool} & p=$!; wait"));
    fleet.write("tidies.sh", &format!("trap 'touch one; exit' TERM; {pool}; touch next"));
    let runs = [
        "trap 'kill $p; wait $p' TERM; POOL & p=$!; wait",
        "trap 'kill $p' TERM; POOL & p=$!; wait",
        "trap 'touch two; exit' TERM; POOL; touch next",
        "trap 'touch three; exit' TERM; POOL & wait; touch next",
        "trap 'exit 0' TERM; flock lock POOL",
        "sh passes.sh",
        "bash hasty.sh",
        "sh tidies.sh",
    ];
    assert_each_finishes(&fleet, "", &runs);
    assert!(["one", "two", "three"].iter().all(|trapped| fleet.path(trapped).exists()));
}

#[test]
fn a_wrapper_that_passes_nothing_on_does_not_cut_its_program_short() {
    let fleet = pool_fleet();
    fleet.write("plain.sh", "python3 -S pool.py; touch next");
    fleet.write("exit.sh", "trap 'touch tidied' EXIT; python3 -S pool.py; touch next");
    let runs =
        ["[sh, plain.sh]", "[bash, exit.sh]", "[bash, -ec, 'POOL; touch next']", "flock lock POOL"];
    assert_each_finishes(&fleet, "", &runs);
    assert!(fleet.path("tidied").exists());
}

#[test]
fn a_signal_that_shells_catch_by_themselves_goes_the_same_way() {
    let runs = ["POOL; touch next", "[bash, -c, 'POOL; touch next']"];
    assert_each_finishes(&pool_fleet(), "signal: INT", &runs);
}

#[test]
fn with_group_the_workers_get_it_too() {
    assert_eq!(stop_each(&pool_fleet(), "group: true", &["POOL"]), [SIGNALLED]);
}

#[test]
fn a_script_that_traps_the_signal_finishes_the_command_under_way() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("task.sh", "echo $PPID > script; until [ -e go ]; do sleep 0.05; done; touch done");
    fleet.write("loop.sh", "trap exit TERM; while :; do sh task.sh; done");
    fleet.apply(
        "name: shop
services:
  loop: {run: echo $$ > outer; sh loop.sh; true, ready: {run: test -s script, timeout: 30s}, stop: {grace: 10m}}",
    );
    let (outer, remove) = (pids_in(&fleet, "outer")[0], fleet.spawn(&["remove", "shop"]));
    wait::until("the stop has begun", || !pids::is_running(outer));
    fleet.write("go", "");
    assert!(remove.wait().success() && fleet.path("done").exists());
}

#[test]
fn a_cancelled_job_and_an_interrupted_prepare_are_signalled_as_a_service_is() {
    let run = "python3 -S pool.py; touch next";
    for steps in [
        format!("jobs:\n  pool: {{run: {run}}}"),
        format!("services:\n  pool: {{run: [server], prepare: {run}}}"),
    ] {
        let fleet = pool_fleet();
        let agent = fleet.agent("a");
        fleet.write("plan.yaml", &format!("name: shop\n{steps}"));
        fleet.spawn(&["apply", "plan.yaml"]);
        wait_for(&fleet, "pool", "working\n");
        if steps.starts_with("jobs") {
            fleet.spawn(&["cancel", "shop"]);
        } else {
            agent.signal(Signal::TERM);
        }
        wait_for(&fleet, "pool", SIGNALLED);
        fleet.write("go", "");
        wait_for(&fleet, "pool", FINISHED);
        assert!(!fleet.path("next").exists());
    }
}

#[test]
fn lease_run_passes_sigterm_through_a_shell_and_exits_as_the_program_does() {
    let fleet = pool_fleet();
    let script = "python3 -S pool.py; touch next";
    let run = fleet.spawn(&["lease", "run", "pool", "--ttl=1h", "--", "sh", "-c", script]);
    wait_for(&fleet, "pool", "working\n");
    run.signal(Signal::TERM);
    wait_for(&fleet, "pool", SIGNALLED);
    fleet.write("go", "");
    assert_eq!((run.wait().code(), &*fleet.read("pool")), (Some(0), FINISHED));
    assert!(!fleet.path("next").exists());
}

#[test]
fn a_process_that_is_held_by_sigstop_does_not_use_up_its_grace_period() {
    let fleet = crate::harness::Fleet::start();
    fleet.agent("a");
    for group in [false, true] {
        let web = format!("{{run: [server], port: auto, stop: {{grace: 10m, group: {group}}}}}");
        fleet.apply(&format!("name: shop\nservices:\n  web: {web}"));
        let instance = crate::harness::Instance::at(fleet.wait_for_endpoints("shop/web", 1)[0]);
        usher_testkit::pids::freeze(instance.pid);
        fleet.ok(&["remove", "shop"]);
        assert!(!instance.is_running());
    }
}
