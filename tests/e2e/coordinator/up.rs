//! `usher up`.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, mkfifoat};
use usher_testkit::{Load, Process, Signal, pids, wait};

use crate::harness::{Fleet, Instance, shop};

/// Each step notes in the file `story` what happens to it.
const CHAIN: &str = "name: chain
resources:
  disk: {create: echo create disk >> story, delete: echo delete disk >> story}
jobs:
  seed: {run: echo run seed >> story, needs: [db]}
services:
  db:
    run: echo start db >> story; exec server
    port: auto
    needs: [disk]
    pre_stop: [{run: echo stop db >> story}]
  web:
    run: echo start web >> story; exec server
    port: auto
    needs: [db, seed]
    pre_stop: [{run: echo stop web >> story}]
";

fn up(fleet: &Fleet, args: &[&str]) -> Arc<Process> {
    let up = fleet.spawn(&[&["up"], args].concat());
    up.wait_for_log(" is up.");
    up
}

fn interrupt(up: &Process) -> Option<i32> {
    up.signal(Signal::INT);
    up.wait().code()
}

fn instance(fleet: &Fleet, service: &str) -> Instance {
    Instance::at(fleet.endpoints(service)[0])
}

#[test]
fn ctrl_c_stops_in_reverse_and_keeps_resources_and_the_next_up_brings_it_all_back() {
    let fleet = Fleet::empty();
    fleet.write("app/plan.yaml", CHAIN);
    let first = up(&fleet, &["app/plan.yaml"]);
    let web = instance(&fleet, "chain/web");
    assert_eq!(interrupt(&first), Some(0));
    let story = "create disk\nstart db\nrun seed\nstart web\nstop web\nstop db\n";
    assert_eq!(fleet.read("app/story"), story);
    assert!(!web.is_running());
    fleet.run(&["status"]).expect_code(3);

    fleet.remove("app/story");
    let second = up(&fleet, &["app/plan.yaml"]);
    assert!(instance(&fleet, "chain/web").is_running());
    assert!(second.terminate().success());
    assert_eq!(fleet.read("app/story"), "start db\nstart web\nstop web\nstop db\n");
    wait::equal("no process is left", Vec::<u32>::new(), || pids::users_of(fleet.dir()));
}

#[test]
fn another_terminal_restarts_a_service_under_load_and_ctrl_c_waits_for_a_request() {
    let (fleet, front) = (Fleet::empty(), usher_testkit::address());
    let router = format!("routers:\n  front: {{service: web, http: {{listen: '{front}'}}}}\n");
    fleet.write("plan.yaml", &(shop(2) + &router));
    let first = up(&fleet, &["plan.yaml"]);
    let load = Load::start(front);
    fleet.ok(&["restart", "shop/web"]);
    load.stop().assert_no_loss();

    let slow = fleet.hold(front, "slow");
    first.signal(Signal::INT);
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    slow.release().expect("the request in flight was lost");
    assert!(first.wait().success());

    up(&fleet, &["plan.yaml"]);
    assert!(Instance::at(front).is_running());
}

#[test]
fn a_second_ctrl_c_ends_a_stop_that_would_take_an_hour() {
    let fleet = Fleet::empty();
    let stubborn = "    pre_stop: [{run: touch stopping; sleep 3600}]\n    stop: {grace: 1h}\n";
    fleet.write("plan.yaml", &(shop(1) + stubborn));
    let first = up(&fleet, &["plan.yaml"]);
    let web = instance(&fleet, "shop/web");
    first.signal(Signal::INT);
    first.wait_until("the hook runs", || fleet.path("stopping").exists());
    assert!(web.is_running());
    assert_eq!(interrupt(&first), Some(130));
    wait::equal("no process is left", Vec::<u32>::new(), || pids::users_of(fleet.dir()));

    up(&fleet, &["plan.yaml"]);
    assert!(instance(&fleet, "shop/web").is_running());
}

#[test]
fn a_service_that_cannot_come_back_fails_the_next_up_with_its_last_words() {
    let fleet = Fleet::empty();
    let web = "{run: 'cat config && exec server', port: auto}";
    fleet.write("plan.yaml", &format!("name: shop\nservices:\n  web: {web}\n"));
    fleet.write("config", "");
    assert_eq!(interrupt(&up(&fleet, &["plan.yaml"])), Some(0));
    fleet.remove("config");
    let failed = fleet.run(&["up", "plan.yaml"]).expect_code(1);
    failed.expect_text("did not come back").expect_text("config: No such file");
}

