//! One unit: its standing in its step, its endpoint, and when it is forgotten.

use usher_model::route::Endpoint;

use super::ready::{end_of, relapses, works, would_count};
use super::{Decision, Move, canary, follow, hang, reload, replica, spread};
use crate::State;
use crate::record::{Life, Role, Unit};
use crate::state::{Rank, Standing, Tag};

pub(super) fn decide(state: &State, unit: &Unit) -> Decision {
    let (mut decision, mut standing) = (Decision::default(), Standing::new());
    let working = works(state, unit);
    let member = (unit.role == Role::Instance || unit.is_guest()) && unit.life != Life::Ended;
    let moving = member && (!working || state.units.eviction(&unit.id).is_some());
    let counted = (unit.role == Role::Router || unit.is_serving())
        && would_count(state, unit)
        && relapses(state, unit) == 0;
    let watching = unit.role == Role::Watch && unit.is_wanted();
    let sets = [
        (Tag::Member, member),
        (Tag::Moving, moving),
        (Tag::Counted, counted),
        (Tag::Watch, watching),
    ];
    standing.extend(sets.into_iter().filter(|(_, is)| *is).map(|(tag, _)| (tag, 0)));
    standing.extend(working.then_some((Tag::Working, unit.revision.0)));

    let own = unit.is_replica() || unit.role == Role::Watch;
    if let Some(step) = own.then(|| state.steps.get(&unit.id.step)).flatten() {
        if unit.is_replica() && unit.life != Life::Ended {
            replica::decide(state, step, unit, &mut standing, &mut decision);
            let is_new = step.tries(unit) && !unit.is_changing_files();
            standing.extend((counted && is_new).then_some((Tag::NewCounted, 0)));
            standing.extend(spread::tag(state, unit).map(|tag| (tag, 0)));
            let stale = follow::remedy(step, unit).is_some() && state.nodes.is_present(&unit.node);
            standing.extend(stale.then_some((Tag::Stale, unit.briefed())));
            let is_lost = unit.may_run() && !state.nodes.is_present(&unit.node);
            standing.extend(is_lost.then_some((Tag::Unreachable, unit.briefed())));
            reload::rate(state, unit, &mut standing, &mut decision);
            hang::decide(state, step, unit, &mut decision);
        }
        // A rollout does not wait for a lost node. A removal does, unless what ran there was given
        // up for lost before.
        if matches!(unit.life, Life::Stopping(_))
            && (state.nodes.is_present(&unit.node) || (step.is_going() && unit.discarded.is_none()))
        {
            decision.wait(&step.id, Rank::Stopping, [end_of(state, unit)]);
        }
    }
    decision.moves.insert(0, Move::Rate(unit.id.clone(), standing));
    decision.moves.extend(next_move(state, unit));
    decision
}

fn next_move(state: &State, unit: &Unit) -> Option<Move> {
    let id = unit.id.clone();
    let endpoint = endpoint(state, unit);
    // Nothing replaces a guest, and it registers again if it returns.
    let abandoned = || {
        unit.is_guest()
            && !state.nodes.is_present(&unit.node)
            && !unit.is_serving()
            && unit.draining().is_none()
    };
    if endpoint.as_ref() != unit.listing() {
        Some(Move::List(id, endpoint))
    } else if unit.life == Life::Ended {
        // Its ports are free for another only once no router can send to them.
        let followed =
            state.routers.for_unit(unit).all(|(router, it)| it.has_followed(router, unit));
        followed.then_some(Move::Forget(id))
    } else if unit.is_serving() && !unit.served {
        Some(Move::NoteServed(id))
    } else if let Some(next) = reload::next_move(state, unit) {
        Some(next)
    } else {
        (abandoned() || is_displaced(state, unit)).then_some(Move::End(id))
    }
}

/// What its service's set should have of it.
fn endpoint(state: &State, unit: &Unit) -> Option<Endpoint> {
    if unit.role != Role::Instance && !unit.is_guest() {
        return None;
    }
    let present = state.nodes.is_present(&unit.node);
    // A lost node may only be cut off from the leader, so it is a better bet than an empty set.
    let is_last = || state.roster.with(&unit.id.step, Tag::Working).all(|other| other == unit.id);
    match unit.life {
        Life::Started if unit.is_aside() && !is_last() => None,
        // So is one that is only busy: requests queue there, and would else be refused.
        Life::Started if unit.is_serving() && unit.is_busy() && unit.discarded.is_none() => {
            unit.listing().filter(|_| is_last()).cloned()
        }
        Life::Draining(_) => unit.listing().cloned(),
        Life::Stopping(_) => unit.listing().filter(|_| present && !unit.is_serving()).cloned(),
        Life::Started if present || (unit.is_serving() && is_last()) => serving(state, unit),
        Life::Started | Life::Pending | Life::Retiring(_) | Life::Ended => None,
    }
}

fn serving(state: &State, unit: &Unit) -> Option<Endpoint> {
    let status = unit.status.as_ref().filter(|_| unit.is_ready() && unit.discarded.is_none())?;
    let step = (!unit.is_guest()).then(|| state.steps.get(&unit.id.step)).flatten();
    let held = step.and_then(|it| it.rolling()).is_some_and(|it| it.held && it.has_made(unit));
    let node = state.nodes.get(&unit.node).filter(|_| unit.served || !held)?;
    Some(Endpoint {
        unit: unit.id.clone(),
        incarnation: status.incarnation,
        node: unit.node.clone(),
        address: node.address,
        ports: status.ports.clone(),
        draining: None,
        weight: step.and_then(|step| canary::weight(state, step, unit)),
    })
}

/// A `usher exec` that was killed and started again is a new guest at the old one's address. Were
/// the old endpoint left to expire, it would keep that address routed through the new one's drain.
fn is_displaced(state: &State, unit: &Unit) -> bool {
    let reachable = |unit: &Unit| state.nodes.is_reachable(&unit.node);
    let candidate = unit.is_guest() && unit.life != Life::Ended && !reachable(unit);
    let address = unit.endpoint.as_ref().filter(|_| candidate).and_then(|it| it.socket(""));
    let mut others = address.into_iter().flat_map(|at| state.units.at(&unit.id.step, at));
    others.any(|other| other.is_guest() && other.is_serving() && reachable(other))
}
