//! Holds the leader's lease for exactly as long as the work is being done.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_model::backoff::Backoff;
use usher_store::{Store, Term};

use crate::Error;

/// After a failure of its own a coordinator stands back, so that a standby gets the first chance.
const STAND_BACK: Backoff =
    Backoff { first: Duration::from_millis(500), cap: Duration::from_secs(10) };

/// What a leader does. Dropping any of its futures must stop the work.
pub(super) trait Work {
    /// What it works on. By itself it does nothing.
    type Ready;

    /// What it does until it has a term.
    async fn stand_by(&self) -> Infallible {
        std::future::pending().await
    }

    async fn start(&self, term: &Term) -> Result<Self::Ready, Error>;

    async fn serve(&self, term: &mut Term, ready: &mut Self::Ready) -> Error;
}

pub(super) struct Campaign<'a> {
    pub store: &'a Store,
    pub name: &'a str,
    pub ttl: Duration,
    pub start_deadline: Duration,
}

/// How a term ended.
enum End {
    Stopped,
    Deposed,
    Failed(String),
    /// Another term would end the same way.
    Fatal(Error),
}

impl Campaign<'_> {
    pub async fn run(&self, work: &impl Work, stop: &CancellationToken) -> Result<(), Error> {
        let mut failures = 0;
        while let Some(mut term) = self.win(work, stop).await? {
            let (began, epoch, lease) = (Instant::now(), term.epoch(), term.lease());
            lease.renew_for(self.start_deadline);
            let mut ready = None;
            let end = tokio::select! {
                biased;
                () = stop.cancelled() => End::Stopped,
                () = lease.lost() => End::Deposed,
                end = AssertUnwindSafe(self.hold(&mut term, work, &mut ready)).catch_unwind() => {
                    end.unwrap_or_else(|_| End::Failed("it panicked".into()))
                }
            };
            // The work has been dropped by now, so nothing is done past the release.
            // In a handover, hanging up on a whole fleet must not come before that release.
            let unhurried = ready.filter(|_| matches!(end, End::Stopped));
            term.resign().await;
            drop(unhurried);
            match end {
                End::Stopped => break,
                End::Fatal(error) => return Err(error),
                End::Deposed => {
                    tracing::warn!(%epoch, "lost the leader's lease; campaigning again")
                }
                End::Failed(why) => {
                    tracing::error!(%epoch, "stopped leading, and will campaign again: {why}");
                    let settled = began.elapsed() > 2 * self.start_deadline;
                    failures = if settled { 1 } else { failures + 1 };
                    stop.run_until_cancelled(sleep(STAND_BACK.after(failures))).await;
                }
            }
        }
        Ok(())
    }

    async fn win(&self, work: &impl Work, stop: &CancellationToken) -> Result<Option<Term>, Error> {
        tokio::select! {
            biased;
            term = self.store.lead(self.name, self.ttl, stop) => Ok(term?),
            never = work.stand_by() => match never {},
        }
    }

    async fn hold<W: Work>(&self, term: &mut Term, work: &W, kept: &mut Option<W::Ready>) -> End {
        let error = match timeout(self.start_deadline, work.start(term)).await {
            Ok(Ok(ready)) => work.serve(term, kept.insert(ready)).await,
            Ok(Err(error)) => error,
            Err(_) => {
                let deadline = humantime::format_duration(self.start_deadline);
                return End::Failed(format!("it was not ready within {deadline}"));
            }
        };
        match error {
            Error::Records(_) | Error::Store(usher_store::Error::Damaged(_)) => End::Fatal(error),
            Error::Store(usher_store::Error::Deposed) => End::Deposed,
            _ => End::Failed(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests;
