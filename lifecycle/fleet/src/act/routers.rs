//! What routers are told, and how they leave the record.

use std::collections::BTreeMap;

use usher_model::ids::{RouterId, StepId, UnitId};
use usher_model::route::{Delta, Update};

use super::nodes::close;
use super::record;
use crate::decide::{drain_of, has_drained};
use crate::record::{Cause, Event, EventKind, Router, Unit};
use crate::state::Counting;
use crate::{Effect, State};

pub(crate) fn tell(state: &mut State, id: &RouterId, update: Update) {
    state.routers.stream(id).inspect(|stream| state.outbox.send(Effect::ToRouter(*stream, update)));
}

pub(crate) fn disconnect(state: &mut State, id: &RouterId) {
    state.routers.stream(id).inspect(|stream| close(state, *stream));
}

pub(super) fn count(state: &mut State, id: &RouterId, on: bool) {
    state.routers.set_counting(id, if on { Counting::Asked } else { Counting::Off });
    tell(state, id, Update::Count(on));
}

pub(super) fn expect_port(state: &mut State, id: &RouterId, next_port: Option<String>) {
    let Some(old) = state.routers.get(id).cloned() else { return };
    let units = || state.units.of_step(&old.service);
    let new = Router { next_port, former_ports: old.ports_kept(units(), &old.port), ..old.clone() };
    // A new stream begins with the whole set.
    let is_outdated =
        units().filter_map(Unit::listing).any(|it| old.port_of(it) != new.port_of(it));
    state.routers.amend(new);
    if is_outdated {
        disconnect(state, id);
    }
}

pub(super) fn retire(state: &mut State, id: &UnitId, cause: Cause) {
    let unit = &state.units[id];
    let (router, deadline) = (unit.router_id(), state.clock.now() + drain_of(state, unit).deadline);
    state.units.retire(id, cause, deadline);
    tell(state, &router, Update::Retire);
}

pub(super) fn retire_stray(state: &mut State, id: &RouterId) {
    state.routers.dismiss(id);
    tell(state, id, Update::Retire);
}

/// A unit that may be running a placed router.
pub(crate) fn process_of<'a>(state: &'a State, id: &RouterId) -> Option<&'a Unit> {
    let (step, node) = id.placement()?;
    state.units.beside(&step, &node).find(|unit| unit.is_replica() && unit.may_run())
}

/// `PLAN/STEP@NODE/SERIAL`, which no process can register under. A proxy that has handed its port
/// to one of another service stays on record by this id until it ends.
pub(crate) fn remnant_id(unit: &Unit) -> Option<RouterId> {
    format!("{}/{}", unit.router_id(), unit.id.serial).parse().ok()
}

/// Nothing says whether its last requests ended by themselves, so no drain that waited is clean.
pub(crate) fn drop_remnant(state: &mut State, unit: &Unit) {
    if let Some(id) = remnant_id(unit) {
        remove(state, &id, EventKind::RouterForgotten, "was replaced, and has ended", None);
    }
}

pub(super) fn process_ended(state: &mut State, unit: &Unit) {
    drop_remnant(state, unit);
    let id = unit.router_id();
    if process_of(state, &id).is_none() {
        disconnect(state, &id);
        if state.routers.get(&id).is_some_and(|router| router.is_built_in()) {
            remove(state, &id, EventKind::RouterUnregistered, "has stopped", None);
        }
    }
}

/// Unless it unregistered, a drain that it had not confirmed can no longer be clean.
pub(crate) fn remove(
    state: &mut State,
    id: &RouterId,
    kind: EventKind,
    what: &str,
    actor: Option<&str>,
) {
    let Some(router) = state.routers.get(id).cloned() else { return };
    let message = format!("router {id} {what}");
    let draining =
        state.units.barriers_of(&router.service).filter(|_| kind != EventKind::RouterUnregistered);
    let unconfirmed = draining.filter(|(unit, barrier)| {
        let mut routers = state.routers.for_unit(&state.units[unit]);
        routers.any(|(it, contact)| it.id == *id && !has_drained(barrier, id, contact))
    });
    for unit in unconfirmed.map(|(unit, _)| unit.clone()).collect::<Vec<_>>() {
        state.units.doubt(&unit, message.clone());
    }
    disconnect(state, id);
    state.routers.remove(id);
    let event = Event::new(kind, message).of_router(&router);
    record(state, Event { actor: actor.map(str::to_owned), ..event });
}

/// Sends each service's changes to its routers and watchers, and a snapshot on each new stream.
pub(crate) fn send_endpoints(state: &mut State) {
    let (fresh, now) = (state.routers.take_fresh(), state.clock.now());
    let mut deltas: BTreeMap<StepId, Delta> = BTreeMap::new();
    for id in state.units.take_relisted() {
        let delta = deltas.entry(id.step.clone()).or_default();
        match state.units.get(&id).and_then(Unit::listing) {
            Some(endpoint) => delta.changed.push(endpoint.clone()),
            None => delta.removed.push(id),
        }
    }
    if !deltas.is_empty() {
        state.log.advance_revision();
    }
    let (revision, mut updates, mut effects) = (state.log.revision(), Vec::new(), Vec::new());
    for (service, delta) in deltas {
        let delta = Delta { revision, ..delta };
        let routers = state.routers.of(&service).filter(|(router, _)| !fresh.contains(&router.id));
        updates.extend(routers.map(|(router, _)| {
            let mut delta = delta.clone();
            delta.changed = router.adapt(delta.changed);
            (router.id.clone(), Update::Delta(delta))
        }));
        effects.push(Effect::Endpoints(service, delta));
    }
    for router in fresh.iter().filter_map(|id| state.routers.get(id)) {
        let (cluster, epoch) = (state.term.cluster.clone(), state.term.epoch);
        let endpoints = router.adapt(state.endpoints(&router.service).1);
        updates.push((router.id.clone(), Update::Snapshot { cluster, epoch, revision, endpoints }));
    }
    for (id, update) in updates {
        if let Some(stream) = state.routers.stream(&id) {
            state.routers.note_sent(&id, revision, now);
            effects.push(Effect::ToRouter(stream, update));
        }
    }
    state.outbox.send_first(effects);
}
