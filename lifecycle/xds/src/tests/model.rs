//! A client as the real ones were measured to behave, on streams with no order between them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;

use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Reports each second, and falls silent after a report of zeros.
    Core,
    /// Never counts what it issues.
    Go,
    /// Reports neither requests that wait for a connection nor endpoints that it has lost.
    Envoy,
}

/// Delivers in order, each message after a delay of its own. Times are in milliseconds.
pub struct Pipe<T>(VecDeque<(u64, T)>);

impl<T> Default for Pipe<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Pipe<T> {
    pub fn send(&mut self, now: u64, rng: &mut Rng, message: T) {
        let delay = if rng.u8(..4) == 0 { rng.u64(..700) } else { rng.u64(..20) };
        self.0.push_back((now + delay, message));
    }

    pub fn receive(&mut self, now: u64) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, message)| message)
    }
}

pub struct Connection {
    pub id: ClientId,
    pub feed: StreamId,
    pub offers: Pipe<Order>,
    pub requests: Pipe<Order>,
    pub answers: Pipe<Heard>,
    pub reports: Pipe<Heard>,
    reporter: Reporter,
}

enum Reporter {
    ClosedUntil(u64),
    Waiting,
    Running { stream: StreamId, due: u64, was_quiet: bool },
}

pub struct Call {
    pub to: SocketAddr,
    /// Until then it waits for a connection.
    sent: u64,
    counted: bool,
    end: u64,
}

pub struct Model {
    kind: Kind,
    pub refuses: bool,
    pub reports: bool,
    pub frozen_until: u64,
    pub connection: Option<Connection>,
    pub reconnect_at: u64,
    pub calls: Vec<Call>,
    /// The mean time between calls.
    pause: u64,
    /// The stream from which it last accepted endpoints.
    version: Option<StreamId>,
    listing: Arc<Listing>,
    /// What it has accepted and is yet to act on.
    next: VecDeque<(u64, Arc<Listing>)>,
    loads: BTreeMap<SocketAddr, Load>,
}

impl Model {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            kind: [Kind::Core, Kind::Go, Kind::Envoy][rng.usize(..3)],
            refuses: false,
            reports: true,
            frozen_until: 0,
            connection: None,
            reconnect_at: 0,
            calls: Vec::new(),
            pause: [30, 300, 1000, 100_000][rng.usize(..4)],
            version: None,
            listing: Arc::default(),
            next: VecDeque::new(),
            loads: BTreeMap::new(),
        }
    }

    /// Whether it has a call there, or would make one.
    pub fn uses(&self, address: &SocketAddr) -> bool {
        self.listing.serves(address) || self.calls.iter().any(|call| call.to == *address)
    }

    pub fn tick(&mut self, now: u64, tick: u64, rng: &mut Rng) {
        if now < self.frozen_until {
            return;
        }
        if self.connection.is_none() && now >= self.reconnect_at {
            self.connect(now, rng);
        }
        while let Some((_, listing)) = self.next.pop_front_if(|(due, _)| *due <= now) {
            self.listing = listing;
        }
        self.follow(now, rng);
        self.call(now, tick, rng);
        self.report(now, rng);
    }

    fn connect(&mut self, now: u64, rng: &mut Rng) {
        let (id, feed) = (ClientId(rng.u64(..)), StreamId(rng.u64(1..)));
        let (offers, requests, mut answers, reports) = <(_, _, Pipe<_>, _)>::default();
        let profile = Profile { name: "c".into(), is_envoy: self.kind == Kind::Envoy, flaw: None };
        answers.send(now, rng, Heard::Profile(profile));
        let wants = Heard::Wants { stream: feed, services: [0].into(), earlier: self.version };
        answers.send(now, rng, wants);
        let reporter = Reporter::ClosedUntil(now);
        self.connection =
            Some(Connection { id, feed, offers, requests, answers, reports, reporter });
    }

    fn follow(&mut self, now: u64, rng: &mut Rng) {
        let Some(connection) = &mut self.connection else { return };
        while let Some(Order::Offer { stream, nonce, listings }) = connection.offers.receive(now) {
            let answer = if self.refuses { Answer::Refused("no".into()) } else { Answer::Accepted };
            connection.answers.send(now, rng, Heard::Answer { stream, nonce, answer });
            if !self.refuses {
                self.version = Some(connection.feed);
                self.next.push_back((now + rng.u64(..200), listings[0].1.clone()));
            }
        }
    }

    fn call(&mut self, now: u64, tick: u64, rng: &mut Rng) {
        if let Some(to) =
            rng.choice(self.listing.serving.keys()).filter(|_| rng.u64(..self.pause) < tick)
        {
            let waits = self.kind == Kind::Envoy && rng.u8(..5) == 0;
            let sent = now + if waits { rng.u64(..CONNECT_TIMEOUT.as_millis() as u64) } else { 0 };
            let end = sent + if rng.u8(..5) == 0 { rng.u64(..4000) } else { rng.u64(..50) };
            self.calls.push(Call { to: *to, sent, counted: false, end });
        }
        self.calls.retain_mut(|call| {
            let load = self.loads.entry(call.to).or_default();
            if call.sent <= now && !std::mem::replace(&mut call.counted, true) {
                load.in_progress += 1;
                load.issued += u64::from(self.kind != Kind::Go);
            }
            if call.end <= now {
                (load.in_progress, load.succeeded) = (load.in_progress - 1, load.succeeded + 1);
            }
            call.end > now
        });
    }

    fn report(&mut self, now: u64, rng: &mut Rng) {
        let Some(connection) = self.connection.as_mut().filter(|_| self.reports) else { return };
        let (interval, reopening) = match self.kind {
            Kind::Core => (1000, 1100),
            Kind::Go => (INTERVAL.as_millis() as u64, 100),
            Kind::Envoy => (INTERVAL.as_millis() as u64, 5000),
        };
        while let Some(order) = connection.requests.receive(now) {
            connection.reporter = match order {
                Order::Ask(stream) => {
                    Reporter::Running { stream, due: now + interval, was_quiet: false }
                }
                Order::Hush(_) => Reporter::Waiting,
                _ => Reporter::ClosedUntil(now + reopening),
            };
        }
        match &mut connection.reporter {
            Reporter::ClosedUntil(time) if *time <= now => {
                let stream = StreamId(rng.u64(1..));
                connection.reports.send(now, rng, Heard::Reporter(stream));
                connection.reporter = Reporter::Waiting;
            }
            // The next period begins once the last report is through.
            Reporter::Running { due, .. } if !connection.reports.0.is_empty() => {
                *due = now + interval
            }
            Reporter::Running { stream, due, was_quiet } if *due <= now => {
                let mut loads = self.loads.clone();
                loads.retain(|at, it| {
                    !it.is_quiet() && (self.kind != Kind::Envoy || self.listing.has(at))
                });
                for load in self.loads.values_mut() {
                    *load = Load { in_progress: load.in_progress, ..Load::default() };
                }
                let is_quiet = loads.is_empty();
                if !(std::mem::replace(was_quiet, is_quiet) && is_quiet && self.kind == Kind::Core)
                {
                    connection.reports.send(now, rng, Heard::Report(*stream, [(0, loads)].into()));
                }
                *due = now + interval;
            }
            _ => {}
        }
    }
}
