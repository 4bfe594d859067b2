//! A client that has gone, and may still use the endpoints that it had.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use usher_model::time::Time;

use crate::planted::Bug;
use crate::{Departure, Listing, PATIENCE, RETURN};

/// For so long a lost client also counts for a new process at an address that it had. Without a
/// limit, one dead host would leave a service with fixed ports in doubt for ever.
pub(crate) const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default)]
pub(crate) struct Holdings {
    /// It may pick whatever serves in one of these.
    pub listings: Vec<Arc<Listing>>,
    /// It may have calls at these.
    pub owed: BTreeSet<SocketAddr>,
    /// It may have any endpoint of the next listing that it is shown.
    pub unknown: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Absentee {
    pub name: String,
    departure: Departure,
    since: Time,
    holdings: Holdings,
}

impl Absentee {
    pub fn new(now: Time, name: String, departure: Departure, holdings: Holdings) -> Self {
        Self { name, departure, since: now, holdings }
    }

    /// One of which nothing is known but that it may have endpoints.
    pub fn unknown(now: Time, name: String) -> Self {
        Self::new(now, name, Departure::Lost, Holdings { unknown: true, ..Holdings::default() })
    }

    /// It cannot learn of an endpoint that comes later than this listing.
    pub fn limit_to(&mut self, listing: &Arc<Listing>) {
        if std::mem::take(&mut self.holdings.unknown) {
            self.holdings.listings.push(Arc::clone(listing));
            self.holdings.owed.extend(&listing.draining);
        }
    }

    /// For an address that has been listed since `arrival`.
    pub fn holds(&self, now: Time, address: &SocketAddr, arrival: Time) -> bool {
        let Holdings { listings, owed, .. } = &self.holdings;
        let had = owed.contains(address) || listings.iter().any(|it| it.serves(address));
        had && !self.has_ended(now) && (arrival <= self.since || !self.is_old(now))
    }

    pub fn has_ended(&self, now: Time) -> bool {
        match self.departure {
            Departure::Closed => now - self.since >= RETURN,
            Departure::Lost => Bug::ForgetTheAbsent.is_planted(),
        }
    }

    pub fn is_old(&self, now: Time) -> bool {
        now - self.since >= MEMORY
    }

    /// `None` while it is still expected back.
    pub fn trouble(&self, now: Time) -> Option<String> {
        (now - self.since >= PATIENCE)
            .then(|| format!("client {} has dropped off and may still hold endpoints", self.name))
    }
}
