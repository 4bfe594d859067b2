//! The leader's instructions: which are obeyed, and what each does.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{
    Assignment, End, Instruction, Order, Refusal, Renewal, Report, State, Status,
};
use usher_model::ids::{ClusterId, Edition, Epoch, Incarnation, UnitId};
use usher_model::spec::Ports;

use crate::leave::Leaving;
use crate::link::{Link, Session};
use crate::record::{Go, Phase};
use crate::unit::{Question, Unit, Wish, no_process};
use crate::{Action, Hangup, Identity, Node, Outcome, Record, Write};

impl Node {
    pub(crate) fn receive(&mut self, Instruction { epoch, sequence, order }: Instruction) {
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
            Order::Reload { assignment, number, env } => {
                let (id, next) = (assignment.unit.clone(), Arc::new(*assignment));
                let wish = Wish { next, order: Some((number, env)) };
                self.with_unit(&id, |unit, turn| unit.reload(turn, wish));
            }
            Order::Examine { round } => self.effects.actions.push(Action::Examine(round)),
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
            Order::Ask { unit, question, .. } if !self.units.contains_key(&unit) => {
                self.report(Report::Answer { unit, question, ending: no_process() });
            }
            Order::Ask { unit, question: number, command, env, timeout } => {
                let question = Question { number, command, env, timeout };
                self.with_unit(&unit, |unit, turn| unit.ask(turn, question));
            }
            Order::Ping => self.heartbeat(),
            Order::Farewell if self.leaving.as_ref().is_some_and(Leaving::has_left) => {
                self.finish(Outcome::Left { reported: true });
            }
            Order::Farewell => self.hang_up(Hangup::OutOfTurn),
        }
    }

    pub(crate) fn admit(&mut self, assignment: Assignment) {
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
        reloaded: None,
        env_edited: false,
    }
}
