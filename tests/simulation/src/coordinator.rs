//! A coordinator's driver: campaign, then decide, store and send, in that order.

use std::collections::BTreeSet;
use std::time::Duration;

use usher_fleet::view::{StepStatus, UnitView};
use usher_fleet::{Batch, Effect, Fleet, Input, Settings, StreamId};
use usher_model::agent::Report;
use usher_model::ids::Epoch;
use usher_model::route::{Confirmation, Update};
use usher_model::time::{Now, Time};

use crate::store::cluster;
use crate::world::{Actor, Needs, World, secs};

const LEADER_TTL: Duration = secs(5);
const MARGIN: Duration = secs(2);
pub const NODE_TTL: Duration = secs(10);
pub const SETTINGS: Settings =
    Settings { node_ttl: NODE_TTL, singleton_ttl: NODE_TTL.saturating_mul(2) };

#[derive(Default)]
pub struct Coordinator {
    pub down_until: Time,
    /// It crashes when the store has answered its next write, before it sends anything.
    pub doomed: bool,
    pub term: Option<Term>,
}

pub struct Term {
    pub fleet: Fleet,
    pub streams: BTreeSet<StreamId>,
    epoch: Epoch,
    /// It sends nothing after this, unless its lease is renewed.
    deadline: Time,
    /// What arrives while a batch is being stored.
    inbox: Option<Vec<Input>>,
    wake: Option<Time>,
    /// The store was found full, and the fleet writes nothing.
    frozen: bool,
    /// Nothing but heartbeats has come since the last flush, and at least one.
    routine: Option<bool>,
    reviewed: Time,
}

impl Term {
    /// Whether all that it has decided is stored.
    pub fn is_settled(&self) -> bool {
        self.inbox.is_none()
    }

    fn handle(&mut self, now: Now, input: Input) {
        let heartbeat = matches!(
            input,
            Input::AgentReport(_, Report::Heartbeat { .. })
                | Input::RouterConfirmation(_, Confirmation::Heartbeat)
        );
        self.routine = Some(heartbeat && self.routine != Some(false));
        self.fleet.handle(now, input);
    }
}

/// What a new leader does in its first flush, and how its fleet then stands.
fn outset(mut fleet: Fleet, now: Now) -> Vec<String> {
    let Batch { mut writes, effects } = fleet.flush(now);
    writes.sort();
    let text = |value: Option<Vec<u8>>| value.map(String::from_utf8);
    let writes = writes.into_iter().map(|(key, value)| format!("{key}: {:?}", text(value)));
    let mut lines: Vec<_> = writes.chain(effects.iter().map(|it| format!("{it:?}"))).collect();
    for plan in fleet.state().statuses() {
        lines.push(format!("{}: {:?}", plan.name, plan.conditions));
        for step in plan.steps {
            let StepStatus { id, state, ready, desired, waits, .. } = &step;
            lines.push(format!("{id}: {state:?}, {ready} of {desired}, {waits:?}"));
            lines.extend(step.units.iter().map(|UnitView { unit, state, .. }| {
                format!("{:?}", (&unit.id, &unit.node, unit.slot, unit.edition, unit.listed, state))
            }));
        }
    }
    lines.push("the end".to_owned());
    lines
}

impl World {
    pub fn add_coordinator(&mut self) {
        self.coordinators.push(Coordinator::default());
        let (index, delay) = (self.coordinators.len() - 1, self.millis(0..500));
        self.after(delay, Needs::Nothing, move |world| world.campaign(index));
    }

    pub fn leader(&self) -> Option<usize> {
        let leads = |term: &Term| term.epoch == self.store.epoch && self.time < term.deadline;
        self.coordinators
            .iter()
            .position(|coordinator| coordinator.term.as_ref().is_some_and(leads))
    }

    fn term(&mut self, index: usize, epoch: Epoch) -> Option<&mut Term> {
        self.coordinators[index].term.as_mut().filter(|term| term.epoch == epoch)
    }

