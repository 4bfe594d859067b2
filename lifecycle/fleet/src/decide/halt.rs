//! What a halted run waits for before its failure jobs: each step's stops, and its old release.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::ids::StepName;

use super::action::Work;
use super::ready::end_of;
use super::replica::fatal;
use crate::State;
use crate::record::{ActionId, Cause, Life, Phase, RunId, StepKind, Unit};
use crate::state::Tag;
use crate::wait::distinct;

/// After this a halted run goes on to its clean-up, which spares whatever may still be in use.
pub(super) const LIMIT: Duration = Duration::from_secs(120);

/// The steps that there may be something to wait for.
pub(super) fn steps(state: &State, run: &RunId) -> BTreeMap<StepName, StepKind> {
    let stopped = state.units.of_plan(&run.plan).filter(|unit| is_stopped(state, unit));
    let stopped =
        stopped.filter_map(|it| Some((it.id.step.step.clone(), (&state.spec_of(it)?.kind).into())));
    let withdrawn = state.runs.actions(run).filter(|action| action.withdrawn);
    stopped.chain(withdrawn.map(|action| (action.id.step.clone(), action.kind))).collect()
}

/// Whether it is a task or an unready instance that is to end, and has not.
fn is_stopped(state: &State, unit: &Unit) -> bool {
    let stopped = (unit.is_task() && !unit.is_wanted()) || unit.discarded == Some(Cause::Unready);
    stopped && unit.life != Life::Ended && state.nodes.is_present(&unit.node)
}

pub(super) fn work(state: &State, action: &ActionId) -> Work {
    let (id, install) = (action.step_id(), ActionId { phase: Phase::Install, ..action.clone() });
    let withdrawn = state.runs.action(&install).is_some_and(|it| it.withdrawn);
    let stopped = state.units.own(&id, 0).filter(|unit| is_stopped(state, unit));
    let stops = distinct(stopped.map(|unit| end_of(state, unit)));
    let hopeless = || {
        let failing = state.roster.with(&id, Tag::Failing).map(|unit| &state.units[&unit]);
        let mut restored = failing.filter(|it| !it.served && state.roster.has(&it.id, Tag::Keeper));
        restored.find_map(|unit| fatal(state, unit, state.spec_of(unit)?))
    };
    if withdrawn
        && stops.is_empty()
        && let Some(why) = hopeless()
    {
        return Work::Failed(format!("the old release does not start either: {why}"));
    }
    let waits = distinct(withdrawn.then(|| state.waits.of(&id)).into_iter().flatten().chain(stops));
    if waits.is_empty() { Work::Done("") } else { Work::Waiting(waits) }
}
