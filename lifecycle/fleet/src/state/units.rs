//! The things that agents run, from their assignment until they are forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use smart_default::SmartDefault;
use usher_model::agent::Status;
use usher_model::ids::{Edition, NodeName, PlanName, Revision, RouterId, StepId, UnitId};
use usher_model::route::Endpoint;
use usher_model::time::{Now, Time};

use super::steps::first_step;
use super::stopping::{Barrier, Eviction};
use super::table::{Change, Table, record, stored};
use crate::StreamId;
use crate::agenda::Subject;
use crate::record::{ActionId, Cause, Displaced, Draining, Go, Life, Reloading, RouterTimes, Unit};
use crate::track::{Groups, Map};
use crate::work::socket;

/// An idle `usher exec` is gone within milliseconds of its signal. For so long after, another that
/// gets its signal still counts as stopped together with it.
const TOGETHER: Duration = Duration::from_secs(5);

record!(Unit in "unit" by id: UnitId,
    const SUBJECTS: &'static [fn(UnitId) -> Subject] = &[Subject::Unit];

    /// The turns of a crash loop are not written. The agent repeats its status to the next leader.
    fn supersedes(&self, stored: &Self) -> bool {
        match self.is_crash_looping() && stored.is_crash_looping() {
            true => *self != Self { status: self.status.clone(), ..stored.clone() },
            false => self != stored,
        }
    }
);

#[derive(Clone, SmartDefault)]
pub(crate) struct Units {
    rows: Table<Unit>,
    #[default(Map::of(&[Subject::Barrier]))]
    barriers: Map<UnitId, Barrier>,
    #[default(Map::of(&[Subject::Eviction]))]
    evictions: Map<UnitId, Eviction>,
    /// When instances under `usher exec` lately ended.
    departures: Map<StepId, Vec<Now>>,
    /// Those whose endpoint has changed since the routers were last told.
    relisted: BTreeSet<UnitId>,
    of_step: Groups<StepId, u64>,
    on_node: Groups<NodeName, UnitId>,
    in_slot: Map<(StepId, u32), Vec<u64>>,
    at_address: Groups<StepId, (SocketAddr, u64)>,
    serving: Groups<StepId, u64>,
    addressed: Groups<StepId, u64, (SocketAddr, NodeName)>,
    /// Those that are being replaced on each node, until they have ended.
    returning: Groups<NodeName, UnitId>,
    /// How many units use each edition.
    editions: Groups<StepId, Edition, usize>,
}

impl Index<&UnitId> for Units {
    type Output = Unit;

    #[track_caller]
    fn index(&self, id: &UnitId) -> &Unit {
        self.get(id).expect("the unit is on record")
    }
}

impl Units {
    pub fn get(&self, id: &UnitId) -> Option<&Unit> {
        self.rows.get(id)
    }

    fn numbered(&self, step: &StepId, serial: u64) -> &Unit {
        &self[&UnitId { step: step.clone(), serial }]
    }

    pub fn all(&self) -> impl Iterator<Item = &Unit> {
        self.rows.range(..)
    }

    pub fn of_plan<'a>(&'a self, plan: &'a PlanName) -> impl Iterator<Item = &'a Unit> {
        let from = UnitId { step: first_step(plan), serial: 0 };
        self.rows.range(from..).take_while(move |unit| unit.id.step.plan == *plan)
    }

