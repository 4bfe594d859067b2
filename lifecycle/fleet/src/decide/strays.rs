//! Processes of a step that the store does not know, as after a restore.
//!
//! They may be newer than all that is on record, so an instance runs on until a run says what its
//! service is to be. A router goes as soon as it has a successor, whose work it would undo.

use usher_model::agent::{State as Reported, Status};
use usher_model::ids::NodeName;
use usher_model::spec::{Balancer, Step};

use super::ready::is_live_router;
use super::{Decision, Move};
use crate::record::{Cause, Installed, Life, Progress, Unit};
use crate::state::{Rank, Tag};
use crate::{State, Wait};

/// Whether a replica of the same step cannot start beside it. A built-in proxy hands its port over.
fn is_in_the_way(stray: &Status, spec: &Step) -> bool {
    let mut fixed = spec.service().into_iter().flat_map(|service| service.fixed_ports());
    fixed.any(|port| stray.ports.values().any(|held| *held == port))
        || spec.router().is_some_and(|it| !matches!(it.balancer, Balancer::Http { .. }))
}

/// The wait for a stray that must end before this replica starts.
pub(super) fn before(state: &State, unit: &Unit) -> Option<Wait> {
    let mut strays = state.nodes.strays_of(&unit.id.step).filter(|(node, _)| **node == unit.node);
    let blocks = |stray| state.spec_of(unit).is_some_and(|spec| is_in_the_way(stray, spec));
    let (node, stray) = strays.find(|(_, stray)| blocks(stray))?;
    Some(Wait::Stop { unit: stray.unit.clone(), node: node.clone() })
}

/// `relieved` says that enough of the step's own replicas are available.
pub(super) fn decide(state: &State, step: &Installed, relieved: bool, decision: &mut Decision) {
    let Some(spec) = step.template().map(|it| &it.spec) else { return };
    let (id, roster, leaving) = (&step.id, &state.roster, step.progress == Progress::Leaving);
    let asked = spec.service().is_some() && (leaving || step.rolling().is_some());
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
    // Those that hold a port go one at a time, each once the last one's replacement is available.
    let mut turn = asked
        && !state.nodes.strays_of(id).any(|(node, stray)| stop(node, stray).is_none())
        && roster.with(id, Tag::Idle).all(|it| {
            let unit = &state.units[&it];
            !unit.may_run() && before(state, unit).is_some()
        });
    for (node, stray) in state.nodes.strays_of(id) {
        let due = match spec.router() {
            Some(router) if router.balancer.is_shared() => roster.any(id, Tag::Keeper),
            Some(_) => blocks(node, stray) || keepers(node).any(|it| is_live_router(state, it)),
            None => asked && (relieved || (blocks(node, stray) && std::mem::take(&mut turn))),
        };
        decision.moves.extend(stop(node, stray).filter(|_| due));
        let wait = || Wait::Stop { unit: stray.unit.clone(), node: node.clone() };
        decision.wait(id, Rank::Stopping, asked.then(wait));
    }
}
