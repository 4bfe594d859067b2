//! A rolling restart behind HAProxy, by usher and by scripts with the same surge.
//!
//! Slow requests make one roll's time vary by more than the target allows. So several lanes, each
//! with its own HAProxy, node and clients, roll at once, and they all share the machine alike.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use usher_testkit::{Haproxy, Load, Signal, http, pids, wait};

use crate::figures::{Bound, Samples, Targets};
use crate::harness::{Fleet, Store};

pub const REPLICAS: usize = 3;
pub const SERVER: &str = "sleep 1; exec server";

const CLIENTS: usize = 16;
const SLOW_PERCENT: u32 = 3;

/// For usher, and as many for the script that it is compared with.
const LANES: u64 = 5;
/// A lane begins no roll after this.
const PERIOD: Duration = Duration::from_secs(90);

/// Between a script's looks at a new server, or at HAProxy.
const POLL: Duration = Duration::from_millis(10);

/// What a script does between putting a server in maintenance and sending it SIGTERM.
#[derive(Clone, Copy)]
enum Patience {
    UntilIdle,
    Sleep(Duration),
}

/// What one lane saw.
pub struct Lane {
    rolls: Vec<Duration>,
    sent: u64,
    failed: u64,
}

pub fn run(targets: &mut Targets) {
    let fleet = &Fleet::on(Store::DurableEtcd);
    let [usher, script, sleep, kill] = thread::scope(|scope| {
        let scripts = |lanes, patience| -> Vec<_> {
            (0..lanes).map(|seed| scope.spawn(move || by_script(fleet, seed, patience))).collect()
        };
        let running = [
            (0..LANES).map(|seed| scope.spawn(move || by_usher(fleet, seed))).collect(),
            scripts(LANES, Patience::UntilIdle),
            scripts(1, Patience::Sleep(Duration::from_secs(5))),
            scripts(1, Patience::Sleep(Duration::ZERO)),
        ];
        running.map(|lanes| lanes.into_iter().map(|lane| lane.join().unwrap()).collect::<Vec<_>>())
    });

    let (_, lost_by_kill) = show("a plain kill", &kill);
    assert!(lost_by_kill > 0, "a plain kill lost nothing, so this load cannot show a loss");
    show("a sleep of 5 s", &sleep);
    let (script, _) = show("a script that waits until idle", &script);
    let (usher, failed) = show("usher restart", &usher);
    targets.judge("requests lost in usher's rolls", failed as f64, "", Bound::AtMost(0.0));
    targets.compare("usher's roll to the script's", &usher, &script, Bound::AtMost(1.04));
}

/// Returns the times of the rolls, and how many requests failed.
pub fn show(method: &str, lanes: &[Lane]) -> (Samples, u64) {
    let sent: u64 = lanes.iter().map(|lane| lane.sent).sum();
    let failed: u64 = lanes.iter().map(|lane| lane.failed).sum();
    let rolls = Samples::millis(lanes.iter().flat_map(|lane| lane.rolls.iter().copied()));
    (rolls.show(&format!("{method}: {failed} of {sent} lost")), failed)
}

pub fn under_load(haproxy: SocketAddr, seed: u64, mut roll: impl FnMut()) -> Lane {
    let mut seeds = fastrand::Rng::with_seed(seed);
    let load = Load::posting(haproxy, CLIENTS, || {
        let mut rng = seeds.fork();
        move || if rng.u32(..100) < SLOW_PERCENT { "/?ms=1000" } else { "/?ms=50" }
    });
    let (start, mut rolls) = (Instant::now(), Vec::new());
    while start.elapsed() < PERIOD {
        let begun = Instant::now();
        roll();
        rolls.push(begun.elapsed());
    }
    let report = load.stop();
    Lane { rolls, sent: report.sent, failed: report.failed }
}

pub fn by_usher(fleet: &Fleet, seed: u64) -> Lane {
    let (haproxy, name) = (Haproxy::start(), format!("lane{seed}"));
    let (socket, master, servers) =
        (haproxy.socket(), haproxy.master_socket(), haproxy.server_file());
    fleet.agent_with(&name, &["--label", &format!("lane={name}")]);
    let plan = format!(
        "name: {name}
services:
  web:
    run: {SERVER}
    nodes: {{lane: {name}}}
    replicas: {REPLICAS}
    port: auto
    ready: {{http: /healthz}}
routers:
  front:
    service: web
    nodes: {{lane: {name}}}
    haproxy: {{socket: {socket:?}, master_socket: {master:?}, backend: web, server_file: {servers:?}}}"
    );
    let file = format!("{name}.yaml");
    fleet.write(&file, &plan);
    fleet.ok(&["apply", &file]);
    wait::equal("HAProxy has every server", REPLICAS, || haproxy.serving().len());
    let lane = under_load(haproxy.address(), seed, || {
        // The harness would poll for its end.
        let output = fleet.command(&["restart", &format!("{name}/web")]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    });
    let outcomes = fleet.drain_outcomes(&name);
    assert_eq!(outcomes, vec!["clean"; REPLICAS * lane.rolls.len()]);
    lane
}

fn by_script(fleet: &Fleet, seed: u64, patience: Patience) -> Lane {
    let haproxy = Haproxy::start();
    let script = Script { fleet, haproxy: &haproxy };
    let mut servers: VecDeque<_> = (0..REPLICAS).map(|_| script.start()).collect();
    under_load(haproxy.address(), seed, || {
        for _ in 0..REPLICAS {
            servers.push_back(script.start());
            script.stop(servers.pop_front().unwrap(), patience);
        }
    })
}

/// Runs in this process, so it pays for no shell, `curl` or `socat`, and it stores nothing.
struct Script<'a> {
    fleet: &'a Fleet,
    haproxy: &'a Haproxy,
}

impl Script<'_> {
    fn start(&self) -> (Child, SocketAddr) {
        let address = usher_testkit::address();
        let mut command = self.fleet.program("/bin/sh");
        command.args(["-c", SERVER]).env("PORT", address.port().to_string());
        let server = command.stdout(Stdio::null()).spawn().unwrap();
        poll(|| http::get(address, "/healthz").is_ok_and(|answer| answer.status == 200));
        let name = address.port();
        self.haproxy.command(&format!(
            "add server web/{name} {address}; set server web/{name} state ready"
        ));
        (server, address)
    }

    fn stop(&self, (mut server, address): (Child, SocketAddr), patience: Patience) {
        let name = address.port();
        self.haproxy.command(&format!("set server web/{name} state maint"));
        match patience {
            Patience::Sleep(pause) => sleep(pause),
            Patience::UntilIdle => {
                // The columns are the backend, the server, `qcur`, `qmax` and `scur`.
                let idle = format!("\nweb,{name},0,0,0,");
                poll(|| self.haproxy.command("show stat -1 4 -1").contains(&idle));
            }
        }
        pids::signal(server.id(), Signal::TERM);
        server.wait().unwrap();
        self.haproxy.command(&format!("del server web/{name}"));
    }
}

fn poll(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < wait::BOUND, "the script is stuck");
        sleep(POLL);
    }
}
