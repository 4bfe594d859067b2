//! What follows from time passing: silence, expiry and deadlines.

use usher_model::ids::{LeaseName, NodeName, RouterId};
use usher_model::route::SILENCE;
use usher_model::text::list;

use super::{Decision, Move, deadline_of, spread};
use crate::State;
use crate::record::{Cause, EventKind, Unit};
use crate::state::Deadline;

pub(super) fn of_node(state: &State, name: &NodeName) -> Option<Decision> {
    let State { nodes, clock, .. } = state;
    let (heard, ttl) = (nodes.heard(name)?, state.term.settings.node_ttl);
    let silent = clock.has_passed(heard + ttl / 2);
    if silent != nodes.is_silent(name) {
        return Some([Move::SetSilent(name.clone(), silent)].into());
    }
    // Each `usher exec` is a new node, so killed ones with nothing to lose would pile up.
    let precious = || {
        nodes.get(name).is_some_and(|node| node.guest.is_none())
            || state.units.on(name).any(Unit::is_serving)
    };
    let spared = || nodes.is_mass_silence() || !clock.has_passed(nodes.spared_until());
    let lost = silent && clock.has_passed(heard + ttl) && !(precious() && spared());
    Some(lost.then(|| Move::LoseNode(name.clone())).into())
}

pub(super) fn of_router(state: &State, id: &RouterId) -> Option<Decision> {
    let State { routers, clock, .. } = state;
    let (heard, contact) = (routers.heard(id)?, routers.contact(id)?);
    let silent = clock.has_passed(heard + SILENCE);
    let stalled = routers.owed_since(id).is_some_and(|since| clock.has_passed(since + SILENCE));
    let expiry = heard + state.term.settings.node_ttl;
    Some(if silent && routers.get(id)?.transient && clock.has_passed(expiry) {
        [Move::DropRouter(id.clone(), EventKind::RouterExpired, "expired")].into()
    } else {
        let changed = (silent, stalled) != (contact.silent, contact.stalled);
        changed.then(|| Move::SetRouterLiveness { id: id.clone(), silent, stalled }).into()
    })
}

pub(super) fn of_lease(state: &State, name: &LeaseName) -> Option<Decision> {
    let expired = state.clock.has_passed(state.leases.expiry(name)?);
    Some(expired.then(|| Move::ExpireLease(name.clone())).into())
}

pub(super) fn of_deadline(state: &State, deadline: &Deadline) -> Option<Decision> {
    let at = state.deadlines.get(deadline)?;
    let met = matches!(deadline, Deadline::Restore(step) if state.waits.is_empty(step));
    if !met && !state.clock.has_passed(at) {
        return Some(Decision::default());
    }
    let consequence = match deadline {
        Deadline::Action(id) => state.runs.action(id).map(|action| {
            let limit = deadline_of(state, id).unwrap_or_default();
            let waits = list(&state.runs.waits_of(action));
            let why = format!("its deadline of {limit:?} passed while it waited for {waits}");
            Move::Fail(id.clone(), why)
        }),
        Deadline::Hold(id) => state.runs.action(id).map(|action| {
            let waits = list(&state.runs.waits_of(action));
            Move::Fail(id.clone(), format!("its rollout.hold passed while it waited for {waits}"))
        }),
        Deadline::Pause(plan) => Some(Move::GiveUp(plan.clone())),
        Deadline::Hangs(..) | Deadline::Respite(..) | Deadline::Recheck(_) => None,
        Deadline::Return(step) => spread::give_up(state, step),
        Deadline::Singleton(unit) => Some(Move::Discard(unit.clone(), Cause::Unready)),
        Deadline::Task(id) => {
            state.units.get(id).filter(|it| it.is_wanted()).map(|_| Move::TimeOut(id.clone()))
        }
        Deadline::RollCall => Some(Move::EndRollCall),
        Deadline::Probation(..) | Deadline::Restore(_) => None,
        Deadline::Retry(..)
        | Deadline::Recreate(..)
        | Deadline::Rewatch(..)
        | Deadline::Unwatched(..) => None,
    };
    Some([Move::SetDeadline(deadline.clone(), None)].into_iter().chain(consequence).into())
}
