//! Processes of a step that the store does not know, as after a restore.
//!
//! They may be newer than all that is on record. So an instance runs on until a run says what its
//! service is to be, and pins follow it to its data. A router goes as soon as it has a successor,
//! whose work it would undo, or when its step is removed.

use usher_model::agent::{State as Reported, Status};
use usher_model::ids::{NodeName, RouterId};
use usher_model::spec::{Replicas, Step};

use super::budget::Budget;
use super::ready::is_live_router;
use super::{Decision, Move, pins};
use crate::planted::Bug;
use crate::record::{Cause, Installed, Life, Progress, Unit};
use crate::state::{Deadline, Rank, Tag};
use crate::{State, Wait};

/// Whether a replica of the same step cannot start beside it. A built-in proxy hands its port over.
fn is_in_the_way(stray: &Status, spec: &Step) -> bool {
    let mut fixed = spec.service().into_iter().flat_map(|service| service.fixed_ports());
    fixed.any(|port| stray.ports.values().any(|held| *held == port))
        || spec.is_pinned()
        || spec.router().is_some_and(|it| it.balancer.listens().is_none())
}

/// What must come before this replica starts.
pub(super) fn before(state: &State, unit: &Unit) -> Option<Wait> {
    let spec = state.spec_of(unit)?;
    let mut here = state.nodes.strays(&unit.node).filter(|it| it.unit.step == unit.id.step);
    match here.find(|stray| is_in_the_way(stray, spec)) {
        Some(stray) => Some(Wait::Stop { unit: stray.unit.clone(), node: unit.node.clone() }),
        None => (spec.is_pinned() && state.deadlines.is_running(&Deadline::RollCall))
            .then_some(Wait::RollCall),
    }
}

/// Pins a node on which the service has been started since the backup, in place of one where nothing runs.
pub(super) fn repin(state: &State, step: &Installed, spec: &Step) -> Option<Move> {
    let (id, mut pins) = (&step.id, step.pins.clone());
    let (node, _) = state.nodes.strays_of(id).find(|(node, stray)| {
        state.log.is_in_gap(stray.unit.serial) && !pins.values().any(|pin| pin == *node)
    })?;
    let restoring = state.deadlines.is_running(&Deadline::RollCall);
    // Later on, only a pin that has had no instance yet.
    let is_new = |slot: &u32| {
        state.nodes.fits(node, spec)
            && step.rolling().is_some_and(|rolling| !rolling.earlier_pins.contains_key(slot))
    };
    let is_unused = |pin: &NodeName| {
        !state.units.beside(id, pin).any(|unit| unit.is_replica() && unit.may_run())
            && !state.nodes.strays_of(id).any(|(at, _)| at == pin)
    };
    let slot = match spec.replicas {
        Replicas::All => (0..u32::MAX).find(|slot| !pins.contains_key(slot)).filter(|_| restoring),
        Replicas::Count(_) => pins::slots(&pins, spec).into_iter().find_map(|(slot, pin)| {
            ((restoring || is_new(&slot)) && pin.as_ref().is_some_and(is_unused)).then_some(slot)
        }),
    };
    pins.insert(slot?, node.clone());
    Some(Move::SetPins { step: id.clone(), pins, former: step.former_pins.clone() })
}

/// `relieved` says that enough of the step's own replicas are available.
pub(super) fn decide(
    state: &State,
    step: &Installed,
    (budget, relieved): (Budget, bool),
    decision: &mut Decision,
) {
    let Some(spec) = step.template().map(|it| &it.spec) else { return };
    let (id, roster, leaving) = (&step.id, &state.roster, step.progress == Progress::Leaving);
    let rolls = step.rolling().is_some() && !Bug::SparedStrays.is_planted();
    let asked = spec.service().is_some() && (leaving || rolls);
    let keepers = |node| state.units.beside(id, node).filter(|it| roster.has(&it.id, Tag::Keeper));
    let blocks = |node, stray| {
        is_in_the_way(stray, spec)
            && keepers(node).any(|it| it.life == Life::Pending && it.is_prepared())
    };
    let stop = |node: &NodeName, stray: &Status| match state.units.get(&stray.unit) {
        _ if stray.state == Reported::Stopping => None,
        Some(unit) if unit.life != Life::Ended => {
            let cause = if leaving { Cause::Removal } else { Cause::Rollout };
            unit.is_wanted().then(|| Move::Drain(unit.id.clone(), cause))
        }
        Some(_) | None => Some(Move::StopStray(node.clone(), stray.unit.clone())),
    };
    // Those that are in the way go one at a time, while nothing else of the service starts or stops.
    let is_moving = |unit: &Unit| match unit.life {
        Life::Draining(_) | Life::Stopping(_) => state.nodes.is_present(&unit.node),
        Life::Started => roster.has(&unit.id, Tag::Idle) && state.nodes.is_present(&unit.node),
        Life::Pending | Life::Retiring(_) | Life::Ended => false,
    };
    let mut turn = decision.moves.is_empty()
        && !state.nodes.strays_of(id).any(|(node, stray)| stop(node, stray).is_none())
        && !state.units.own(id, 0).any(is_moving);
    let ready = |stray: &Status| usize::from(stray.state == Reported::Ready);
    let available = roster.count(id, Tag::Counted)
        + state.nodes.strays_of(id).map(|(_, stray)| ready(stray)).sum::<usize>();
    let floor = budget.floor.min(budget.needed.saturating_sub(1));
    for (node, stray) in state.nodes.strays_of(id) {
        let wait = || Wait::Stop { unit: stray.unit.clone(), node: node.clone() };
        if leaving && spec.router().is_some() {
            // It empties its balancer first. One that is out cannot, and the removal will say so.
            let router = RouterId::placed(id, node);
            let contact = state.routers.contact(&router);
            let untold = contact.and_then(|it| it.link.as_ref()).is_some_and(|it| !it.dismissed);
            let alone = state.units.beside(id, node).next().is_none();
            decision.moves.extend(stop(node, stray).filter(|_| contact.is_none()));
            decision.moves.extend((untold && alone).then_some(Move::RetireStray(router)));
            decision.wait(id, Rank::Stopping, contact.is_none_or(|it| !it.is_out()).then(wait));
            continue;
        }
        let spare = ready(stray) == 0 || available > floor;
        let due = match spec.router() {
            Some(router) if router.balancer.is_shared() => roster.any(id, Tag::Keeper),
            Some(_) => blocks(node, stray) || keepers(node).any(|it| is_live_router(state, it)),
            None => {
                asked && (relieved || (spare && blocks(node, stray) && std::mem::take(&mut turn)))
            }
        };
        decision.moves.extend(stop(node, stray).filter(|_| due));
        decision.wait(id, Rank::Stopping, asked.then(wait));
    }
}
