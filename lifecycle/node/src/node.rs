//! The machine's front: routes each event to the stream or to a unit.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{
    Assignment, End, Hello, Instruction, Order, Refusal, Renewal, Report, State, Status,
};
use usher_model::ids::{ClusterId, Edition, Epoch, Incarnation, NodeName, Nonce, UnitId};
use usher_model::level::Level;
use usher_model::spec::{Drain, Labels, Ports};
use usher_model::time::{Now, Time};

use crate::leave::Leaving;
use crate::link::{Link, Session};
use crate::record::{Go, Phase, instance};
use crate::unit::{Turn, Unit};
use crate::{Action, Effects, Event, Found, Hangup, Identity, Outcome, ProcessId, Record, Write};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub name: NodeName,
    pub address: IpAddr,
    pub labels: Labels,
    /// Differs after each reboot, when the monotonic clock starts again.
    pub boot: Arc<str>,
}

pub struct Node {
    config: Config,
    identity: Identity,
    pub(crate) guest: Option<Drain>,
    /// That of `usher exec`. A plan's instances have their budget instead.
    pub(crate) min_available: u32,
    pub(crate) units: BTreeMap<UnitId, Unit>,
    pub(crate) link: Link,
    /// When it last had a leader; `None` if it has had none since it started.
    pub(crate) led_until: Option<Time>,
    /// Why it has been turned away since then, if it has.
    pub(crate) denial: Option<String>,
    beat: u64,
    pub(crate) leaving: Option<Leaving>,
    finished: bool,
    /// Of the event being handled.
    pub(crate) now: Now,
    effects: Effects,
}

impl Node {
    /// An agent, from its journal. `found` says what became of each of the records' processes.
    pub fn recover(
        now: Now,
        config: Config,
        identity: Identity,
        records: Vec<Record>,
        mut found: impl FnMut(&ProcessId) -> Found,
    ) -> (Self, Effects) {
        let mut node = Self::new(now, config, identity);
        for record in records {
            let id = record.unit().clone();
            node.units.insert(id.clone(), Unit::journaled(record));
            node.with_unit(&id, |unit, turn| unit.recover(turn, &mut found));
        }
        let effects = node.conclude();
        (node, effects)
    }

    /// The node of `usher exec`. It starts its one instance at once, and leaves when that has ended.
    pub fn guest(
        now: Now,
        config: Config,
        nonce: Nonce,
        own: Assignment,
        min_available: u32,
    ) -> (Self, Effects) {
        let mut node = Self::new(now, config, Identity::new(nonce));
        node.guest = Some(instance(&own).map(|instance| instance.drain).unwrap_or_default());
        node.min_available = min_available;
        let id = own.unit.clone();
        let go = Go { env: BTreeMap::new(), token: None, trace: own.trace };
        node.admit(own);
        node.with_unit(&id, |unit, turn| unit.go(turn, go));
        let effects = node.conclude();
        (node, effects)
    }

    fn new(now: Now, config: Config, identity: Identity) -> Self {
        Self {
            config,
            identity,
            guest: None,
            min_available: 0,
            units: BTreeMap::new(),
            link: Link::Down,
            led_until: None,
            denial: None,
            beat: 0,
            leaving: None,
            finished: false,
            now,
            effects: Effects::default(),
        }
    }

    pub fn handle(&mut self, now: Now, event: Event) -> Effects {
        if self.finished {
            return Effects::default();
        }
        self.now = now;
        match event {
            Event::Tick => self.tick(),
            Event::Connected => self.hail(),
            Event::Disconnected => self.lose_link(),
            Event::Denied(why) => {
                self.denial = Some(why);
                self.lose_link();
            }
            Event::Instruction(instruction) => self.receive(instruction),
            Event::Reserved { unit, ports } => {
                self.with_unit(&unit, |unit, turn| unit.reserved(turn, ports));
            }
            Event::Started { process, pid } => {
                self.with_unit(&process.unit, |unit, turn| unit.started(turn, process.number, pid));
            }
            Event::Exited { process, ending } => self.with_unit(&process.unit, |unit, turn| {
                unit.exited(turn, process.number, ending);
            }),
            Event::NotSpawned { process, ending } => self.with_unit(&process.unit, |unit, turn| {
                unit.not_spawned(turn, process.number, ending);
            }),
            Event::Outdated(process) => {
                self.with_unit(&process.unit, |unit, _| unit.outdated = Some(process.number));
            }
            Event::Waiting { process, reason } => {
                self.with_unit(&process.unit, |unit, _| unit.waiting(process.number, &reason));
            }
            Event::Probed { check, result } => {
                self.with_unit(&check.unit, |unit, turn| unit.probed(turn, check.number, result));
            }
            Event::NotProbed { check, why } => {
                self.with_unit(&check.unit, |unit, turn| unit.not_probed(turn, check.number, &why));
            }
            Event::Answered { check, ending } => {
                self.with_unit(&check.unit, |unit, turn| unit.answered(turn, check.number, ending));
            }
            Event::Leave { seed } => self.leave(seed),
            Event::Bypassed(how) => self.bypassed(&how),
            Event::Force => self.force(),
        }
        self.conclude()
    }

