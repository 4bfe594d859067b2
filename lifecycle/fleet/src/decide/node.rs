//! One node: what steps with `replicas: all` have on it, and its drain.

use usher_model::ids::NodeName;

use super::ready::{self, Strictness, end_of};
use super::{Decision, Move, router, slots, upkeep};
use crate::record::{Cause, Life, Node, Unit};
use crate::wait::one_by_one;
use crate::{State, Wait};

pub(super) fn decide(state: &State, name: &NodeName) -> Option<Decision> {
    let node = state.nodes.get(name);
    if let Some(node) = node.filter(|node| node.guest.is_some()) {
        let gone = !node.is_present() && state.units.count_on(name) == 0;
        return Some(gone.then(|| Move::DropNode(name.clone())).into());
    }
    let mut decision = Decision::default();
    for step in state.steps.everywhere() {
        let Some(template) = step.template() else { continue };
        if template.spec.resource().is_some() {
            node.inspect(|node| upkeep::create(state, step, node, &mut decision));
        } else if !template.spec.is_pinned() {
            decision.moves.extend(slots::on_node(state, step, &template.spec, name));
        }
    }
    (node.is_some() || !decision.moves.is_empty()).then_some(decision)
}

/// Each step moves its own instances, within its own budget. The drain only watches.
pub(super) fn cordon(state: &State, name: &NodeName) -> Option<Decision> {
    let (deadline, node) = (state.nodes.drain_deadline(name)?, state.nodes.get(name)?);
    let strays = state.units.on(name).filter(|unit| unit.is_stray() && unit.is_wanted());
    let mut moves: Vec<_> = strays.map(|it| Move::Drain(it.id.clone(), Cause::NodeDrain)).collect();
    let end = |why| Move::EndNodeDrain(name.clone(), why);
    if state.nodes.strays(name).next().is_none()
        && state.units.on(name).all(|it| it.life == Life::Ended)
    {
        let force = node.cordon.as_ref().is_some_and(|cordon| cordon.force);
        moves = match router::drop_idle(state, state.routers.placed_on(name), force) {
            Ok((drops, waits)) => {
                drops.into_iter().chain(waits.is_empty().then(|| end(None))).collect()
            }
            Err(why) => vec![end(Some(why))],
        };
    }
    if moves.is_empty() && state.clock.has_passed(deadline) {
        let waits = one_by_one(&node_waits(state, node));
        moves.push(end(Some(format!("its deadline passed while it waited for {waits}"))));
    }
    Some(moves.into())
}

/// What its drain waits for; or with no cordon, what is not ready on it or is moving back to it.
pub(crate) fn node_waits(state: &State, node: &Node) -> Vec<Wait> {
    let name = &node.name;
    let live = || state.units.on(name).filter(|unit| unit.life != Life::Ended);
    let mut waits: Vec<Wait> = state.nodes.absence(name).into_iter().collect();
    if node.is_draining() {
        for unit in live() {
            let step = &unit.id.step;
            let mut of_step = state.waits.of(step);
            // That the step waits for this very drain explains nothing.
            of_step.retain(|wait| !matches!(wait, Wait::Node(of, _) if of == name));
            match of_step {
                of_step if of_step.is_empty() || unit.is_task() => waits.push(end_of(state, unit)),
                of_step => waits.extend(of_step.into_iter().map(|wait| wait.of(step))),
            }
        }
        let strays = state.nodes.strays(name);
        waits.extend(strays.map(|it| Wait::Stop { unit: it.unit.clone(), node: name.clone() }));
        if waits.is_empty() {
            waits.extend(
                state.routers.placed_on(name).filter_map(|id| router::succession(state, id)),
            );
        }
    } else if node.cordon.is_none() {
        let added = |unit: &Unit| {
            ready::addition(state, unit, Strictness::USUAL).filter(|_| unit.is_serving())
        };
        let coming = live().filter(|unit| unit.is_replica() && unit.is_wanted());
        waits.extend(
            coming.filter_map(|unit| ready::readiness(state, unit).or_else(|| added(unit))),
        );
        let returning =
            state.units.returning_to(name).filter(|it| state.nodes.is_present(&it.node));
        waits.extend(returning.map(|unit| Wait::Return(unit.id.clone(), unit.node.clone())));
    } else {
        waits.clear();
    }
    crate::wait::distinct(waits)
}