    fn campaign(&mut self, index: usize) {
        let (actor, now) = (Actor::Coordinator(index), self.time);
        self.after(secs(1), Needs::Awake(actor), move |world| world.campaign(index));
        let connected = self.free_at(Needs::Store(actor)) <= now;
        let coordinator = &mut self.coordinators[index];
        match &mut coordinator.term {
            Some(term) if now >= term.deadline => self.step_down(index, true),
            Some(term)
                if connected && term.epoch == self.store.epoch && now < self.store.expiry =>
            {
                (self.store.expiry, term.deadline) =
                    (now + LEADER_TTL, now + (LEADER_TTL - MARGIN));
            }
            None if connected
                && now
                    >= coordinator.down_until.max(self.store.expiry).max(self.store.full_until) =>
            {
                self.lead(index)
            }
            _ => {}
        }
        let thawed = |term: &&Term| term.frozen && connected && now >= self.store.full_until;
        if let Some(epoch) =
            self.coordinators[index].term.as_ref().filter(thawed).map(|it| it.epoch)
        {
            self.start_over(index, epoch, false);
        }
    }

    fn lead(&mut self, index: usize) {
        let epoch = Epoch(self.store.epoch.0 + 1);
        (self.store.epoch, self.store.expiry) = (epoch, self.time + LEADER_TTL);
        self.say(format_args!("coordinator {index} leads epoch {epoch}"));
        self.load(index, epoch, self.time + (LEADER_TTL - MARGIN), false);
    }

    /// Forgets all that could not be stored. Agents and routers connect again, as to a new leader.
    fn start_over(&mut self, index: usize, epoch: Epoch, frozen: bool) {
        let Some(deadline) = self.term(index, epoch).map(|term| term.deadline) else { return };
        self.step_down(index, true);
        self.load(index, epoch, deadline, frozen);
    }

    fn load(&mut self, index: usize, epoch: Epoch, deadline: Time, frozen: bool) {
        let now = self.now();
        let follower = || self.store.followed.0.clone().lead(epoch, now);
        let loaded = usher_fleet::State::load(SETTINGS, cluster(), &self.store.records)
            .map(|state| Fleet::lead(state, epoch, now));
        let mut fleet = follower();
        let [followed, loaded] =
            [follower(), loaded.expect("the fleet reads what it writes")].map(|it| outset(it, now));
        if let Some(pair) = followed.iter().zip(&loaded).find(|(one, other)| one != other) {
            let what = "a standby that followed acts unlike one that loaded";
            self.violate(7, format_args!("{what}: {pair:?}"));
        }
        if frozen {
            fleet.freeze("the store is full".to_owned());
        }
        self.coordinators[index].term = Some(Term {
            fleet,
            streams: BTreeSet::new(),
            epoch,
            deadline,
            frozen,
            routine: None,
            reviewed: Time::default(),
            inbox: None,
            wake: None,
        });
        self.flush(index, epoch);
    }

    pub fn step_down(&mut self, index: usize, noticed: bool) {
        let Some(term) = self.coordinators[index].term.take() else { return };
        self.say(format_args!("coordinator {index} stops leading"));
        term.streams.into_iter().for_each(|stream| self.sever(stream, noticed));
    }

    /// As on SIGTERM: the next leader need not wait for the TTL.
    pub fn resign(&mut self, index: usize) {
        if self.leader() == Some(index) {
            self.store.expiry = self.time;
        }
        self.step_down(index, true);
    }

    pub fn receive(&mut self, index: usize, stream: Option<StreamId>, input: Input) {
        let now = self.now();
        let is_stored =
            |term: &Term| term.is_settled() && !term.frozen && term.epoch == self.store.epoch;
        if let Input::Request(id, _, request) = &input
            && self.coordinators[index].term.as_ref().is_some_and(is_stored)
        {
            self.foresee(*id, request);
        }
        let term = self.coordinators[index].term.as_mut();
        let Some(term) = term.filter(|term| stream.is_none_or(|id| term.streams.contains(&id)))
        else {
            return;
        };
        if let Input::Closed(stream) = &input {
            term.streams.remove(stream);
        }
        if let Some(inbox) = &mut term.inbox {
            return inbox.push(input);
        }
        term.handle(now, input);
        let epoch = term.epoch;
        self.flush(index, epoch);
    }