    /// Guests and ended ones too.
    pub fn of_step(&self, step: &StepId) -> impl Iterator<Item = &Unit> + use<'_> {
        let step = step.clone();
        self.of_step.keys(&step).map(move |serial| self.numbered(&step, *serial))
    }

    /// Those that the leader made after this serial, and that have not ended.
    pub fn own<'a>(&'a self, step: &'a StepId, after: u64) -> impl Iterator<Item = &'a Unit> {
        let serials = self.of_step.range(step, after + 1..UnitId::FIRST_GUEST);
        serials.map(|(serial, ())| self.numbered(step, *serial)).filter(|it| it.life != Life::Ended)
    }

    pub fn ids_on(&self, node: &NodeName) -> impl Iterator<Item = &UnitId> + use<'_> {
        self.on_node.keys(node)
    }

    pub fn count_on(&self, node: &NodeName) -> usize {
        self.on_node.len(node)
    }

    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Unit> + use<'_> {
        self.ids_on(node).map(|id| &self[id])
    }

    /// The step's units on this node that have not ended.
    pub fn beside(&self, step: &StepId, node: &NodeName) -> impl Iterator<Item = &Unit> + use<'_> {
        let id = |serial| UnitId { step: step.clone(), serial };
        let units = self.on_node.range(node, id(0)..=id(u64::MAX)).map(|(id, ())| &self[id]);
        units.filter(|unit| unit.life != Life::Ended)
    }

    /// Whether the store has this unit on this node, and not as ended.
    pub fn is_on(&self, id: &UnitId, node: &NodeName) -> bool {
        self.get(id).is_some_and(|unit| unit.node == *node && unit.life != Life::Ended)
    }

    /// The wanted replicas that were made for this slot, or moved to it.
    pub fn in_slot<'a>(&'a self, step: &'a StepId, slot: u32) -> impl Iterator<Item = &'a Unit> {
        let serials = self.in_slot.get(&(step.clone(), slot)).into_iter().flatten();
        serials.map(|serial| self.numbered(step, *serial))
    }

    /// Those whose endpoint has, or last had, this address.
    pub fn at<'a>(&'a self, step: &'a StepId, at: SocketAddr) -> impl Iterator<Item = &'a Unit> {
        let found = self.at_address.range(step, (at, 0)..=(at, u64::MAX));
        found.map(|((_, serial), ())| self.numbered(step, *serial))
    }

    /// The serial, address and node of each that serves, or has served and is to stay. A crash
    /// changes none of that, so it wakes no reader.
    pub fn addressed(
        &self,
        step: &StepId,
    ) -> impl Iterator<Item = (&u64, &(SocketAddr, NodeName))> + use<'_> {
        self.addressed.range(step, ..)
    }

    /// Whether it serves, and has an address.
    pub fn serves(&self, step: &StepId, serial: u64) -> bool {
        self.serving.get(step, &serial).is_some()
    }

    pub fn none_serves(&self, step: &StepId) -> bool {
        self.serving.is_empty(step)
    }

    pub fn returning_to(&self, node: &NodeName) -> impl Iterator<Item = &Unit> + use<'_> {
        self.returning.keys(node).map(|id| &self[id])
    }

    pub fn uses_edition(&self, step: &StepId, edition: Edition) -> bool {
        self.editions.get(step, &edition).is_some()
    }

    pub fn barrier(&self, id: &UnitId) -> Option<&Barrier> {
        self.barriers.get(id)
    }

    pub fn barriers_of(
        &self,
        step: &StepId,
    ) -> impl Iterator<Item = (&UnitId, &Barrier)> + use<'_> {
        let id = |serial| UnitId { step: step.clone(), serial };
        self.barriers.range(id(0)..=id(u64::MAX))
    }

    pub fn count_barriers(&self) -> usize {
        self.barriers.len()
    }

    pub fn eviction(&self, id: &UnitId) -> Option<&Eviction> {
        self.evictions.get(id)
    }

    /// How many `usher exec` of its service ended a moment ago. Its own predecessor is not among them.
    pub fn departed_beside(&self, unit: &Unit, now: Time) -> usize {
        let departures = self.departures.get(&unit.id.step).into_iter().flatten();
        departures.filter(|at| now < at.time + TOGETHER && at.wall > unit.created).count()
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.rows.subjects().chain(self.barriers.subjects()).chain(self.evictions.subjects())
    }
}

/// Transitions.
impl Units {
    fn edit(&mut self, id: &UnitId, change: impl FnOnce(&mut Unit)) {
        let change = self.rows.edit(id, change);
        self.reindex(change);
    }

    /// Only a life with a deadline has a barrier. An eviction has served its purpose.
    fn enter(&mut self, id: &UnitId, life: Life, deadline: Option<Time>) {
        self.edit(id, |unit| unit.life = life);
        self.barriers.set(id, deadline.map(|deadline| Barrier { deadline, ..Barrier::default() }));
        self.evictions.set(id, None);
    }

    pub fn add(&mut self, unit: Unit) {
        let change = self.rows.put(unit);
        self.reindex(change);
    }

    pub fn start(&mut self, id: &UnitId) {
        self.edit(id, |unit| unit.life = Life::Started);
    }

    /// It has no process, and waits for its go again.
    pub fn rewind(&mut self, id: &UnitId) {
        self.edit(id, |unit| (unit.life, unit.served, unit.reload) = (Life::Pending, false, None));
    }

