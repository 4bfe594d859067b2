//! Reloads: which instances need one, whose turn it is, and each one's way through it.

use usher_model::ids::Edition;
use usher_model::spec::{OnChange, change_of_files};

use super::budget::Budget;
use super::ready::{Strictness, addition, gets_requests, unadded};
use super::{Decision, Move, follow};
use crate::planted::Bug;
use crate::record::{Installed, Life, Reloading, TrialStage, Unit};
use crate::state::{Deadline, Rank, Standing, Tag};
use crate::{State, Wait};

/// An outdated keeper's place in the queue.
#[derive(Clone, Copy)]
enum Turn {
    /// It gets no requests and lacks only addresses, so it has nothing to lose and need not wait.
    Now,
    /// It gets no requests, so it is the best to try new files on.
    Early,
    Late,
}

/// Whether `usher reload` has yet to reach it.
fn is_asked_to(step: &Installed, unit: &Unit) -> bool {
    step.rolling().is_some_and(|it| it.reload && unit.may_run() && unit.briefed() <= it.since)
}

/// Whether the new files have reached another instance, and are still being watched there.
fn awaits_judge(state: &State, step: &Installed, unit: &Unit) -> bool {
    let is_watched = step.trial().is_some_and(|(trial, _)| trial.stage != TrialStage::Rolling);
    is_watched
        && step.canary().is_none()
        && !step.tries(unit)
        && state.roster.any(&step.id, Tag::NewCounted)
}

/// The edition that it is to reload to, and whether more than addresses calls for that.
fn owed(state: &State, step: &Installed, unit: &Unit) -> Option<(Edition, bool)> {
    let own = step.templates.get(&unit.edition).filter(|_| unit.life == Life::Started)?;
    let waits = step.is_halted() || step.spares(unit.slot) || awaits_judge(state, step, unit);
    let target = step.target().filter(|_| !waits);
    let asked = target.filter(|(_, target)| {
        change_of_files(&own.spec.files, &target.spec.files) == Some(OnChange::Reload)
            || is_asked_to(step, unit)
    });
    // A paused run changes no files, but its instances still follow.
    match asked.filter(|_| state.runs.pause(&step.id.plan).is_none()) {
        Some((edition, _)) => Some((edition, true)),
        None => {
            (follow::remedy(step, unit) == Some(OnChange::Reload)).then_some((unit.edition, false))
        }
    }
}

/// Files a keeper that is to reload. Returns whether its edition must stay as it is until then.
pub(super) fn queue(
    state: &State,
    step: &Installed,
    unit: &Unit,
    standing: &mut Standing,
    decision: &mut Decision,
) -> bool {
    // One that has not started, such as a standby, gets new files only once they have been tried.
    let waits = unit.may_run() || step.rolling().is_some();
    let target = step.target().filter(|_| waits && !step.is_halted());
    let files_differ = target
        .zip(step.templates.get(&unit.edition))
        .is_some_and(|((_, new), own)| change_of_files(&own.spec.files, &new.spec.files).is_some());
    if let Some((_, asked)) = owed(state, step, unit).filter(|_| unit.reload.is_none()) {
        let turn = match gets_requests(state, unit) {
            true => Turn::Late,
            false if asked => Turn::Early,
            false => Turn::Now,
        };
        // A node that cannot be reached must not hold the turn.
        let reachable = state.nodes.is_reachable(&unit.node);
        let is_mended = asked && step.rolling().is_some();
        let rests = !is_mended && state.deadlines.is_running(&Deadline::Recheck(unit.id.clone()));
        standing.extend((reachable && !rests).then_some((Tag::Outdated, turn as u64)));
        decision.wait(&step.id, Rank::Budget, [wait_for(state, unit)]);
    } else if step.rolling().is_some() && (files_differ || is_asked_to(step, unit)) {
        decision.wait(&step.id, Rank::Trial, state.runs.pause(&step.id.plan));
    }
    files_differ || unit.reload.is_some()
}

fn wait_for(state: &State, unit: &Unit) -> Wait {
    let own = || Wait::Reload { unit: unit.id.clone(), node: unit.node.clone() };
    state.nodes.absence(&unit.node).unwrap_or_else(own)
}

/// One instance at a time. New files go to one that serves only while all the others are well.
pub(super) fn take_turn(state: &State, step: &Installed, budget: Budget, decision: &mut Decision) {
    let (id, roster) = (&step.id, &state.roster);
    if !roster.any(id, Tag::Outdated) {
        return;
    }
    let queue = |turn: Turn| roster.within(id, Tag::Outdated, turn as u64..=turn as u64);
    decision.moves.extend(queue(Turn::Now).map(|unit| Move::BeginReload(unit, false)));
    let is_taken = roster.any(id, Tag::Reloading) && !Bug::ReloadAtOnce.is_planted();
    if is_taken || !decision.moves.is_empty() {
        return;
    } else if let Some(unit) = queue(Turn::Early).next() {
        return decision.moves.push(Move::BeginReload(unit, false));
    }
    let Some(unit) = queue(Turn::Late).next().map(|unit| &state.units[&unit]) else { return };
    let counted = |(it, _): &(_, Wait)| roster.has(it, Tag::Counted);
    let lagging = unadded(state, id, Strictness::USUAL).filter(counted).count();
    let staffed = roster.count(id, Tag::Keeper) - roster.count(id, Tag::Idle) >= budget.needed;
    let asked = owed(state, step, unit).is_some_and(|(_, asked)| asked);
    if asked && (!staffed || lagging > 0 || roster.any(id, Tag::Going)) {
        return;
    }
    let is_available =
        roster.has(&unit.id, Tag::Counted) && addition(state, unit, Strictness::USUAL).is_none();
    let others = roster.count(id, Tag::Counted) - lagging - usize::from(is_available);
    let service = state.spec_of(unit).and_then(|spec| spec.service());
    let forbidden = service.and_then(|it| it.rollout.max_unavailable).is_some()
        && budget.floor == budget.needed;
    let aside = others > 0 && !forbidden && state.routers.for_unit(unit).next().is_some();
    decision.moves.push(Move::BeginReload(unit.id.clone(), aside));
}

/// Files a replica whose turn has come.
pub(super) fn rate(state: &State, unit: &Unit, standing: &mut Standing, decision: &mut Decision) {
    if unit.is_reloading() && state.nodes.is_present(&unit.node) {
        standing.push((Tag::Reloading, 0));
        decision.wait(&unit.id.step, Rank::Starting, [wait_for(state, unit)]);
    }
}

/// Call it once the unit is listed as it should be.
pub(super) fn next_move(state: &State, unit: &Unit) -> Option<Move> {
    let id = unit.id.clone();
    match unit.reload? {
        Reloading::Due { aside } => {
            let step = state.steps.get(&id.step).filter(|_| state.roster.has(&id, Tag::Keeper));
            let Some((edition, asked)) = step.and_then(|step| owed(state, step, unit)) else {
                return Some(Move::EndReload(id));
            };
            let mut routers = state.routers.for_unit(unit);
            let clear = !aside
                || routers.all(|(router, it)| {
                    it.is_out() || it.applied() >= Some(unit.revision) || router.is_remnant()
                });
            clear.then_some(Move::OrderReload(id, edition, asked))
        }
        Reloading::Ordered { number, .. } => {
            let answer = unit.status.as_ref()?.reloaded.as_ref()?;
            (answer.number == number).then_some(Move::EndReload(id))
        }
        Reloading::Failed => None,
    }
}
