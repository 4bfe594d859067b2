//! The time to start 20 probed services, and the memory of all that then looks after them.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use usher_testkit::{http, pids, wait};

use super::cluster::Nomad;
use crate::figures::Samples;
use crate::harness::{Fleet, Store};
use crate::usage;

const SERVICES: usize = 20;
const ROUNDS: usize = 5;
const SERVICE: &str = "exec server";
/// Time for several probes and heartbeats.
const SETTLE: Duration = Duration::from_secs(10);

pub fn run() {
    let addresses: Vec<_> = (0..SERVICES).map(|_| usher_testkit::address()).collect();
    by_nomad(&addresses);
    by_usher(&addresses);
}

fn by_nomad(addresses: &[SocketAddr]) {
    let nomad = Nomad::start();
    let ports: Vec<_> = addresses.iter().map(SocketAddr::port).collect();
    let variables = [format!("run={SERVICE}"), format!("ports={ports:?}")];
    let start = || nomad.run_job("many", include_str!("many.hcl"), true, &variables);
    let stop = || {
        nomad.ok(&["job", "stop", "-purge", "-detach", "many"]);
        wait::until("its helpers have ended", || nomad.helpers().is_empty());
    };
    time("Nomad", addresses, start, stop);
    weigh("Nomad", ("server", nomad.server), ("client", nomad.client));
    stop();
}

/// On the embedded store, as Nomad's server has its store within it.
fn by_usher(addresses: &[SocketAddr]) {
    let fleet = Fleet::on(Store::Embedded);
    let agent = fleet.agent("a").pid();
    let service = |port| {
        format!("  web{port}: {{run: {SERVICE}, port: {port}, ready: {{http: /healthz}}}}\n")
    };
    let services: String = addresses.iter().map(SocketAddr::port).map(service).collect();
    fleet.write("many.yaml", &format!("name: many\nservices:\n{services}"));
    let start = || {
        let output = fleet.command(&["apply", "many.yaml", "--detach"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let stop = || {
        fleet.ok(&["wait", "many"]);
        fleet.ok(&["remove", "many"]);
    };
    time("usher", addresses, start, stop);
    weigh("usher", ("coordinator", fleet.coordinator(0).pid()), ("agent", agent));
}

/// Leaves the services running.
fn time(name: &str, addresses: &[SocketAddr], start: impl Fn(), stop: impl Fn()) {
    let round = |round| {
        if round > 0 {
            stop();
        }
        sleep(Duration::from_secs(1));
        let began = Instant::now();
        start();
        for address in addresses {
            wait::ok("the service answers", || http::get(*address, "/healthz"));
        }
        began.elapsed()
    };
    Samples::millis((0..ROUNDS).map(round)).show(&format!("{name}: until 20 services answer"));
}

/// The children of the one on the node are its helpers, and the services are theirs.
fn weigh(name: &str, centre: (&str, u32), node: (&str, u32)) {
    sleep(SETTLE);
    let helpers = pids::children(node.1);
    let parts = [
        (centre.0.to_owned(), usage::proportional(centre.1)),
        (node.0.to_owned(), usage::proportional(node.1)),
        (format!("{} helpers", helpers.len()), helpers.into_iter().map(usage::proportional).sum()),
    ];
    let all = ("all".to_owned(), parts.iter().map(|(_, mebibytes)| mebibytes).sum());
    for (part, mebibytes) in parts.into_iter().chain([all]) {
        Samples::new("MiB", [mebibytes]).show(&format!("{name}: proportional memory, {part}"));
    }
}