    pub fn brief(&mut self, id: &UnitId, serial: u64) {
        self.edit(id, |unit| unit.briefed = Some(serial));
    }

    pub fn set_reload(&mut self, id: &UnitId, reload: Option<Reloading>) {
        self.edit(id, |unit| unit.reload = reload);
    }

    pub fn drain(&mut self, id: &UnitId, draining: Draining, deadline: Time) {
        self.enter(id, Life::Draining(draining), Some(deadline));
    }

    pub fn retire(&mut self, id: &UnitId, cause: Cause, deadline: Time) {
        self.enter(id, Life::Retiring(cause), Some(deadline));
    }

    pub fn cancel_drain(&mut self, id: &UnitId) {
        self.enter(id, Life::Started, None);
    }

    pub fn stop(&mut self, id: &UnitId, go: Go) {
        self.enter(id, Life::Stopping(go), None);
    }

    pub fn end(&mut self, id: &UnitId) {
        self.enter(id, Life::Ended, None);
    }

    pub fn note_departure(&mut self, step: &StepId, now: Now) {
        let recent = |at: &Now| now.time < at.time + TOGETHER;
        let old = self.departures.range(..).filter(|(_, all)| !all.last().is_some_and(recent));
        for step in old.map(|(step, _)| step.clone()).collect::<Vec<_>>() {
            self.departures.set(&step, None);
        }
        let known = self.departures.get(step).into_iter().flatten().copied();
        self.departures.set(step, Some(known.filter(recent).chain([now]).collect()));
    }

    pub fn forget(&mut self, id: &UnitId) {
        let change = self.rows.delete(id);
        self.reindex(change);
    }

    pub fn observe(&mut self, id: &UnitId, status: Option<Status>) {
        // After a change of leader, every agent repeats what is on record.
        if self.get(id).is_some_and(|unit| unit.status.as_deref() != status.as_ref()) {
            self.edit(id, |unit| unit.status = status.map(Arc::new));
        }
    }

    pub fn reassign(&mut self, id: &UnitId, edition: Edition) {
        self.edit(id, |unit| unit.edition = edition);
    }

    pub fn seat(&mut self, id: &UnitId, slot: u32) {
        self.edit(id, |unit| unit.slot = Some(slot));
    }

    pub fn give_to(&mut self, id: &UnitId, action: &ActionId) {
        self.edit(id, |unit| unit.owner = Some(action.clone()));
    }

    pub fn note_served(&mut self, id: &UnitId) {
        self.edit(id, |unit| unit.served = true);
    }

    pub fn set_displaced(&mut self, id: &UnitId, displaced: Option<Displaced>) {
        self.edit(id, |unit| unit.displaced = displaced);
    }

    pub fn discard(&mut self, id: &UnitId, cause: Cause) {
        self.edit(id, |unit| _ = unit.discarded.get_or_insert(cause));
    }

    /// Puts this endpoint in its service's set, or with `None` takes the unit out.
    pub fn list(&mut self, id: &UnitId, endpoint: Option<Endpoint>, revision: Revision) {
        if self[id].listing() != endpoint.as_ref() {
            self.relisted.insert(id.clone());
            self.edit(id, |unit| {
                (unit.listed, unit.revision) = (endpoint.is_some(), revision);
                unit.endpoint = endpoint.map(Arc::new).or(unit.endpoint.take());
            });
        }
    }

    pub fn take_relisted(&mut self) -> BTreeSet<UnitId> {
        std::mem::take(&mut self.relisted)
    }

    fn edit_drain(&mut self, id: &UnitId, change: impl FnOnce(&mut Draining)) {
        self.edit(id, |unit| {
            if let Life::Draining(draining) = &mut unit.life {
                change(draining);
            }
        });
    }

    /// The drain under way can at best be `assumed`.
    pub fn doubt(&mut self, id: &UnitId, why: String) {
        self.edit_drain(id, |draining| draining.doubt = Some(why));
    }

    /// The drain under way is `forced`. Stored, as nobody may say it again to the next leader.
    pub fn note_cut(&mut self, id: &UnitId, why: String) {
        self.edit_drain(id, |draining| _ = draining.cut.get_or_insert(why));
    }

