//! The built-in proxy under wrk, beside HAProxy with as many threads and the same backends.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread::available_parallelism;

use usher_testkit::{Haproxy, HaproxyOptions, http, tool, tool_path, wait};

use crate::figures::{Bound, Samples, Targets};
use crate::harness::{Fleet, Output, Store};
use crate::usage;

const ROUNDS: usize = 7;
const SECONDS: u32 = 2;
const CONNECTIONS: usize = 64;

/// An HAProxy that answers by itself: the cheapest server at hand.
const BACKEND: &str = r#"global
    nbthread 1
    maxconn 2000
    tune.bufsize 300000
defaults
    mode http
    timeout client 60s
frontend web
    bind "127.0.0.1:$PORT"
    http-request return status 200 content-type text/plain file large if { path /large }
    http-request return status 200 content-type text/plain string hello
"#;

/// The size of the answer at `/large`.
pub const LARGE: usize = 256 * 1024;

pub struct Round {
    pub per_second: f64,
    /// For each request.
    pub cpu_micros: f64,
}

pub fn run(targets: &mut Targets) {
    with_backends(|fleet, backends, threads| compare(fleet, backends, threads, targets));
}

/// Installs `shop/web`, and calls `compare` with its endpoints for each number of threads.
pub fn with_backends(mut compare: impl FnMut(&Fleet, &[SocketAddr], usize)) {
    let fleet = Fleet::on(Store::DurableEtcd);
    fleet.agent("a");
    fleet.write("backend.cfg", BACKEND);
    fleet.write("large", &"x".repeat(LARGE));
    let (haproxy, config) = (tool_path("haproxy"), fleet.path("backend.cfg"));
    fleet.apply(&format!(
        "name: shop
services:
  web: {{run: [{haproxy:?}, -db, -f, {config:?}], replicas: 2, port: auto}}"
    ));
    let backends = fleet.endpoints("shop/web");
    // One thread for each core is the default of both. Beyond four, one wrk cannot keep them busy.
    let cores = available_parallelism().unwrap().get().min(4);
    for threads in BTreeSet::from([1, cores]) {
        compare(&fleet, &backends, threads);
    }
}

fn compare(fleet: &Fleet, backends: &[SocketAddr], threads: usize, targets: &mut Targets) {
    let listen = usher_testkit::address();
    let mut command = fleet.command(&["router", "run", "http", "--service", "shop/web"]);
    command.arg(format!("--listen={listen}")).env("TOKIO_WORKER_THREADS", threads.to_string());
    let router = fleet.spawn_as("router", &mut command);

    // Like the built-in proxy, it shares connections among clients and adds `X-Forwarded-For`.
    let mut backend = String::from("balance roundrobin\nhttp-reuse always\noption forwardfor");
    backend.extend(backends.iter().map(|at| format!("\nserver web{} {at}", at.port())));
    let options = HaproxyOptions { backend, threads, max_connections: 2000, ..Default::default() };
    let haproxy = Haproxy::start_with(&options);

    let proxies = [(haproxy.address(), haproxy.workers()[0]), (listen, router.pid())];
    for (address, _) in proxies {
        wait::until("it answers", || http::get(address, "/").is_ok_and(|it| it.status == 200));
    }
    let rounds = alternate(proxies, ROUNDS, "/", &[]);
    router.terminate();

    let threads = if threads == 1 { "1 thread".into() } else { format!("{threads} threads") };
    let [theirs, ours] = [(0, "HAProxy"), (1, "usher")].map(|(index, name)| {
        let rounds = rounds.iter().map(|pair| &pair[index]);
        Samples::new("µs", rounds.clone().map(|round| round.cpu_micros))
            .show(&format!("{name}, {threads}: CPU time for a request"));
        Samples::new("/s", rounds.map(|round| round.per_second))
            .show(&format!("{name}, {threads}: requests"))
    });
    let what = format!("the proxy's requests to HAProxy's, {threads}");
    targets.compare(&what, &ours, &theirs, Bound::AtLeast(1.0));
}

/// Rounds against each proxy's address and process in turn, with more flags of wrk.
pub fn alternate(
    proxies: [(SocketAddr, u32); 2],
    rounds: usize,
    path: &str,
    flags: &[&str],
) -> Vec<[Round; 2]> {
    let round = |(address, pid)| round(&format!("http://{address}{path}"), pid, flags);
    (0..rounds).map(|_| proxies.map(round)).collect()
}

fn round(url: &str, pid: u32, flags: &[&str]) -> Round {
    let mut wrk = tool("wrk");
    wrk.args(["--threads=1", &format!("--connections={CONNECTIONS}")]);
    wrk.arg(format!("--duration={SECONDS}")).args(flags).arg(url);
    let before = usage::cpu(pid);
    let report = Output::of(&mut wrk).expect_code(0).stdout;
    let cpu = usage::cpu(pid) - before;
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let number = |label| {
        let line = report.lines().find(|line| line.contains(label)).expect(label);
        line.split_whitespace().find_map(|word| word.parse::<f64>().ok()).expect(label)
    };
    let cpu_micros = cpu.as_secs_f64() * 1e6 / number("requests in");
    Round { per_second: number("Requests/sec:"), cpu_micros }
}
