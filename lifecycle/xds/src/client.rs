//! One connection, with its subscriptions and its streams of load reports.
//!
//! gRPC's C core keeps a pair of streams for each target, and puts all pairs on one connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use usher_model::time::Time;

use crate::absentee::Absentee;
use crate::planted::Bug;
use crate::reporter::{Need, Reporter};
use crate::service::Service;
use crate::subscription::Subscription;
use crate::{
    Answer, CONNECT_TIMEOUT, Departure, Listing, Load, Order, PATIENCE, Profile, Report,
    ServiceIndex, StreamId,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Client {
    pub profile: Profile,
    subscriptions: BTreeMap<(ServiceIndex, StreamId), Subscription>,
    reporters: BTreeMap<StreamId, Reporter>,
    /// Its streams that have come back on another connection, which answers for them now.
    succeeded: BTreeSet<StreamId>,
    /// It has had several streams of one kind at once, so a report speaks only for what it names.
    is_shared: bool,
    /// When it last had a reporter, or else nothing to report on.
    unreported_since: Time,
    /// When it last reported, or else connected.
    last_report: Time,
    nonce: u64,
}

impl Client {
    pub fn new(now: Time) -> Self {
        Self { last_report: now, ..Self::default() }
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (ServiceIndex, StreamId)> {
        self.subscriptions.keys().copied()
    }

    fn of(&self, service: ServiceIndex) -> impl Iterator<Item = &Subscription> {
        let all = (service, StreamId(0))..=(service, StreamId(u64::MAX));
        self.subscriptions.range(all).map(|(_, subscription)| subscription)
    }

    fn on(&mut self, stream: StreamId) -> impl Iterator<Item = (ServiceIndex, &mut Subscription)> {
        let all = self.subscriptions.iter_mut();
        all.filter(move |((_, it), _)| *it == stream).map(|((service, _), it)| (*service, it))
    }

    pub fn wants(&self, service: ServiceIndex) -> bool {
        self.of(service).next().is_some()
    }

    /// The earliest start of a period that can prove anything about an endpoint given up now.
    fn proof_from(&self, now: Time) -> Time {
        let hides_requests = self.profile.is_envoy && !Bug::HastyEnvoy.is_planted();
        if hides_requests { now + CONNECT_TIMEOUT } else { now }
    }

    pub fn subscribe(
        &mut self,
        now: Time,
        (stream, earlier): (StreamId, Option<StreamId>),
        wanted: &BTreeSet<ServiceIndex>,
        services: &mut [Service],
    ) {
        let is_dropped = |service, its| its == stream && !wanted.contains(&service);
        self.leave(now, Departure::Closed, services, is_dropped);
        if self.subscriptions.is_empty() {
            self.unreported_since = now;
        }
        for &index in wanted {
            if !self.subscriptions.contains_key(&(index, stream)) {
                let had_left = services[index].welcome(stream, &self.profile.name, earlier);
                self.is_shared |= self.subscriptions.keys().any(|(_, other)| *other != stream);
                let subscription = Subscription::new(had_left || earlier.is_some());
                self.subscriptions.insert((index, stream), subscription);
            }
        }
    }

    pub fn note_successor(&mut self, stream: StreamId) {
        self.succeeded.insert(stream);
    }

    /// Turns the chosen subscriptions into absentees.
    pub fn leave(
        &mut self,
        now: Time,
        departure: Departure,
        services: &mut [Service],
        chosen: impl Fn(ServiceIndex, StreamId) -> bool,
    ) {
        let gone = self.subscriptions.extract_if(.., |(index, stream), _| chosen(*index, *stream));
        for ((index, stream), subscription) in gone {
            if self.succeeded.contains(&stream) {
                services[index].strike(stream);
                continue;
            }
            // After a partition it may close the connection, and be slow to open the next.
            let departure =
                if subscription.has_ignored_an_offer(now) { Departure::Lost } else { departure };
            let name = self.profile.name.clone();
            let absentee = Absentee::new(now, name, departure, subscription.into_holdings());
            services[index].miss(now, stream, absentee);
        }
    }

    pub fn end(&mut self, now: Time, stream: StreamId, services: &mut [Service]) {
        self.leave(now, Departure::Closed, services, |_, its| its == stream);
        self.succeeded.remove(&stream);
        self.drop_reporter(now, stream);
    }

    fn drop_reporter(&mut self, now: Time, stream: StreamId) {
        if self.reporters.remove(&stream).is_some() {
            self.unreported_since = now;
        }
    }

    pub fn answer(&mut self, now: Time, stream: StreamId, nonce: u64, answer: &Answer) {
        let from = self.proof_from(now);
        self.on(stream).for_each(|(_, subscription)| subscription.answer(nonce, answer, from));
    }

    pub fn repeat(&mut self, stream: StreamId) {
        self.on(stream).for_each(|(_, subscription)| subscription.repeat());
    }

    pub fn add_reporter(&mut self, stream: StreamId) {
        self.is_shared |= !self.reporters.is_empty();
        self.reporters.insert(stream, Reporter::default());
    }

    pub fn report(&mut self, now: Time, from: StreamId, report: &Report, services: &mut [Service]) {
        let is_quiet = report.values().flat_map(BTreeMap::values).all(Load::is_quiet);
        let Some(period) = self.reporters.get_mut(&from).and_then(|it| it.report(now, is_quiet))
        else {
            return;
        };
        let last = std::mem::replace(&mut self.last_report, now);
        for (index, loads) in report {
            services[*index].count(if period.has_backlog { last } else { now }, loads);
        }
        let none = BTreeMap::new();
        for key @ (index, _) in self.subscriptions().collect::<Vec<_>>() {
            let loads = report.get(&index).or((!self.is_shared).then_some(&none));
            let loads = loads.filter(|_| self.flaw(index).is_none());
            if let Some((loads, subscription)) = loads.zip(self.subscriptions.get_mut(&key)) {
                subscription.report(now, period.start, loads);
            }
        }
    }

    pub fn follow(
        &mut self,
        now: Time,
        index: ServiceIndex,
        listing: &Listing,
        back: &[SocketAddr],
    ) {
        let from = self.proof_from(now);
        for (_, subscription) in self.subscriptions.iter_mut().filter(|(key, _)| key.0 == index) {
            subscription.follow(from, listing, back);
        }
    }

    /// What is to be sent now, and when to look again.
    pub fn step(&mut self, now: Time, services: &[Service]) -> (Vec<Order>, Option<Time>) {
        let streams: BTreeSet<StreamId> = self.subscriptions().map(|(_, stream)| stream).collect();
        let mut orders: Vec<Order> =
            streams.into_iter().filter_map(|stream| self.offer(now, stream, services)).collect();

        let counted =
            self.subscriptions().filter_map(|(index, _)| services[index].counts_until(now));
        let counted_until = counted.max();
        let can_prove = |((index, _), it): (&(ServiceIndex, StreamId), &Subscription)| {
            it.owes_any() && self.flaw(*index).is_none()
        };
        let need = match counted_until {
            _ if self.subscriptions.iter().any(can_prove) => Need::Proof,
            Some(_) => Need::Counts,
            None => Need::Nothing,
        };
        let is_envoy = self.profile.is_envoy;
        for stream in self.reporters.keys().copied().collect::<Vec<_>>() {
            let order =
                self.reporters.get_mut(&stream).and_then(|it| it.step(now, stream, need, is_envoy));
            if order == Some(Order::Close(stream)) {
                self.drop_reporter(now, stream);
            }
            orders.extend(order);
        }
        let nudges = self.reporters.values().filter_map(|it| it.wake_at(need, is_envoy));
        (orders, nudges.chain(counted_until).min())
    }

    /// One offer at a time, so that a slow client skips listings and nothing queues for it.
    fn offer(&mut self, now: Time, stream: StreamId, services: &[Service]) -> Option<Order> {
        if self.on(stream).any(|(_, subscription)| subscription.is_unanswered()) {
            return None;
        }
        let nonce = self.nonce + 1;
        let news = self.on(stream).filter_map(|(index, subscription)| {
            let listing = services[index].listing()?;
            subscription.offer(now, nonce, listing).then(|| (index, listing.clone()))
        });
        let listings: Vec<_> = news.collect();
        (!listings.is_empty()).then(|| {
            self.nonce = nonce;
            Order::Offer { stream, nonce, listings }
        })
    }

    fn flaw(&self, index: ServiceIndex) -> Option<&'static str> {
        let twice = "has several streams for one service on a connection, which mix their reports";
        self.profile.flaw.or(self.of(index).nth(1).map(|_| twice))
    }

    /// Why it may never accept the present listing.
    fn deafness(&self, now: Time, index: ServiceIndex, service: &Service) -> Option<String> {
        let refusal = self.of(index).find_map(|it| it.refusal_of(service.listing()?));
        let is_stuck = self.subscriptions.values().any(|it| it.has_ignored_an_offer(now));
        (refusal.map(|why| format!("has refused the endpoints: {why}")))
            .or_else(|| is_stuck.then(|| "does not answer".to_owned()))
    }

    /// Why it may never prove that its calls have ended.
    fn muteness(&self, now: Time, index: ServiceIndex) -> Option<String> {
        let is_mute = (self.reporters.is_empty() && now - self.unreported_since >= PATIENCE)
            || self.of(index).any(|it| it.has_withheld_a_report(now));
        self.flaw(index).or(is_mute.then_some("sends no load reports")).map(str::to_owned)
    }

    fn named(&self, trouble: String) -> String {
        format!("client {} {trouble}", self.profile.name)
    }

    /// `None` if it has let go of the address. Otherwise its trouble, unless it is worth waiting for.
    pub fn hold(
        &self,
        now: Time,
        (index, service): (ServiceIndex, &Service),
        address: &SocketAddr,
    ) -> Option<Option<String>> {
        let trouble = if self.of(index).any(|it| it.may_pick(address)) {
            self.deafness(now, index, service)
        } else if self.of(index).any(|it| it.owes(address)) {
            self.muteness(now, index)
        } else {
            return None;
        };
        Some(trouble.map(|trouble| self.named(trouble)))
    }

    /// What would leave a drain of this service in doubt.
    pub fn trouble(&self, now: Time, index: ServiceIndex, service: &Service) -> Option<String> {
        let trouble = || self.deafness(now, index, service).or_else(|| self.muteness(now, index));
        self.wants(index).then(trouble)?.map(|trouble| self.named(trouble))
    }
}
