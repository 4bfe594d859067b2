//! The `tcp` router under wrk, beside HAProxy in `mode tcp` with as many threads.

use std::net::SocketAddr;

use usher_testkit::{Haproxy, HaproxyOptions, http, wait};

use crate::figures::{Bound, Samples, Targets};
use crate::harness::Fleet;
use crate::proxy::{LARGE, Round, alternate, with_backends};

const ROUNDS: usize = 5;
const ANSWERS_IN_A_GIB: f64 = ((1 << 30) / LARGE) as f64;

pub fn run(targets: &mut Targets) {
    with_backends(|fleet, backends, threads| compare(fleet, backends, threads, targets));
}

fn compare(fleet: &Fleet, backends: &[SocketAddr], threads: usize, targets: &mut Targets) {
    let listen = usher_testkit::address();
    let mut command = fleet.command(&["router", "run", "tcp", "--service", "shop/web"]);
    command.arg(format!("--listen={listen}")).env("TOKIO_WORKER_THREADS", threads.to_string());
    let router = fleet.spawn_as("router", &mut command);

    let mut backend = String::from("balance roundrobin");
    backend.extend(backends.iter().map(|at| format!("\nserver web{} {at}", at.port())));
    let usual = HaproxyOptions { max_connections: 2000, ..Default::default() };
    let haproxy =
        Haproxy::start_with(&HaproxyOptions { defaults: "mode tcp", backend, threads, ..usual });

    let proxies = [(haproxy.address(), haproxy.workers()[0]), (listen, router.pid())];
    for (address, _) in proxies {
        wait::until("it answers", || http::get(address, "/").is_ok_and(|it| it.status == 200));
    }
    let threads = if threads == 1 { "1 thread".into() } else { format!("{threads} threads") };
    let show = |rounds: &[[Round; 2]], what: &str, unit, figure: fn(&Round) -> f64| {
        [(0, "HAProxy"), (1, "usher")].map(|(index, name)| {
            Samples::new(unit, rounds.iter().map(|pair| figure(&pair[index])))
                .show(&format!("{name}, {threads}: {what}"))
        })
    };

    let bulk = alternate(proxies, ROUNDS, "/large", &[]);
    show(&bulk, "CPU time for a GiB", "ms", |it| it.cpu_micros * ANSWERS_IN_A_GIB / 1e3);
    let bytes = show(&bulk, "throughput", "GiB/s", |it| it.per_second / ANSWERS_IN_A_GIB);
    let fresh = alternate(proxies, ROUNDS, "/", &["--header=Connection: close"]);
    show(&fresh, "CPU time for a connection", "µs", |it| it.cpu_micros);
    let connections = show(&fresh, "new connections", "/s", |it| it.per_second);
    router.terminate();

    for (what, [theirs, ours]) in [("throughput", bytes), ("new connections", connections)] {
        let what = format!("`tcp`'s {what} to HAProxy's, {threads}");
        targets.compare(&what, &ours, &theirs, Bound::AtLeast(0.9));
    }
}
