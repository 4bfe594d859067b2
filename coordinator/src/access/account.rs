//! How much each caller is asking for.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use usher_model::time::Time;
use usher_telemetry::clock;
use usher_tls::Identity;

use crate::limits::{CALL_RATE, OPEN_CALLS};

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub burst: u32,
    pub per_second: u32,
}

/// A token bucket, kept as the time at which it will be full again.
pub(crate) struct Bucket {
    rate: Rate,
    full_at: Time,
}

impl Bucket {
    pub fn new(rate: Rate) -> Self {
        Self { rate, full_at: Time::default() }
    }

    pub fn take(&mut self, now: Time) -> bool {
        let token = Duration::from_secs(1) / self.rate.per_second;
        let full_at = self.full_at.max(now) + token;
        let allowed = full_at - now <= token * self.rate.burst;
        if allowed {
            self.full_at = full_at;
        }
        allowed
    }
}

/// What one caller may ask for. Its parts are apart so that none can use up another.
pub(crate) struct Account {
    pub calls: Allowance,
    /// Calls that wait in line for a lease.
    pub waits: Allowance,
    /// Renewals and releases of leases. A refusal could kill a holder, so they wait their turn.
    pub upkeep: Arc<Semaphore>,
}

impl Default for Account {
    fn default() -> Self {
        let upkeep = Arc::new(Semaphore::new(OPEN_CALLS));
        Self { calls: Allowance::default(), waits: Allowance::default(), upkeep }
    }
}

impl Account {
    fn is_fresh(&self, now: Time) -> bool {
        self.calls.is_fresh(now) && self.waits.is_fresh(now)
    }
}

pub(crate) struct Allowance {
    calls: Mutex<Bucket>,
    open: Arc<Semaphore>,
}

impl Default for Allowance {
    fn default() -> Self {
        let open = Arc::new(Semaphore::new(OPEN_CALLS));
        Self { calls: Mutex::new(Bucket::new(CALL_RATE)), open }
    }
}

impl Allowance {
    /// The call counts as open until the permit is dropped.
    pub fn admit(&self, now: Time) -> Result<OwnedSemaphorePermit, Status> {
        if !self.calls.lock().unwrap_or_else(PoisonError::into_inner).take(now) {
            return Err(Status::resource_exhausted(format!(
                "too many calls: the limit is {} a second; slow down, or watch instead of polling",
                CALL_RATE.per_second
            )));
        }
        self.open.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "too many open calls and streams: the limit is {OPEN_CALLS}; end some first"
            ))
        })
    }

    fn is_fresh(&self, now: Time) -> bool {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner).full_at <= now
    }
}

/// One account for all connections of an identity from one host, so that opening more gains nothing.
#[derive(Default)]
pub(crate) struct Accounts(Mutex<HashMap<(Identity, IpAddr), Arc<Account>>>);

impl Accounts {
    pub fn of(&self, identity: &Identity, host: IpAddr) -> Arc<Account> {
        let mut accounts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if accounts.len() == accounts.capacity() {
            let now = clock::now().time;
            accounts.retain(|_, account| Arc::strong_count(account) > 1 || !account.is_fresh(now));
        }
        accounts.entry((identity.clone(), host)).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use usher_tls::Role;

    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_only_the_rate() {
        let account = Allowance::default();
        let admitted = |seconds| {
            let now = Time(Duration::from_secs(seconds));
            (0..5000).filter(|_| account.admit(now).is_ok()).count() as u32
        };
        assert_eq!(admitted(100), CALL_RATE.burst);
        assert_eq!(admitted(101), CALL_RATE.per_second);
        assert_eq!(admitted(9999), CALL_RATE.burst);
    }

    #[test]
    fn connections_of_one_identity_share_an_account_and_others_do_not() {
        let accounts = Accounts::default();
        let of = |name| accounts.of(&Identity::new(Role::Viewer, name).unwrap(), [0; 4].into());
        assert!(Arc::ptr_eq(&of("a"), &of("a")));
        assert!(!Arc::ptr_eq(&of("a"), &of("b")));
    }
}
