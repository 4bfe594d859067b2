//! Steady load that counts every failure and retries nothing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::http::Connection;
use crate::wait;

const CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(5);

/// The example server takes 30 ms over this. So requests are nearly always in flight, at little
/// cost in CPU. Other servers may ignore the query.
const PATH: &str = "/?ms=30";

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub sent: u64,
    pub failed: u64,
    /// How often each answer came.
    pub answers: BTreeMap<String, u64>,
    /// How often each failure came.
    pub failures: BTreeMap<String, u64>,
}

impl Report {
    #[track_caller]
    pub fn assert_no_loss(&self) {
        assert!(self.sent > 0 && self.failed == 0, "requests were lost, or none sent: {self:#?}");
    }
}

#[derive(Debug, Default)]
struct Shared {
    report: Report,
    stopping: bool,
}

/// A few clients, each sending one request after another until stopped.
#[derive(Debug)]
pub struct Load {
    shared: Arc<Mutex<Shared>>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// `POST`s on keep-alive connections. Anything but a whole answer with status 200 is a failure.
    /// Returns once the first requests have ended.
    pub fn start(address: SocketAddr) -> Self {
        Self::posting(address, CLIENTS, || || PATH)
    }

    /// [`Self::start`] with this many clients. `paths` makes, for each, what chooses its next path.
    pub fn posting<P>(address: SocketAddr, clients: usize, mut paths: impl FnMut() -> P) -> Self
    where
        P: FnMut() -> &'static str + Send + 'static,
    {
        Self::of_many(clients, || {
            let (mut kept, mut path) = (None, paths());
            move || {
                let connection = kept.take().map_or_else(|| Connection::open(address), Ok);
                let mut connection = connection.map_err(|error| error.to_string())?;
                let response = connection.request("POST", path(), "order");
                let response = response.map_err(|error| error.to_string())?;
                kept = (!response.closes()).then_some(connection);
                match response.status {
                    200 => Ok(response.body.trim().to_owned()),
                    status => Err(format!("status {status}")),
                }
            }
        })
    }

    /// Load of any kind. `client` makes each client: a function that sends one request and returns
    /// the answer or the failure.
    pub fn of<C>(client: impl FnMut() -> C) -> Self
    where
        C: FnMut() -> Result<String, String> + Send + 'static,
    {
        Self::of_many(CLIENTS, client)
    }

    fn of_many<C>(clients: usize, mut client: impl FnMut() -> C) -> Self
    where
        C: FnMut() -> Result<String, String> + Send + 'static,
    {
        let shared = Arc::new(Mutex::new(Shared::default()));
        let clients = (0..clients).map(|_| {
            let (shared, mut send) = (shared.clone(), client());
            thread::spawn(move || {
                while !lock(&shared).stopping {
                    let outcome = send();
                    record(&mut lock(&shared).report, outcome);
                    thread::sleep(PAUSE);
                }
            })
        });
        let load = Self { clients: clients.collect(), shared };
        load.wait_for_more();
        load
    }

    /// The requests that have ended so far.
    pub fn report(&self) -> Report {
        lock(&self.shared).report.clone()
    }

    /// Waits until some requests that began after this call have ended.
    #[track_caller]
    pub fn wait_for_more(&self) {
        let enough = self.report().sent + 3 * self.clients.len() as u64;
        wait::matching("more requests have ended", || self.report(), |now| now.sent >= enough);
    }

    /// Sends a few more requests, so that the final state is covered too, and waits for them all.
    #[track_caller]
    pub fn stop(mut self) -> Report {
        self.wait_for_more();
        lock(&self.shared).stopping = true;
        self.clients.drain(..).for_each(|client| client.join().expect("a client panicked"));
        self.report()
    }
}

impl Drop for Load {
    /// Does not join: a client may be stuck on a frozen server that is dropped after this.
    fn drop(&mut self) {
        lock(&self.shared).stopping = true;
    }
}

fn record(report: &mut Report, outcome: Result<String, String>) {
    report.sent += 1;
    report.failed += u64::from(outcome.is_err());
    match outcome {
        Ok(answer) => *report.answers.entry(answer).or_default() += 1,
        Err(failure) => *report.failures.entry(failure).or_default() += 1,
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
