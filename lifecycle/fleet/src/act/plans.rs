//! What a plan needs of others, and the order of stopping that follows from it.

use usher_model::ids::PlanName;

use super::units;
use crate::State;
use crate::record::{Life, Unit, foreign_needs};

/// A run may leave any mixture of what is installed, what last succeeded, and the latest revision.
pub(super) fn note_needs(state: &mut State, name: &PlanName) {
    let revisions = [state.plans.latest(name), state.plans.last_installed(name)];
    let planned = revisions.into_iter().flatten().flat_map(|revision| &revision.plan.steps);
    let installed = (state.steps.of_plan(name))
        .flat_map(|step| step.templates.values().map(|template| (&step.id.step, &template.spec)));
    let mut needs = foreign_needs(planned.chain(installed));
    // A copy of a resource on a node that it no longer selects keeps its old definition.
    needs.retain(|need, _| state.plans.chain(&need.plan, name).is_none());
    let tier = needs.keys().map(|need| state.plans.tier(&need.plan).saturating_add(1)).max();
    state.plans.set_needs(name, needs);
    raise(state, name, tier.unwrap_or(0));
}

/// An agent that leaves stops its units by their ranks, with no leader to ask. So it is told new ones now.
fn raise(state: &mut State, name: &PlanName, tier: u16) {
    let mut due = vec![(name.clone(), tier)];
    while let Some((name, tier)) = due.pop() {
        if state.plans.tier(&name) >= tier {
            continue;
        }
        state.plans.raise_tier(&name, tier);
        due.extend(state.plans.above(&name).map(|above| (above.clone(), tier.saturating_add(1))));
        let stays = |unit: &&Unit| {
            unit.is_replica() && (unit.is_wanted() || matches!(unit.life, Life::Draining(_)))
        };
        let ids: Vec<_> =
            state.units.of_plan(&name).filter(stays).map(|it| it.id.clone()).collect();
        ids.iter().for_each(|id| units::assign(state, id));
    }
}