    fn flush(&mut self, index: usize, epoch: Epoch) {
        let (now, actor) = (self.now(), Actor::Coordinator(index));
        let Some(term) = self.term(index, epoch).filter(|term| term.is_settled()) else { return };
        let decisions = term.fleet.decisions();
        let Batch { writes, mut effects } = term.fleet.flush(now);
        // Most flushes only answer a heartbeat, or have no input and nothing to decide, so that only
        // the clock has moved since the last review. One of each would be most of the time spent.
        let is_idle = term.fleet.decisions() == decisions && now.time < term.reviewed + secs(1);
        if !term.routine.take().unwrap_or(is_idle) || !writes.is_empty() {
            term.reviewed = now.time;
            term.fleet.review();
            let again = term.fleet.flush(now);
            self.check_review(&again);
        }
        let Some(term) = self.term(index, epoch) else { return };
        if let Some(at) =
            term.fleet.next_timer().filter(|at| term.wake.is_none_or(|wake| *at < wake))
        {
            term.wake = Some(at);
            self.at(at, Needs::Awake(actor), move |world| {
                if let Some(term) = world.term(index, epoch).filter(|term| term.wake == Some(at)) {
                    term.wake = None;
                    world.flush(index, epoch);
                }
            });
        }
        if writes.is_empty() {
            return self.dispatch(index, epoch, effects);
        }
        self.term(index, epoch).into_iter().for_each(|term| term.inbox = Some(Vec::new()));
        if self.bugs.send_before_store {
            self.dispatch(index, epoch, std::mem::take(&mut effects));
        }
        // With an unknown outcome the leader gives up, and its write lands whenever it does, or never.
        let unknown = self.stormy && self.rng.u32(..200) == 0;
        let delay = if unknown { self.millis(1..8000) } else { self.millis(1..6) };
        if unknown {
            self.say(format_args!("coordinator {index} cannot tell what became of a write"));
            self.resign(index);
        }
        self.after(delay, Needs::Store(actor), move |world| {
            if world.time < world.store.full_until {
                return world.after(Duration::ZERO, Needs::Awake(actor), move |world| {
                    world.start_over(index, epoch, true)
                });
            }
            let stored = world.commit(epoch, &writes);
            world.after(Duration::from_millis(1), Needs::Awake(actor), move |world| {
                world.committed(index, epoch, stored, effects);
            });
        });
    }

    fn committed(&mut self, index: usize, epoch: Epoch, stored: bool, effects: Vec<Effect>) {
        if self.term(index, epoch).is_none() {
            return;
        } else if !stored || std::mem::take(&mut self.coordinators[index].doomed) {
            return self.step_down(index, true);
        }
        self.check_waits(index);
        self.tell_waits(index);
        self.dispatch(index, epoch, effects);
        let now = self.now();
        let Some(term) = self.term(index, epoch) else { return };
        for input in term.inbox.take().unwrap_or_default() {
            term.handle(now, input);
        }
        self.flush(index, epoch);
    }

    fn dispatch(&mut self, index: usize, epoch: Epoch, effects: Vec<Effect>) {
        let now = self.time;
        if self.term(index, epoch).is_none_or(|term| now >= term.deadline) {
            return self.step_down(index, true);
        }
        for effect in effects {
            match effect {
                Effect::ToAgent(stream, instruction) => {
                    self.check_instruction(&instruction.order);
                    self.send_down(stream, move |world, peer| {
                        world.instruct(peer, stream, instruction)
                    });
                }
                Effect::ToRouter(stream, update) => {
                    if self.bugs.go_before_confirmation {
                        self.forge_confirmations(stream, &update);
                    }
                    self.send_down(stream, move |world, peer| world.update(peer, stream, update));
                }
                Effect::Close(stream) => self.close_down(stream),
                Effect::Reply(id, answer) => {
                    self.check_reply(id, &answer);
                    self.say(format_args!("operator hears {answer:?}"));
                    self.operator.answer = Some(answer);
                }
                Effect::Endpoints(..) => self.ledger.notifications += 1,
                _ => {}
            }
        }
    }

    fn forge_confirmations(&mut self, stream: StreamId, update: &Update) {
        let Update::Delta(delta) = update else { return };
        let drained = delta.changed.iter().filter_map(|endpoint| {
            let (unit, incarnation) = (endpoint.unit.clone(), endpoint.incarnation);
            Some(Confirmation::Drained {
                unit,
                incarnation,
                revision: endpoint.draining?.revision,
                cut: None,
            })
        });
        for forged in [Confirmation::Applied {
            revision: delta.revision,
            blind: false,
            pending: Default::default(),
        }]
        .into_iter()
        .chain(drained)
        {
            self.send_up(stream, Input::RouterConfirmation(stream, forged));
        }
    }
}
