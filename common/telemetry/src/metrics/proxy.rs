//! The requests of this process's built-in proxy. For the `tcp` proxy, each connection is a request.
//!
//! Counting one takes two relaxed atomic additions and no lock, and a third addition if it fails.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use usher_model::ids::{RouterId, StepId};

/// The upper bounds of the latency's buckets, in microseconds.
const BOUNDS: [u64; 15] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

static LABELS: Mutex<Option<[(&str, String); 3]>> = Mutex::new(None);
/// The last is for all that took longer. Their sum is the number of requests.
static BUCKETS: [AtomicU64; BOUNDS.len() + 1] = [const { AtomicU64::new(0) }; _];
static MICROSECONDS: AtomicU64 = AtomicU64::new(0);
static ERRORS: [AtomicU64; CAUSES.len()] = [const { AtomicU64::new(0) }; _];

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NoInstance,
    Unreachable,
    NoAnswer,
    /// A status that blames the server, or an answer that broke off.
    BadAnswer,
    /// The proxy has all the connections that it takes.
    Full,
}

const CAUSES: [(Cause, &str); 5] = [
    (Cause::NoInstance, "no_instance"),
    (Cause::Unreachable, "unreachable"),
    (Cause::NoAnswer, "no_answer"),
    (Cause::BadAnswer, "bad_answer"),
    (Cause::Full, "full"),
];

/// Call it whenever a proxy gets its port. It counts from zero, also in a process that has had the port
/// before: Prometheus has scraped another since, and would take the old counts for new requests.
pub fn begin(router: &RouterId, service: &StepId) {
    let mut labels = LABELS.lock().unwrap_or_else(PoisonError::into_inner);
    BUCKETS.iter().chain(&ERRORS).chain([&MICROSECONDS]).for_each(|it| it.store(0, Relaxed));
    // No name has a character that the format would need escaped.
    *labels = Some([
        ("plan", service.plan.to_string()),
        ("service", service.step.to_string()),
        ("router", router.to_string()),
    ]);
}

/// Call it at most once for a request.
pub fn failed(cause: Cause) {
    ERRORS[cause as usize].fetch_add(1, Relaxed);
}

/// A client's wait for its answer. It is counted when it is dropped, so also if the client gives up.
#[derive(Debug)]
pub struct Wait(Instant);

impl Wait {
    pub fn begin() -> Self {
        Self(Instant::now())
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let took = self.0.elapsed().as_micros() as u64;
        BUCKETS[BOUNDS.partition_point(|bound| *bound < took)].fetch_add(1, Relaxed);
        MICROSECONDS.fetch_add(took, Relaxed);
    }
}

/// Exports nothing in a process with no proxy.
#[derive(Debug)]
pub(super) struct Counts;

impl Collector for Counts {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let labels = LABELS.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(labels) = &*labels else { return Ok(()) };

        let help = "Requests that failed";
        let mut family = page.encode_descriptor("proxy_errors", help, None, MetricType::Counter)?;
        for (cause, name) in CAUSES {
            let labels = [&labels[..], &[("cause", name.to_owned())]].concat();
            let count = ERRORS[cause as usize].load(Relaxed);
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }

        // The encoder writes the largest number as +Inf.
        let bounds = BOUNDS.into_iter().map(seconds).chain([f64::MAX]);
        let buckets: Vec<_> = bounds.zip(BUCKETS.iter().map(|it| it.load(Relaxed))).collect();
        let count: u64 = buckets.iter().map(|(_, count)| count).sum();
        let help = "Requests, or connections of a tcp proxy";
        page.encode_descriptor("proxy_requests", help, None, MetricType::Counter)?
            .encode_family(labels)?
            .encode_counter::<NoLabelSet, _, u64>(&count, None)?;

        let help =
            "Until the head of the answer, or for a tcp proxy until an instance has accepted";
        let sum = seconds(MICROSECONDS.load(Relaxed));
        page.encode_descriptor("proxy_latency_seconds", help, None, MetricType::Histogram)?
            .encode_family(labels)?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}
