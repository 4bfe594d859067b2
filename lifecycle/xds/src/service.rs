//! One service: its listing, its counts, and the clients that have left with its endpoints.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use usher_model::route::IDLE_AFTER;
use usher_model::time::Time;

use crate::absentee::Absentee;
use crate::{Counts, Entry, Listing, Load, ServiceIndex, StreamId};

/// Further absentees are kept as one, which may hold anything.
const ABSENTEES: usize = 10_000;

/// Counting ends once the counts have not been read for so long.
const COUNTING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub(crate) struct Service {
    index: ServiceIndex,
    /// `None` until the first set, and clients keep what they have till then.
    listing: Option<Arc<Listing>>,
    /// Since when each address has been listed.
    arrivals: BTreeMap<SocketAddr, Time>,
    absent: BTreeMap<StreamId, Absentee>,
    last_departure: Option<Time>,
    counting: Option<Counting>,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Counting {
    since: Time,
    until: Time,
    loads: BTreeMap<SocketAddr, Load>,
}

impl Service {
    pub fn new(index: ServiceIndex) -> Self {
        Self { index, ..Self::default() }
    }

    pub fn listing(&self) -> Option<&Arc<Listing>> {
        self.listing.as_ref()
    }

    pub fn publish(&mut self, now: Time, listing: Listing) {
        // What was there at the start may have been given out by an earlier process.
        let arrival = if self.listing.is_some() { now } else { Time::default() };
        let since = |at: &SocketAddr| (*at, self.arrivals.get(at).copied().unwrap_or(arrival));
        self.arrivals = listing.addresses().map(since).collect();
        let listing = self.listing.insert(Arc::new(listing));
        self.absent.values_mut().for_each(|absentee| absentee.limit_to(listing));
        self.sweep(now);
    }

    /// A stream has subscribed, in place of `earlier`. Returns whether it had left before.
    pub fn welcome(&mut self, stream: StreamId, name: &str, earlier: Option<StreamId>) -> bool {
        self.entries.push(Entry::Holds(self.index, stream, name.to_owned()));
        let earlier = earlier.filter(|it| ![stream, StreamId::OTHERS].contains(it));
        if let Some(earlier) = earlier.filter(|it| self.absent.remove(it).is_some()) {
            self.strike(earlier);
        }
        self.absent.remove(&stream).is_some()
    }

    pub fn miss(&mut self, now: Time, mut stream: StreamId, mut absentee: Absentee) {
        if self.absent.len() >= ABSENTEES {
            absentee = Absentee::unknown(now, "(one of too many to name)".to_owned());
            self.entries.push(Entry::Holds(self.index, StreamId::OTHERS, absentee.name.clone()));
            let own = mem::replace(&mut stream, StreamId::OTHERS);
            self.entries.extend((own != stream).then_some(Entry::Gone(self.index, own)));
        }
        self.listing.iter().for_each(|listing| absentee.limit_to(listing));
        self.absent.insert(stream, absentee);
        self.last_departure = Some(now);
    }

    pub fn strike(&mut self, stream: StreamId) {
        self.entries.push(Entry::Gone(self.index, stream));
    }

    /// Forgets the absentees that can hold no endpoint any more.
    pub fn sweep(&mut self, now: Time) {
        let is_over = |it: &Absentee| {
            it.has_ended(now)
                || (it.is_old(now) && self.listing.is_some() && !self.is_held(now, it))
        };
        let over: Vec<_> =
            self.absent.iter().filter(|(_, it)| is_over(it)).map(|it| *it.0).collect();
        for stream in over {
            self.absent.remove(&stream);
            self.strike(stream);
        }
    }

    fn is_held(&self, now: Time, absentee: &Absentee) -> bool {
        self.arrivals.iter().any(|(address, arrival)| absentee.holds(now, address, *arrival))
    }

    pub fn absentees(&self) -> impl Iterator<Item = (StreamId, &Absentee)> {
        self.absent.iter().map(|(stream, absentee)| (*stream, absentee))
    }

    /// The absentees that may hold this address.
    pub fn holders(&self, now: Time, address: SocketAddr) -> impl Iterator<Item = &Absentee> {
        let arrival = self.arrivals.get(&address).copied().unwrap_or_default();
        self.absent.values().filter(move |absentee| absentee.holds(now, &address, arrival))
    }

    pub fn troubles(&self, now: Time) -> impl Iterator<Item = String> {
        let holders = self.absent.values().filter(move |absentee| self.is_held(now, absentee));
        holders.filter_map(move |absentee| absentee.trouble(now))
    }

    pub fn counts_until(&self, now: Time) -> Option<Time> {
        self.counting.as_ref().map(|it| it.until).filter(|until| now < *until)
    }

    pub fn take_counts(&mut self, now: Time, has_clients: bool) -> Counts {
        let last = self.counting.take().filter(|it| now < it.until);
        let (begins, since) = (last.is_none(), last.as_ref().map_or(now, |it| it.since));
        self.counting = Some(Counting { since, until: now + COUNTING, loads: BTreeMap::new() });
        let idle = !has_clients && self.last_departure.is_none_or(|at| now - at >= IDLE_AFTER);
        Counts { idle, begins, loads: last.map(|it| it.loads).unwrap_or_default() }
    }

    /// Leaves out a report whose calls reach back to before the counting began.
    pub fn count(&mut self, reaches_back_to: Time, loads: &BTreeMap<SocketAddr, Load>) {
        let Some(counting) = self.counting.as_mut().filter(|it| it.since <= reaches_back_to) else {
            return;
        };
        for (address, load) in loads.iter().filter(|(at, _)| self.arrivals.contains_key(at)) {
            let sum = counting.loads.entry(*address).or_default();
            sum.succeeded = sum.succeeded.saturating_add(load.succeeded);
            sum.failed = sum.failed.saturating_add(load.failed);
        }
    }

    pub fn take_entries(&mut self) -> Vec<Entry> {
        mem::take(&mut self.entries)
    }
}
