//! The machine's front: routes each event to the stream or to a unit.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use usher_model::agent::{Assignment, Hello, Report, Status};
use usher_model::ids::{NodeName, Nonce, UnitId};
use usher_model::level::Level;
use usher_model::spec::{Drain, Labels};
use usher_model::time::{Now, Time};

use crate::leave::Leaving;
use crate::link::Link;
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
    pub(crate) config: Config,
    pub(crate) identity: Identity,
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
    pub(crate) effects: Effects,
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
            Event::EnvEdited { process, edited } => {
                self.with_unit(&process.unit, |unit, _| unit.note_edit(process.number, edited));
            }
            Event::Examined(round) => self.report(Report::Examined { round }),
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
        let others = self.units.values().map(|unit| &unit.record);
        let objection = (self.units.get(id))
            .and_then(|unit| crate::rivals::objection(self.config.address, &unit.record, others));
        let Some(unit) = self.units.get_mut(id) else { return };
        let actions = &mut self.effects.actions;
        let mut turn = Turn { now: self.now, config: &self.config, objection, actions };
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

    pub(crate) fn hang_up(&mut self, why: Hangup) {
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

    pub(crate) fn heartbeat(&mut self) {
        if let Link::Up(session) = &mut self.link {
            self.beat += 1;
            session.sent(self.now.time, self.beat);
            self.report(Report::Heartbeat { beat: self.beat });
        }
    }
}
