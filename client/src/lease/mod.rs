//! Named leases: one holder at a time, each with a higher fencing token than the last.
//!
//! ```no_run
//! use usher_client::lease::{DEFAULT_TTL, Lease};
//! use usher_client::{Client, Config};
//!
//! # async fn send_invoices(fencing_token: u64) {}
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(Config::from_env()?)?;
//! let mut lease = Lease::acquire(client, &"billing".parse()?, "worker-7", DEFAULT_TTL).await?;
//! let outcome = lease.hold(send_invoices(lease.token().0)).await;
//! lease.release().await?;
//! outcome?;
//! # Ok(())
//! # }
//! ```
//!
//! # Guarantees
//!
//! Nobody else is granted the lease before [`Lease::deadline`]. That is counted on `CLOCK_BOOTTIME`
//! from when the last renewal was sent, so neither a late answer nor a suspended machine moves it.
//! Renewals follow a change of leader, and the token stays the same.
//!
//! # Assumptions
//!
//! The holder stops by the deadline. A process that is frozen cannot, and goes on for a moment when it
//! thaws. Where that matters, send the token with each write and have the receiver refuse lower ones.

#[cfg(test)]
mod tests;

use std::task::Poll;
use std::time::Duration;

use tokio::time::timeout;
use tonic::{Code, Response, Status};
use usher_model::ids::{LeaseName, Token};
use usher_model::time::Time;
use usher_proto::{field, v1};
use usher_telemetry::clock::{now, sleep_until};

use crate::{Client, Error, Link, Patience};

/// Long enough to outlast the loss of a host with both usher's leader and etcd's.
pub const DEFAULT_TTL: Duration = Duration::from_secs(20);

/// So often that most of the TTL is left to outlast an election.
const RENEWALS_IN_A_TTL: u32 = 10;
/// A lease is given up this part of its TTL early, to leave time for stopping.
const MARGIN_DIVISOR: u32 = 5;
/// The least time that a leader has to answer a renewal, before another coordinator is tried.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);

/// A lease that was granted. It is renewed only while [`Self::hold`] or [`Self::keep`] is awaited.
#[derive(Debug)]
pub struct Lease {
    grant: Grant,
    term: Term,
}

impl Lease {
    /// Waits in line until the lease is granted, through any outage; it fails only if the leader refuses
    /// the request. `holder` says who is asking, for `usher lease list`. Cancelling leaves the line.
    pub async fn acquire(
        client: Client,
        name: &LeaseName,
        holder: &str,
        ttl: Duration,
    ) -> Result<Self, Error> {
        let request = &v1::AcquireRequest {
            name: name.to_string(),
            holder: holder.to_owned(),
            ttl: field::wire_duration(ttl),
            claim: fastrand::u64(1..),
            no_wait: false,
        };
        let acquire = |link: Link| async move { link.leases().acquire(request.clone()).await };
        let mut redial = client.redial(Patience::FOREVER);
        loop {
            let token = Token(redial.open(acquire).await?.1.token);
            let grant =
                Grant { client: client.clone(), name: name.clone(), token, claim: request.claim };
            // There is no telling how old the grant is, so only a renewal gives a deadline.
            if let Ok(term) = grant.renew(ttl).await
                && now().time < term.deadline()
            {
                return Ok(Self { grant, term });
            }
        }
    }

    /// Passes the lease on at once, so call it only when the work has stopped. If it fails or is never
    /// called, the lease passes on when its TTL runs out.
    pub async fn release(self) -> Result<(), Error> {
        let Grant { client, name, token, claim } = &self.grant;
        let request =
            || v1::ReleaseRequest { name: name.to_string(), token: token.0, claim: *claim };
        client.call(|link| async move { link.leases().release(request()).await }).await?;
        Ok(())
    }

    /// Higher than that of every earlier holder.
    pub fn token(&self) -> Token {
        self.grant.token
    }

    /// When the work must stop, on `CLOCK_BOOTTIME`: a fifth of the TTL before the lease can expire.
    pub fn deadline(&self) -> Time {
        self.term.deadline()
    }

    /// Does the work while renewing the lease, and drops it if the lease is lost. The work must not block
    /// its thread, and must be safe to cancel.
    pub async fn hold<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Lost> {
        tokio::select! {
            // After a pause, the loss is seen before the work takes another step.
            biased;
            lost = self.keep(|_| {}) => Err(lost),
            output = work => Ok(output),
        }
    }

    /// Renews the lease until it is lost, and tells `extended` each new deadline. Safe to cancel.
    pub async fn keep(&mut self, mut extended: impl FnMut(Time)) -> Lost {
        loop {
            let renewal = async {
                sleep_until(self.term.sent + self.term.ttl / RENEWALS_IN_A_TTL).await;
                self.grant.renew(self.term.ttl).await
            };
            self.term = tokio::select! {
                biased;
                () = reached(self.deadline()) => return Lost::Expired,
                renewal = renewal => match renewal {
                    Ok(term) => term,
                    Err(Revoked) => return Lost::Revoked,
                },
            };
            extended(self.deadline());
        }
    }
}

/// Reads the clock whenever it is polled: after a suspend, a timer would still have time to run.
async fn reached(deadline: Time) {
    let mut timer = std::pin::pin!(sleep_until(deadline));
    std::future::poll_fn(|context| {
        if now().time >= deadline { Poll::Ready(()) } else { timer.as_mut().poll(context) }
    })
    .await;
}

/// Why a holder must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lost {
    #[error("no leader renewed it in time")]
    Expired,
    #[error("the leader says that it has expired or passed on")]
    Revoked,
}

#[derive(Debug)]
struct Grant {
    client: Client,
    name: LeaseName,
    token: Token,
    claim: u64,
}

struct Revoked;

impl Grant {
    /// Tries until the leader says yes, or that the lease is lost.
    async fn renew(&self, ttl: Duration) -> Result<Term, Revoked> {
        let mut redial = self.client.redial(Patience::FOREVER);
        loop {
            match redial.open(|link| self.renew_at(link, ANSWER_PATIENCE.max(ttl / 4))).await {
                Ok((_, term)) => return Ok(term),
                Err(error) if error.code() == Code::FailedPrecondition => return Err(Revoked),
                // A rate limit or an expired certificate may pass while the lease still holds.
                Err(error) => tracing::warn!("cannot renew lease {}: {error}", self.name),
            }
        }
    }

    async fn renew_at(&self, link: Link, patience: Duration) -> Result<Response<Term>, Status> {
        let request = v1::RenewRequest {
            name: self.name.to_string(),
            token: self.token.0,
            claim: self.claim,
        };
        let sent = now().time;
        let answer = timeout(patience, link.leases().renew(request)).await;
        let answer = answer.map_err(|_| Status::deadline_exceeded("a renewal got no answer"))??;
        Ok(Response::new(Term { sent, ttl: field::duration("ttl", answer.into_inner().ttl)? }))
    }
}

/// What one renewal gave.
#[derive(Clone, Copy, Debug)]
struct Term {
    sent: Time,
    ttl: Duration,
}

impl Term {
    fn deadline(self) -> Time {
        self.sent + (self.ttl - self.ttl / MARGIN_DIVISOR)
    }
}
