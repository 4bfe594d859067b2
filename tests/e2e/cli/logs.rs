//! `usher logs`.

use std::io::Write;

use jiff::Timestamp;
use serde_json::Value;
use usher_testkit::{Signal, wait};

use super::{instances, one_node};
use crate::harness::Output;

const READY: &str = "ready: {run: 'true', timeout: 30s}";

#[test]
fn logs_come_from_every_node_and_can_be_narrowed() {
    let fleet = one_node();
    let b = fleet.agent("b");
    fleet.apply(&format!(
        "name: app\nservices:\n  talker:\n    replicas: all\n    {READY}\n    \
         run: echo first; echo \"é from $USHER_NODE\" >&2; exec sleep 600"
    ));
    let on_a = instances(&fleet, "app").into_iter().find(|it| it["node"] == "a").unwrap();
    let id = on_a["id"].as_str().unwrap();
    fleet.wait_for_text(&["logs", "app/talker"], "| é from b");
    fleet.wait_for_text(&["logs", "app/talker"], &format!("{id} | é from a"));

    assert_eq!(fleet.ok(&["logs", "app/talker", "--instance", id]).stdout, "first\né from a\n");
    let serial = id.rsplit('/').next().unwrap();
    let last = fleet.json(&["logs", "app/talker", "--instance", serial, "--tail", "1"]);
    assert_eq!((&last["line"], &last["node"]), (&"é from a".into(), &"a".into()));
    fleet.run(&["logs", "app/talker", "--instance", "999"]).expect_code(2).expect_text("999");

    b.kill();
    fleet.wait_for_text(&["logs", "app/talker"], "from b: ").expect_code(0).expect_text("é from a");
}

#[test]
fn following_goes_on_with_new_lines_and_new_instances() {
    let fleet = one_node();
    fleet.apply(&format!(
        "name: app\nservices:\n  talker:\n    {READY}\n    \
         run: echo born; until test -e speak; do sleep 0.05; done; echo spoke; exec sleep 600"
    ));
    let logs = fleet.spawn(&["logs", "app/talker", "-f"]);
    logs.wait_for_log("born");
    fleet.write("speak", "");
    logs.wait_for_log("spoke");

    fleet.ok(&["restart", "app/talker"]);
    let new = instances(&fleet, "app").pop().unwrap();
    logs.wait_for_log(&format!("{} | spoke", new["id"].as_str().unwrap()));
    logs.signal(Signal::INT);
    assert_eq!(logs.wait().code(), Some(130));
    assert_eq!(logs.stdout().lines().count(), 4, "{}", logs.log());
}

#[test]
fn following_outlasts_the_coordinator_and_the_agent_and_repeats_no_line() {
    let fleet = one_node();
    fleet.apply(&format!(
        "name: app\nservices:\n  talker:\n    {READY}\n    \
         run: echo born; while sleep 0.05; do test -e speak && echo spoke; done"
    ));
    let logs = fleet.spawn(&["logs", "app/talker", "-f"]);
    logs.wait_for_log("born");

    fleet.coordinator(0).kill();
    logs.wait_for_log("The leader has gone");
    fleet.process("agent a").kill();
    fleet.start_coordinator(0);
    logs.wait_for_log("not connected");

    fleet.write("speak", "");
    fleet.agent("a");
    logs.wait_for_log("spoke");
    assert_eq!(logs.stdout().matches("born").count(), 1, "{}", logs.log());
}

#[test]
fn previous_shows_what_a_process_wrote_before_it_crashed() {
    let fleet = one_node();
    fleet.apply(&format!(
        "name: app\nservices:\n  crasher:\n    {READY}\n    run: |
      test -e crash && echo second life && exec sleep 600
      touch waiting
      until test -e crash; do sleep 0.05; done; echo last words; exit 3"
    ));
    wait::until("the first process waits", || fleet.path("waiting").exists());
    fleet.write("crash", "");
    fleet.wait_for_text(&["logs", "app/crasher"], "last words\nsecond life\n");
    assert_eq!(fleet.ok(&["logs", "app/crasher", "--previous"]).stdout, "last words\n");
}

#[test]
fn a_long_log_arrives_whole_and_a_reader_that_stalls_holds_up_no_run() {
    let fleet = one_node();
    let plan = "name: app\njobs:\n  count: {run: \"seq -f '%0500g' 8000\"}";
    fleet.apply(plan);
    let expected: String = (1..=8000).map(|number| format!("{number:0500}\n")).collect();

    // Four megabytes are more than the pipe and every window on the way can hold.
    let stall = "usher logs app/count | { read -r first; echo $first; until test -e open; do sleep 0.05; done; cat; }";
    let reader = fleet.spawn_as("reader", fleet.program("sh").args(["-c", stall]));
    reader.wait_for_log("0001");
    fleet.apply(&plan.replace("app", "other").replace("8000", "1"));

    fleet.write("open", "");
    assert!(reader.wait().success());
    assert!(
        reader.stdout() == expected,
        "got {} bytes: {}",
        reader.stdout().len(),
        reader.stderr()
    );
}

