//! This process's Prometheus metrics. Recording one takes no more than a short lock.

mod census;
mod endpoint;
mod families;
mod named;
pub mod proxy;
mod series;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use usher_model::census::Census;
use usher_model::time::WallTime;

pub use self::endpoint::Endpoint;
use self::families::Metrics;

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

static SERVED: AtomicBool = AtomicBool::new(false);

/// Whether this process has an [`Endpoint`]. If not, a metric that is costly to work out can be left out.
pub fn are_served() -> bool {
    SERVED.load(Ordering::Relaxed)
}

pub fn drain_ended(outcome: &str, took: Duration) {
    METRICS.drains.with([outcome]).observe(took.as_secs_f64());
}

/// A drain waited so long for one router.
pub fn router_waited(router: &str, took: Duration) {
    METRICS.router_waits.with([router]).observe(took.as_secs_f64());
}

pub fn run_ended(kind: &str, outcome: &str, took: Duration) {
    METRICS.runs.with([kind, outcome]).observe(took.as_secs_f64());
}

pub fn set_census(census: Census) {
    METRICS.census.set(census);
}

/// For a coordinator that no longer leads.
pub fn withdraw_census() {
    METRICS.census.clear();
}

/// When the certificate that this process presents expires.
pub fn set_certificate_expiry(expiry: WallTime) {
    let seconds = expiry.since(WallTime(0)).as_secs();
    METRICS.certificate_expiry.with([]).set(seconds.try_into().unwrap_or(i64::MAX));
}

/// Whether this agent or router has a stream to the leader.
pub fn set_connected(connected: bool) {
    METRICS.connected.with([]).set(connected.into());
}

/// This agent started again a process that had exited.
pub fn process_restarted() {
    METRICS.restarts.inc();
}

/// How many endpoints this router sends requests to.
pub fn set_endpoints(count: usize) {
    METRICS.endpoints.set([], count);
}

/// This router found its balancer changed by someone else, and put it right.
pub fn balancer_repaired() {
    METRICS.repairs.inc();
}

/// Whether this coordinator leads.
pub fn set_leading(leading: bool) {
    METRICS.leader.with([]).set(leading.into());
    // Prometheus sees no increase in a series that begins at 1.
    for outcome in ["clean", "assumed", "forced", "unrouted", "cancelled"] {
        METRICS.drains.with([outcome]);
    }
    for kind in ["full", "deposed", "unavailable", "other"] {
        METRICS.store_errors.with([kind]);
    }
    METRICS.etcd_uncompacted.with([]);
    if leading {
        METRICS.elections.inc();
    }
}

pub fn store_committed(took: Duration) {
    METRICS.commits.with([]).observe(took.as_secs_f64());
}

pub fn store_failed(kind: &str) {
    METRICS.store_errors.with([kind]).inc();
}

/// Whether etcd keeps growing with history that nobody compacts.
pub fn set_etcd_uncompacted(uncompacted: bool) {
    METRICS.etcd_uncompacted.with([]).set(uncompacted.into());
}

pub(crate) fn log_line_dropped() {
    METRICS.dropped_log_lines.inc();
}

pub(crate) fn rpc_served(method: &str, code: &str, took: Duration) {
    METRICS.rpcs.with([method, code]).observe(took.as_secs_f64());
}

pub(crate) fn spans_dropped(count: usize) {
    METRICS.dropped_spans.inc_by(count as u64);
}
