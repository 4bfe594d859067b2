//! Requests and errors, from HAProxy's statistics.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use async_trait::async_trait;
use usher_client::route::{Counter, Fault, Reading, Tally};
use usher_model::route::IDLE_AFTER;

use super::backend::{named_address, table, worker_pid, worker_start};
use super::socket::{Socket, excerpt};

/// Asks for all backends and servers: a name would select a frontend that has the same one.
const COMMAND: &str = "show info; show stat -1 6 -1";

const COLUMNS: [&str; 12] = [
    "pxname", "svname", "lastsess", "scur", "req_tot", "hrsp_5xx", "eresp", "econ", "wredis",
    "srv_abrt", "stot", "wretr",
];

pub(super) struct Statistics {
    socket: Socket,
    backend: String,
    last: Option<Snapshot>,
}

struct Snapshot {
    /// Its pid and when it started.
    worker: (u32, Option<u64>),
    idle: bool,
    servers: BTreeMap<SocketAddr, Totals>,
}

struct Totals {
    /// Its sessions now.
    open: u64,
    /// The columns from `req_tot` on. Those of HTTP are `None` in `mode tcp`.
    counters: [Option<u64>; 8],
}

impl Statistics {
    pub fn new(socket: Socket, backend: String) -> Self {
        Self { socket, backend, last: None }
    }
}

#[async_trait]
impl Counter for Statistics {
    async fn read(&mut self) -> Result<Reading, Fault> {
        let answer = self.socket.ask(COMMAND).await?.text;
        let now = Snapshot::parse(&answer, &self.backend).ok_or_else(|| {
            Fault(format!("cannot read the statistics at {} ({})", self.socket, excerpt(&answer)))
        })?;
        // Another worker has counters of its own, which need not start from zero. During a reload the
        // old one may even answer once more.
        let last = self.last.take().filter(|last| last.worker == now.worker);
        let tallies = last.iter().flat_map(|last| {
            now.servers.iter().map(|(at, totals)| (*at, tally(totals, last.servers.get(at))))
        });
        let reading = Reading { idle: now.idle, tallies: tallies.collect() };
        self.last = Some(now);
        Ok(reading)
    }
}

impl Snapshot {
    fn parse(answer: &str, backend: &str) -> Option<Self> {
        let (mut idle, mut servers) = (true, BTreeMap::new());
        let rows = table(answer, "pxname", ',', COLUMNS)?;
        for [_, name, last_used, open, counters @ ..] in
            rows.into_iter().filter(|row| row[0] == backend)
        {
            // It is -1 if there has been no request.
            idle &= !last_used.parse().is_ok_and(|seconds: u64| seconds < IDLE_AFTER.as_secs());
            let totals =
                Totals { open: open.parse().ok()?, counters: counters.map(|it| it.parse().ok()) };
            servers.extend(named_address(name).map(|address| (address, totals)));
        }
        Some(Self { worker: (worker_pid(answer)?, worker_start(answer)), idle, servers })
    }
}

fn tally(now: &Totals, last: Option<&Totals>) -> Tally {
    // A server that was added again, or whose counters were cleared, counts from zero.
    let goes_on = |last: &&Totals| last.counters.iter().zip(&now.counters).all(|(a, b)| a <= b);
    let last = last.filter(goes_on).unwrap_or(&Totals { open: 0, counters: [None; 8] });
    let [answered, bad_answers, broken, unreached, redispatched, cut, attempts, retries] =
        std::array::from_fn(|it| now.counters[it].unwrap_or(0) - last.counters[it].unwrap_or(0));
    // An answer that is cut after its head is in `eresp` as well as in `srv_abrt`.
    let broken = broken.saturating_sub(cut);
    // `eresp` rises by two for some requests, as for a reset. The sessions that ended tell how many.
    let explained = answered + unreached + redispatched + retries;
    let unexplained = (attempts + last.open).saturating_sub(now.open + explained);
    let unanswered = unexplained.clamp(broken.div_ceil(2), broken);
    // None of these is in `req_tot`. A request that another server then answered shows only in `wredis`.
    let failed = unanswered + unreached + redispatched;
    let is_http = now.counters[0].is_some();
    let requests = if is_http { answered + failed } else { attempts.saturating_sub(retries) };
    Tally { requests, errors: bad_answers + failed + cut, silent: false, unanswered: now.open }
}
