//! What one stream has of one service, and what it has yet to prove.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use usher_model::time::Time;

use crate::absentee::Holdings;
use crate::planted::Bug;
use crate::{Answer, Listing, Load, PATIENCE};

#[derive(Clone, Debug, Default)]
pub(crate) struct Subscription {
    accepted: Option<Arc<Listing>>,
    /// It may have any endpoint: it had some before it came, or may have taken part of what it refused.
    unknown: bool,
    /// The last listing that it was sent, until it accepts that.
    offer: Option<Offer>,
    repeat: bool,
    /// Endpoints that it has given up and may have calls at, each with the earliest start of a
    /// period that can prove otherwise.
    owed: BTreeMap<SocketAddr, Time>,
    /// When a report last spoke for it.
    heard: Time,
}

#[derive(Clone, Debug)]
struct Offer {
    listing: Arc<Listing>,
    nonce: u64,
    sent: Time,
    refusal: Option<String>,
}

impl Subscription {
    pub fn new(is_returning: bool) -> Self {
        Self { unknown: is_returning && !Bug::TrustTheReturning.is_planted(), ..Self::default() }
    }

    fn listings(&self) -> impl DoubleEndedIterator<Item = &Arc<Listing>> {
        self.accepted.iter().chain(self.offer.iter().map(|offer| &offer.listing))
    }

    /// Whether it may send new calls there.
    pub fn may_pick(&self, address: &SocketAddr) -> bool {
        self.unknown || self.listings().any(|listing| listing.serves(address))
    }

    pub fn owes(&self, address: &SocketAddr) -> bool {
        self.owed.contains_key(address)
    }

    pub fn owes_any(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn is_unanswered(&self) -> bool {
        self.offer.as_ref().is_some_and(|offer| offer.refusal.is_none())
    }

    pub fn has_ignored_an_offer(&self, now: Time) -> bool {
        self.is_unanswered() && self.offer.as_ref().is_some_and(|it| now - it.sent >= PATIENCE)
    }

    pub fn has_withheld_a_report(&self, now: Time) -> bool {
        self.owed.values().any(|from| now - self.heard.max(*from) >= PATIENCE)
    }

    /// Its reason, if it has refused this very listing.
    pub fn refusal_of(&self, listing: &Arc<Listing>) -> Option<&str> {
        self.offer.as_ref().filter(|it| Arc::ptr_eq(&it.listing, listing))?.refusal.as_deref()
    }

    pub fn repeat(&mut self) {
        self.repeat = true;
    }

    /// Returns whether the listing is to be sent.
    pub fn offer(&mut self, now: Time, nonce: u64, listing: &Arc<Listing>) -> bool {
        let has_it = self.listings().next_back().is_some_and(|last| Arc::ptr_eq(last, listing));
        if has_it && !self.repeat {
            return false;
        }
        self.repeat = false;
        self.offer = Some(Offer { listing: Arc::clone(listing), nonce, sent: now, refusal: None });
        true
    }

    /// If it accepts, no period that begins before `from` proves anything.
    pub fn answer(&mut self, nonce: u64, answer: &Answer, from: Time) {
        let is_open = |offer: &mut Offer| offer.nonce == nonce && offer.refusal.is_none();
        let Some(offer) = self.offer.take_if(is_open) else { return };
        match answer {
            Answer::Refused(why) => {
                self.unknown = true;
                self.offer = Some(Offer { refusal: Some(why.clone()), ..offer });
            }
            Answer::Accepted => {
                for address in &offer.listing.draining {
                    if self.may_pick(address) && !Bug::ConfirmOnAck.is_planted() {
                        self.owed.insert(*address, from);
                    }
                }
                self.owed.retain(|address, _| !offer.listing.serves(address));
                (self.accepted, self.unknown) = (Some(offer.listing), false);
            }
        }
    }

    /// A report on a period that began no earlier than `start`.
    pub fn report(&mut self, now: Time, start: Time, loads: &BTreeMap<SocketAddr, Load>) {
        self.heard = now;
        let start = if Bug::SkipNoReport.is_planted() { now } else { start };
        self.owed.retain(|address, from| {
            start < *from || loads.get(address).is_some_and(|load| !load.is_quiet())
        });
        // Calls that it was not known to have, as from a client that came back without saying so.
        let draining = self.accepted.iter().flat_map(|listing| &listing.draining);
        for address in draining.filter(|at| loads.get(at).is_some_and(|it| it.in_progress > 0)) {
            self.owed.entry(*address).or_insert(now);
        }
    }

    /// The service's listing has changed. `back` are draining after some time out of it.
    pub fn follow(&mut self, from: Time, listing: &Listing, back: &[SocketAddr]) {
        self.owed.retain(|address, _| listing.has(address));
        if self.accepted.is_some() {
            self.owed.extend(back.iter().map(|address| (*address, from)));
        }
    }

    pub fn into_holdings(self) -> Holdings {
        let listings = self.listings().cloned().collect();
        Holdings { listings, owed: self.owed.into_keys().collect(), unknown: self.unknown }
    }
}