#[test]
fn each_line_has_its_time_and_since_leaves_out_the_older_ones() {
    let (fleet, began) = (one_node(), Timestamp::now());
    fleet.apply(&format!(
        "name: app\nservices:\n  talker:\n    {READY}\n    \
         run: echo early; until test -e speak; do sleep 0.05; done; echo late; exec sleep 600"
    ));
    fleet.wait_for_text(&["logs", "app/talker"], "early");
    wait::until("the first line is old", || {
        fleet.ok(&["logs", "app/talker", "--since", "1s"]).text().is_empty()
    });
    let asked = Timestamp::now();
    fleet.write("speak", "");
    fleet.wait_for_text(&["logs", "app/talker"], "late");

    let lines = fleet.ok(&["--json", "logs", "app/talker", "--since", "1h"]).json_lines();
    let time = |line: &Value| line["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let [early, late] = [&lines[0], &lines[1]].map(time);
    assert!([began, early, asked, late, Timestamp::now()].is_sorted(), "{lines:?}");
    wait::equal("a time between the two shows the second", "late\n", || {
        let age = format!("--since={}ms", Timestamp::now().duration_since(early).as_millis());
        fleet.ok(&["logs", "app/talker", &age]).text()
    });

    let shown = Output::of(fleet.command(&["logs", "app/talker", "-t"]).env("TZ", "UTC"));
    let [early, late] = [early, late].map(|it| it.strftime("%F %T%.3f").to_string());
    assert_eq!(shown.text(), format!("{early} early\n{late} late\n"));
}

#[test]
fn what_a_shim_of_the_first_release_writes_is_read_and_said_to_have_no_times() {
    let fleet = one_node();
    fleet.apply(&format!(
        "name: app\nservices:\n  talker:\n    {READY}\n    run: echo new; exec sleep 600"
    ));
    fleet.wait_for_text(&["logs", "app/talker"], "new");
    let id = instances(&fleet, "app")[0]["id"].as_str().unwrap().replace('/', ".");
    let log = fleet.path(&format!("agent-a/nodes/a/logs/{id}/output-000001.log"));
    // Such a shim only appends.
    std::fs::File::options().append(true).open(log).unwrap().write_all(b"old\n").unwrap();

    let plain = fleet.ok(&["logs", "app/talker"]);
    assert_eq!(plain.text(), "new\nold\n");
    let timed = fleet.ok(&["logs", "app/talker", "--timestamps", "--since", "1h"]);
    assert!(timed.stdout.ends_with(" new\n(no time)               old\n"), "{timed:?}");
    timed.expect_text("has lines with no times").expect_text("may be older than --since");
}

#[test]
fn output_that_is_binary_and_has_no_line_feed_arrives_as_it_was_written() {
    let fleet = one_node();
    let noise = "head -c 200000 /dev/urandom; head -c 200000 /dev/zero";
    fleet.apply(&format!("name: app\njobs:\n  noise:\n    run: ({noise}) | tee written"));
    let compare = "test -s written && usher logs app/noise --since 1h | cmp - written";
    Output::of(fleet.program("sh").args(["-c", compare])).expect_code(0);
}

#[test]
fn a_failed_release_is_read_by_its_run_or_instance_long_after_the_leader_has_dropped_it() {
    let fleet = one_node();
    let b = fleet.agent("b");
    let plan = |version: u32, replicas: u32, then: &str| {
        format!(
            "name: app\nservices:\n  talker:\n    replicas: {replicas}\n    restart: never\n    \
             ready: {{run: 'test -e $USHER_NODE-{version}', timeout: 30s}}\n    \
             run: echo version {version}; {then}"
        )
    };
    let serve = |version| format!("touch $USHER_NODE-{version}; exec sleep 600");
    fleet.apply(&plan(1, 1, &serve(1)));
    fleet.try_apply(&plan(2, 1, "exit 3"), &[]).expect_code(1);
    fleet.apply(&plan(3, 11, &serve(3)));
    fleet.ok(&["remove", "app"]);

    let of_run = |run: &str| fleet.ok(&["--json", "logs", "app/talker", "--run", run]).json_lines();
    for run in ["1", "2"] {
        let lines = of_run(run);
        let said = format!("version {run}");
        assert!(!lines.is_empty() && lines.iter().all(|it| it["line"] == said), "{lines:?}");
        let id = lines[0]["instance"].as_str().unwrap();
        fleet.ok(&["logs", "app/talker", "--run", run]).expect_text(&format!("{id} | {said}"));
        fleet.ok(&["logs", "app/talker", "--instance", id]).expect_text(&said);
    }
    let all = of_run("3");
    assert_eq!(all.len(), 11, "{all:?}");
    fleet.run(&["logs", "app/talker", "--run", "4"]).expect_code(2).expect_text("no instance");
    fleet.run(&["logs", "app/talker", "--run", "9"]).expect_code(2).expect_text("no run 9");

    b.kill();
    fleet.wait_for_text(&["logs", "app/talker", "--instance", "999"], "b did not answer");
}
