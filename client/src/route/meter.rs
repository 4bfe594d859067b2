//! What becomes of the requests to each endpoint of a balancer inside this process.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use http::{HeaderMap, HeaderName, StatusCode};
use usher_confirm::Sample;
use usher_model::route::IDLE_AFTER;
use usher_model::time::Time;
use usher_telemetry::clock;

use super::{Counter, Fault, Reading, Tally};

/// After an error, an endpoint takes no other's turn until it has given so many answers without one.
const PROBATION: u32 = 20;

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

#[derive(Debug, Default)]
pub(super) struct Meter {
    waiting: AtomicU64,
    /// Requests whose clients have left with no answer, since its last one.
    abandoned: AtomicU64,
    probation: AtomicU32,
    /// It is to get one request, however many it has waiting.
    pub owed: AtomicBool,
    pub silent: AtomicBool,
    // Since the last sample.
    sent: AtomicBool,
    answers: AtomicU64,
    bad_answers: AtomicU64,
    // Since the last reading.
    requests: AtomicU64,
    errors: AtomicU64,
}

impl Meter {
    /// Whether it is the better choice for a request whose turn is `other`'s. One that fails fast has
    /// the fewest waiting, and must not draw requests by that.
    pub fn relieves(&self, other: &Self) -> bool {
        self.waiting.load(Relaxed) < other.waiting.load(Relaxed)
            && self.probation.load(Relaxed) == 0
    }

    /// Whether it was owed a request, which the caller must then give it.
    pub fn take_owed(&self) -> bool {
        self.owed.load(Relaxed) && self.owed.swap(false, Relaxed)
    }

    pub fn sample(&self) -> Sample {
        Sample {
            sent: self.sent.swap(false, Relaxed),
            answers: self.answers.swap(0, Relaxed),
            bad_answers: self.bad_answers.swap(0, Relaxed),
            waiting: self.waiting.load(Relaxed),
        }
    }
}

/// One request to one endpoint, by which to say what became of it. One that is dropped unanswered, as
/// when its client has left, counts as neither a request nor an error.
#[derive(Debug)]
pub struct Attempt {
    meter: Arc<Meter>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Waiting,
    Answered,
    Failed,
}

impl Attempt {
    pub(super) fn begin(meter: Arc<Meter>) -> Self {
        meter.waiting.fetch_add(1, Relaxed);
        meter.sent.store(true, Relaxed);
        Self { meter, stage: Stage::Waiting }
    }

    /// The head of the answer has come.
    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        if self.stage != Stage::Waiting {
            return;
        }
        self.end_wait();
        self.meter.answers.fetch_add(1, Relaxed);
        self.meter.abandoned.store(0, Relaxed);
        if status.is_server_error() || blames_server(headers) {
            self.failed();
        } else {
            _ = self.meter.probation.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        }
    }

    /// The answer has ended with these trailers.
    pub fn trailers(&mut self, trailers: &HeaderMap) {
        if blames_server(trailers) {
            self.failed();
        }
    }

    /// The endpoint could not be reached, gave no valid answer, or broke its answer off.
    pub fn failed(&mut self) {
        match self.stage {
            Stage::Waiting => self.end_wait(),
            Stage::Answered => _ = self.meter.bad_answers.fetch_add(1, Relaxed),
            Stage::Failed => return,
        }
        self.stage = Stage::Failed;
        self.meter.errors.fetch_add(1, Relaxed);
        self.meter.probation.store(PROBATION, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Failed
    }

    fn end_wait(&mut self) {
        self.stage = Stage::Answered;
        self.meter.waiting.fetch_sub(1, Relaxed);
        self.meter.requests.fetch_add(1, Relaxed);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.stage == Stage::Waiting {
            self.meter.waiting.fetch_sub(1, Relaxed);
            self.meter.abandoned.fetch_add(1, Relaxed);
        }
    }
}

/// UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS. The other codes
/// are answers to what the client asked.
fn blames_server(fields: &HeaderMap) -> bool {
    let status = fields.get(&GRPC_STATUS).map(|status| status.as_bytes());
    matches!(status, Some(b"2" | b"4" | b"12" | b"13" | b"14" | b"15"))
}

/// The meters of a balancer, which its [`Counter`] shares.
#[derive(Clone, Default)]
pub(super) struct Meters(Arc<Mutex<Panel>>);

#[derive(Default)]
pub(super) struct Panel {
    /// Of the addresses that serve or drain.
    pub meters: BTreeMap<SocketAddr, Arc<Meter>>,
    /// The last sample that showed a request.
    pub used: Option<Time>,
}

impl Meters {
    pub fn lock(&self) -> MutexGuard<'_, Panel> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Counter for Meters {
    async fn read(&mut self) -> Result<Reading, Fault> {
        let Panel { meters, used } = &*self.lock();
        let idle = used.is_none_or(|used| clock::now().time - used >= IDLE_AFTER)
            && !meters.values().any(|meter| meter.sent.load(Relaxed));
        let tally = |meter: &Meter| Tally {
            errors: meter.errors.swap(0, Relaxed),
            requests: meter.requests.swap(0, Relaxed),
            silent: meter.silent.load(Relaxed),
            unanswered: meter.waiting.load(Relaxed) + meter.abandoned.load(Relaxed),
        };
        Ok(Reading { idle, tallies: meters.iter().map(|(at, it)| (*at, tally(it))).collect() })
    }
}