    /// Its agent will stop it. A drain under way cannot be cancelled any more.
    pub fn evict(&mut self, id: &UnitId, eviction: Eviction) {
        self.edit_drain(id, |draining| draining.cause = Cause::Signal);
        self.barriers.edit(id, |it| it.deadline = it.deadline.min(eviction.deadline));
        if !self.barriers.has(id) && !self.evictions.has(id) {
            self.evictions.set(id, Some(eviction));
        }
    }

    pub fn await_relief(&mut self, id: &UnitId, others: usize) {
        self.evictions.edit(id, |eviction| eviction.relief = Some(others));
    }

    pub fn confirm(&mut self, id: &UnitId, router: &RouterId, stream: StreamId) {
        self.barriers.edit(id, |barrier| _ = barrier.drained.insert(router.clone(), stream));
    }

    pub fn time(&mut self, id: &UnitId, times: BTreeMap<RouterId, RouterTimes>) {
        self.barriers.edit(id, |barrier| barrier.times = times);
    }

    pub fn settle(&mut self, id: &UnitId, until: Option<Time>) {
        self.barriers.edit(id, |barrier| barrier.settled = until);
    }

    /// A new leader starts the deadline of each drain and retirement afresh.
    pub fn resume_barrier(&mut self, id: &UnitId, deadline: Time) {
        self.barriers.set(id, Some(Barrier { deadline, ..Barrier::default() }));
    }

    fn reindex(&mut self, (old, new): Change<Unit>) {
        let Some(id) = old.as_ref().or(new.as_ref()).map(|unit| unit.id.clone()) else { return };
        let (step, serial, both) = (&id.step, id.serial, [old.as_deref(), new.as_deref()]);
        let [from, to] = both.map(|unit| unit.map(|_| (step.clone(), serial)));
        self.of_step.shift(from, to);
        let [from, to] = both.map(|unit| unit.map(|unit| (unit.node.clone(), id.clone())));
        self.on_node.shift(from, to);
        let [from, to] = both.map(|unit| {
            Some((unit.filter(|it| it.life != Life::Ended)?.returns_to()?.clone(), id.clone()))
        });
        self.returning.shift(from, to);

        let stays = |it: &&Unit| it.is_serving() || (it.is_wanted() && it.discarded.is_none());
        let [from, to] =
            both.map(|unit| unit.filter(stays).and_then(|it| Some((socket(it)?, it.node.clone()))));
        if from != to {
            self.addressed.set(step, &serial, to);
        }
        let serves = |unit: &&Unit| unit.is_serving() && socket(unit).is_some();
        let [from, to] = both.map(|unit| unit.filter(serves).map(|_| (step.clone(), serial)));
        self.serving.shift(from, to);

        let [from, to] = both.map(|unit| unit.filter(|unit| unit.is_wanted())?.slot);
        for (slot, holds) in [(from, false), (to, true)].into_iter().filter(|_| from != to) {
            let Some(key) = slot.map(|slot| (step.clone(), slot)) else { continue };
            let others = self.in_slot.get(&key).into_iter().flatten().filter(|it| **it != serial);
            let all: Vec<u64> = others.copied().chain(holds.then_some(serial)).collect();
            self.in_slot.set(&key, Some(all).filter(|all| !all.is_empty()));
        }

        let [from, to] = both.map(|unit| unit?.endpoint.as_ref());
        if from != to {
            let [from, to] = [from, to].map(|endpoint| -> BTreeSet<SocketAddr> {
                let all = endpoint.into_iter();
                all.flat_map(|it| it.ports.keys().filter_map(|port| it.socket(port))).collect()
            });
            for at in from.symmetric_difference(&to) {
                self.at_address.set(step, &(*at, serial), to.contains(at).then_some(()));
            }
        }

        let [from, to] = both.map(|unit| {
            let own = unit.filter(|unit| unit.life != Life::Ended && !unit.is_exec());
            [own.map(|it| it.edition), own.and_then(|it| Some(it.status.as_ref()?.edition))]
        });
        if from == to {
            return;
        }
        let [from, to] = [from, to].map(|it| BTreeSet::from_iter(it.into_iter().flatten()));
        for edition in from.symmetric_difference(&to) {
            let users = self.editions.get(step, edition).copied().unwrap_or(0);
            let users = if to.contains(edition) { users + 1 } else { users - 1 };
            self.editions.set(step, edition, Some(users).filter(|users| *users > 0));
        }
    }
}

stored!(Units; indexed: rows);