#[test]
fn the_next_up_says_what_it_waits_for() {
    let fleet = Fleet::empty();
    let web = "{run: exec server, port: auto, ready: {run: test -e open, timeout: 1m}}";
    fleet.write("plan.yaml", &format!("name: shop\nservices:\n  web: {web}\n"));
    fleet.write("open", "");
    assert_eq!(interrupt(&up(&fleet, &["plan.yaml"])), Some(0));
    fleet.remove("open");
    let next = fleet.spawn(&["up", "plan.yaml"]);
    next.wait_for_log("web: waiting for shop/web/");
    fleet.write("open", "");
    next.wait_for_log("shop is up");
}

const GATED: &str = "name: gated
jobs:
  gate: {run: 'echo >> began; until test -e open; do sleep 0.05; done'}
services:
  late: {run: touch started; exec server, port: auto, needs: [gate]}
";

#[test]
fn ctrl_c_during_the_run_starts_nothing_more_and_the_next_up_tries_again() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", GATED);
    let first = fleet.spawn(&["up", "plan.yaml"]);
    first.wait_until("the job runs", || fleet.path("began").exists());
    assert_eq!(interrupt(&first), Some(130));
    wait::equal("no process is left", Vec::<u32>::new(), || pids::users_of(fleet.dir()));
    assert!(!fleet.path("started").exists());

    fleet.write("open", "");
    up(&fleet, &["plan.yaml"]);
    assert!(fleet.path("started").exists());
}

#[test]
fn after_a_kill_the_next_up_resumes_the_run_and_adopts_what_runs() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", GATED);
    let first = fleet.spawn(&["up", "plan.yaml"]);
    first.wait_until("the job runs", || fleet.path("began").exists());
    first.kill();
    fleet.write("open", "");
    let second = up(&fleet, &["plan.yaml"]);
    assert_eq!(fleet.read("began"), "\n");

    let before = instance(&fleet, "gated/late");
    second.kill();
    up(&fleet, &["plan.yaml"]);
    assert_eq!(instance(&fleet, "gated/late"), before);
}

#[test]
fn a_failed_run_stops_everything_unless_told_to_stay() {
    let fleet = Fleet::empty();
    let job = "jobs:\n  check: {run: echo no good; exit 7, needs: [web]}\n";
    fleet.write("plan.yaml", &(shop(1) + job));
    let failed = fleet.run(&["up", "plan.yaml"]).expect_code(1).expect_text("status 7");
    let said = failed.expect_text("no good").expect_text("--stay").text();
    assert!(!said.contains("usher describe"), "{said}");
    wait::equal("no process is left", Vec::<u32>::new(), || pids::users_of(fleet.dir()));

    let staying = fleet.spawn(&["up", "plan.yaml", "--stay"]);
    staying.wait_for_log("See `usher describe shop");
    assert!(instance(&fleet, "shop/web").is_running());
    assert_eq!(interrupt(&staying), Some(1));
}

#[test]
fn one_plan_is_up_at_a_time_and_never_starts_the_services_of_another() {
    let fleet = Fleet::empty();
    fleet.write("shop/plan.yaml", &(shop(1) + "    nodes: {role: web}\n"));
    fleet.write("chain/plan.yaml", CHAIN);
    let shop = up(&fleet, &["shop/plan.yaml", "--label", "role=web"]);
    fleet.run(&["up", "chain/plan.yaml"]).expect_code(2).expect_text("another coordinator");
    assert!(instance(&fleet, "shop/web").is_running());
    assert_eq!(interrupt(&shop), Some(0));

    up(&fleet, &["chain/plan.yaml"]);
    fleet.run(&["status", "shop"]).expect_code(2);
}

#[test]
fn a_bad_plan_is_refused_before_anything_is_made() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", "name: shop\nservices: {web: {rnu: x}}\n");
    fleet.run(&["up", "plan.yaml"]).expect_code(2).expect_text("rnu");
    assert!(!fleet.path("data").exists());
}

#[test]
fn services_start_restart_and_stop_while_nobody_reads_the_output() {
    let fleet = Fleet::empty();
    fleet.write("plan.yaml", CHAIN);
    mkfifoat(CWD, fleet.path("out"), Mode::RWXU).unwrap();
    let mut pipe = File::options().read(true).write(true).open(fleet.path("out")).unwrap();
    let mut filling = vec![b'\n'; rustix::pipe::fcntl_getpipe_size(&pipe).unwrap()];
    pipe.write_all(&filling).unwrap();
    let up = fleet.spawn_as("up", fleet.program("sh").args(["-c", "exec usher up plan.yaml >out"]));

    let starts = || fleet.read("story").matches("start web").count();
    wait::equal("it has started", 1, starts);
    wait::until("it is routed", || fleet.endpoints("chain/web").len() == 1);
    pids::signal(instance(&fleet, "chain/web").pid, Signal::KILL);
    wait::equal("it has been restarted", 2, starts);

    up.signal(Signal::TERM);
    wait::until("all has stopped in order", || fleet.read("story").ends_with("stop db\n"));
    pipe.read_exact(&mut filling).unwrap();
    up.wait();
}
