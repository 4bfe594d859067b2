//! When an instance outside any plan's budget drains, once its agent has had SIGTERM.
//!
//! This is `usher exec --min-available`: of instances that are stopped together, the last serve on.

use usher_model::ids::UnitId;

use super::ready::{Strictness, addition, unadded, works};
use super::{Decision, Move};
use crate::planted::Bug;
use crate::record::{Cause, Unit};
use crate::state::{Rank, Tag};
use crate::{State, Wait};

pub(super) fn decide(state: &State, id: &UnitId) -> Option<Decision> {
    let (eviction, unit) = (state.units.eviction(id)?, state.units.get(id)?);
    if !unit.is_guest() && state.steps.get(&id.step).is_some() {
        return Some(Decision::default());
    }
    let lagging = unadded(state, &id.step, Strictness::USUAL).count();
    let Some(relief) = eviction.relief else {
        let relief = relief(state, unit, lagging).min(eviction.min_available as usize);
        return Some([Move::AwaitRelief(id.clone(), relief)].into());
    };
    let own = works(state, unit) && addition(state, unit, Strictness::USUAL).is_none();
    let others = state.roster.count(&id.step, Tag::Working) - lagging - usize::from(own);
    let mut decision = Decision::default();
    if unit.is_serving()
        && others < relief
        && !Bug::NoRelief.is_planted()
        && !state.clock.has_passed(eviction.latest)
    {
        decision.wait(
            &id.step,
            Rank::Draining,
            [Wait::Relief { unit: id.clone(), others: relief }],
        );
    } else {
        decision.moves.push(Move::Drain(id.clone(), Cause::Signal));
    }
    Some(decision)
}

/// How many others can be expected to serve. It is none if no other is on its way out or in, since
/// its own successor starts only once it has stopped.
fn relief(state: &State, unit: &Unit, lagging: usize) -> usize {
    let others = |tag| state.roster.count(&unit.id.step, tag).saturating_sub(1);
    let departed = state.units.departed_beside(unit, state.clock.now());
    if others(Tag::Moving) + lagging + departed > 0 { others(Tag::Member) + departed } else { 0 }
}