    /// When the machine next needs [`Event::Tick`].
    pub fn wake_at(&self) -> Option<Time> {
        let own = [self.link.silent_at(), self.link.beat_at(), self.leave_wake_at()];
        let units = self.units.values().map(Unit::wake_at);
        own.into_iter().chain(units).flatten().min().filter(|_| !self.finished)
    }

    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.units.values().map(Unit::status)
    }

    pub fn address(&self) -> IpAddr {
        self.config.address
    }

    /// For a driver that could only guess at first. Call it between streams.
    pub fn set_address(&mut self, address: IpAddr) {
        self.config.address = address;
    }

    /// Whether a leader has welcomed it on the present stream.
    pub fn is_led(&self) -> bool {
        self.link.is_up()
    }

    /// Whether it has had no leader since it started and has no work, so that a refusal is final.
    pub fn is_newcomer(&self) -> bool {
        let idle = self.units.values().all(|unit| unit.record.has_ended());
        idle && self.led_until.is_none() && !self.is_led()
    }

    fn conclude(&mut self) -> Effects {
        if !self.finished && self.link.beat_at().is_some_and(|at| at <= self.now.time) {
            self.heartbeat();
        }
        if !self.finished {
            self.advance_leaving();
        }
        if self.leaving.is_none() {
            self.prepare_in_turn();
        }
        std::mem::take(&mut self.effects)
    }

    fn prepare_in_turn(&mut self) {
        for id in self.select(|unit| unit.record.phase == Phase::Queued) {
            let first = UnitId { serial: 0, ..id.clone() };
            let mut siblings = self.units.range(first..).take_while(|(it, _)| it.step == id.step);
            if !siblings.any(|(_, unit)| matches!(unit.record.phase, Phase::Preparing { .. })) {
                self.with_unit(&id, Unit::prepare);
            }
        }
    }

    fn tick(&mut self) {
        let now = self.now.time;
        if self.link.silent_at().is_some_and(|at| at <= now) {
            self.hang_up(Hangup::Silent);
        }
        for id in self.select(|unit| unit.wake_at().is_some_and(|at| at <= now)) {
            self.with_unit(&id, |_, _| ());
        }
    }

    pub(crate) fn select(&self, chosen: impl Fn(&Unit) -> bool) -> Vec<UnitId> {
        self.units.iter().filter(|(_, unit)| chosen(unit)).map(|(id, _)| id.clone()).collect()
    }

    /// Changes a unit, lets it do what has become due, and journals and reports the difference.
    pub(crate) fn with_unit(&mut self, id: &UnitId, change: impl FnOnce(&mut Unit, &mut Turn)) {
        let Some(unit) = self.units.get_mut(id) else { return };
        let mut turn =
            Turn { now: self.now, config: &self.config, actions: &mut self.effects.actions };
        change(unit, &mut turn);
        unit.advance(&mut turn);
        if self.link.is_up() && self.leaving.is_none() {
            unit.renew_router(&mut turn);
        }
        self.effects.writes.extend(unit.unjournaled().map(Box::new).map(Write::Unit));
        if self.link.is_up()
            && let Some(status) = unit.unreported()
        {
            self.report(Report::Status(status));
        }
    }

    pub(crate) fn report(&mut self, report: Report) {
        if self.link.is_up() {
            self.effects.actions.push(Action::Report(report));
        }
    }

    pub(crate) fn finish(&mut self, outcome: Outcome) {
        self.finished = true;
        self.effects.actions.push(Action::Exit(outcome));
    }

    fn hail(&mut self) {
        self.lose_link();
        self.link = Link::Hailing { since: self.now.time };
        let leaving = self.leaving.as_mut().map(Leaving::announce_in_hello).is_some();
        self.effects.actions.push(Action::Hello(Box::new(Hello {
            level: Level::OWN,
            node: self.config.name.clone(),
            journal: self.identity.journal,
            address: self.config.address,
            labels: self.config.labels.clone(),
            cluster: self.identity.cluster.clone(),
            guest: self.guest,
            leaving,
            units: self.units.values_mut().map(Unit::inventory).collect(),
        })));
    }

    fn hang_up(&mut self, why: Hangup) {
        self.effects.actions.push(Action::Disconnect(why));
        self.lose_link();
    }

    fn lose_link(&mut self) {
        if std::mem::replace(&mut self.link, Link::Down).is_up() {
            self.led_until = Some(self.now.time);
            for id in self.select(|_| true) {
                self.with_unit(&id, |unit, _| unit.stream_ended());
            }
        }
    }

    fn heartbeat(&mut self) {
        if let Link::Up(session) = &mut self.link {
            self.beat += 1;
            session.sent(self.now.time, self.beat);
            self.report(Report::Heartbeat { beat: self.beat });
        }
    }

    fn receive(&mut self, Instruction { epoch, sequence, order }: Instruction) {
        match (&mut self.link, order) {
            (Link::Down, _) => {}
            (_, Order::Refused(refusal)) => self.refused(refusal),
            (Link::Hailing { .. }, Order::Welcome { cluster, ttl }) => {
                self.welcomed(epoch, sequence, cluster, ttl);
            }
            (Link::Up(session), order) if epoch == session.epoch => {
                if sequence > session.sequence {
                    session.sequence = sequence;
                    session.heard();
                    self.obey(order);
                }
            }
            _ => self.hang_up(Hangup::OutOfTurn),
        }
    }

    fn refused(&mut self, refusal: Refusal) {
        let is_final = matches!(refusal, Refusal::NameTaken | Refusal::Invalid(_));
        if is_final && self.is_newcomer() {
            self.finish(Outcome::Refused(refusal));
        } else {
            self.hang_up(Hangup::Refused(refusal));
        }
    }

    fn welcomed(&mut self, epoch: Epoch, sequence: u64, cluster: ClusterId, ttl: Duration) {
        if self.identity.cluster.as_ref().is_some_and(|known| *known != cluster) {
            return self.hang_up(Hangup::Refused(Refusal::OtherCluster(cluster)));
        }
        if epoch < self.identity.epoch {
            return self.hang_up(Hangup::Deposed { offered: epoch, known: self.identity.epoch });
        }
        let identity = Identity { cluster: Some(cluster), epoch, ..self.identity };
        if identity != self.identity {
            self.identity = identity.clone();
            self.effects.writes.push(Write::Identity(identity));
        }
        self.denial = None;
        self.link = Link::Up(Session::new(self.now.time, epoch, sequence, ttl));
        // Reports what changed while the hello was on its way.
        for id in self.select(|_| true) {
            self.with_unit(&id, |_, _| ());
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Welcome { .. } | Order::Refused(_) => self.hang_up(Hangup::OutOfTurn),
            Order::Assign(_) if self.guest.is_some() => {}
            Order::Assign(assignment) if self.units.contains_key(&assignment.unit) => {
                let id = assignment.unit.clone();
                self.with_unit(&id, |unit, turn| unit.reassign(turn, *assignment));
            }
            Order::Assign(assignment) => self.admit(*assignment),
            Order::Start { unit, env, token, trace } => {
                self.with_unit(&unit, |unit, turn| unit.go(turn, Go { env, token, trace }));
                if let (Some(_), Link::Up(session)) = (token, &mut self.link) {
                    session.beat_now(self.now.time);
                }
            }
            Order::Drain { unit } => self.with_unit(&unit, |unit, _| unit.draining = true),
            Order::Cancel { unit } => self.with_unit(&unit, |unit, _| unit.draining = false),
            Order::Stop { unit, trace } if self.units.contains_key(&unit) => {
                self.with_unit(&unit, |unit, turn| unit.ordered_to_stop(turn, trace));
            }
            Order::Stop { unit, .. } => self.report(Report::Status(never_heard_of(unit))),
            Order::Forget { unit } => self.forget(unit),
            Order::Renewed { beat, leases } => self.renewed(beat, leases),
            Order::Ask { .. } => {}
            Order::Ping => self.heartbeat(),
            Order::Farewell if self.leaving.as_ref().is_some_and(Leaving::has_left) => {
                self.finish(Outcome::Left { reported: true });
            }
            Order::Farewell => self.hang_up(Hangup::OutOfTurn),
        }
    }

    fn admit(&mut self, assignment: Assignment) {
        let id = assignment.unit.clone();
        let mut record = Record::new(assignment, self.config.boot.clone());
        if self.leaving.is_some() {
            record.phase = Phase::Ended(End::default());
        }
        self.units.insert(id.clone(), Unit::new(record));
        self.with_unit(&id, |_, _| ());
    }

    /// A process is never dropped from the journal while it may run: it is stopped first, and the
    /// leader hears of it again.
    fn forget(&mut self, id: UnitId) {
        self.with_unit(&id, |unit, turn| unit.stop(turn, None, None));
        if self.units.get(&id).is_some_and(|unit| unit.record.has_ended()) {
            self.units.remove(&id);
            self.effects.writes.push(Write::Forget(id));
        }
    }

    fn renewed(&mut self, beat: u64, leases: Vec<Renewal>) {
        let Link::Up(session) = &mut self.link else { return };
        let Some(sent) = session.answered(beat) else { return };
        for lease in &leases {
            session.keep(sent, lease.ttl);
        }
        for lease in leases {
            self.with_unit(&lease.unit, |unit, turn| {
                unit.renew(turn, lease.token, sent, lease.ttl)
            });
        }
    }
}

fn never_heard_of(unit: UnitId) -> Status {
    Status {
        unit,
        edition: Edition::default(),
        incarnation: Incarnation::default(),
        state: State::Ended(End::default()),
        pid: None,
        ports: Ports::new(),
        failures: 0,
        last_exit: None,
        note: String::new(),
        hung: None,
    }
}
