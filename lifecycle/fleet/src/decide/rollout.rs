//! Which of a step's replicas start and drain now.
//!
//! A rollout, a node drain and the replacement of a lost instance are all the same here: keepers
//! start as the surge allows, and leavers drain as the budget does.

use std::collections::BTreeSet;

use usher_model::ids::{Edition, LeaseName, UnitId};

use super::budget::{self, Budget};
use super::ready::{self, Strictness, addition, unadded};
use super::replica::Cost;
use super::{Decision, Move, consent, reload, router, strays};
use crate::planted::Bug;
use crate::record::{Cause, Holder, Installed, Role, TrialStage};
use crate::state::{Rank, Tag, Topic};
use crate::wait::MOST_WAITS;
use crate::{State, Wait};

pub(super) fn decide(state: &State, step: &Installed) -> Decision {
    let (id, roster) = (&step.id, &state.roster);
    let mut decision =
        Decision::from(unused_edition(state, step).map(|it| Move::DropEdition(id.clone(), it)));
    let mut budget = budget::of(state, step);
    let pause = step.rolling().and_then(|_| state.runs.pause(&id.plan));
    let is_left = |cause| roster.any(id, Tag::Leaver(cause));
    if pause.is_some()
        && ![Cause::NodeDrain, Cause::Signal, Cause::Addresses].into_iter().any(is_left)
    {
        budget.ceiling = budget.ceiling.min(roster.slot_count(id));
    }
    // An instance on a lost node is adopted again if the node returns, unless others do its work.
    let staffed = || roster.count(id, Tag::Keeper) - roster.count(id, Tag::Idle) >= budget.needed;
    if roster.any(id, Tag::Stranded) && step.target().is_some() && staffed() {
        let stranded = roster.with(id, Tag::Stranded);
        decision.moves.extend(stranded.map(|unit| Move::Discard(unit, Cause::Replaced)));
    }
    start(state, step, budget, &mut decision);
    if decision.moves.is_empty() {
        let gate = if pause.is_some() { Gate::Shut } else { Gate::of(state, step, budget) };
        evict(state, step, (budget.floor, gate), &mut decision);
    }
    if decision.moves.is_empty() {
        reload::take_turn(state, step, budget, &mut decision);
    }
    let is_held =
        || is_left(Cause::Rollout) || is_left(Cause::ScaleDown) || roster.any(id, Tag::Startable);
    decision.wait(id, Rank::Trial, pause.filter(|_| is_held()));
    let unadded =
        unadded(state, id, Strictness::USUAL).filter(|(it, _)| roster.has(it, Tag::Keeper));
    let unadded: Vec<Wait> = unadded.map(|(_, wait)| wait).take(MOST_WAITS).collect();
    if state.nodes.strays_of(id).next().is_some() {
        strays::decide(state, step, (budget, staffed() && unadded.is_empty()), &mut decision);
    }
    decision.wait(id, Rank::Starting, unadded);
    decision
}

/// After a failed first install, the latest stays to say what the step is.
fn unused_edition(state: &State, step: &Installed) -> Option<Edition> {
    let used = |edition: &Edition| {
        step.current == Some(*edition)
            || step.rolling().is_some_and(|rolling| rolling.edition == *edition)
            || step.copies.values().any(|copy| copy.edition == *edition)
            || state.units.uses_edition(&step.id, *edition)
    };
    step.templates.keys().filter(|_| step.templates.len() > 1).find(|it| !used(it)).copied()
}

fn start(state: &State, step: &Installed, budget: Budget, decision: &mut Decision) {
    let mut room = budget.ceiling.saturating_sub(state.roster.count(&step.id, Tag::Running));
    for id in state.roster.with(&step.id, Tag::Startable) {
        if state.spec_of(&state.units[&id]).is_some_and(|spec| spec.is_singleton()) {
            return start_singleton(state, id, decision);
        } else if room == 0 {
            return;
        }
        decision.moves.push(Move::Start(id));
        room -= 1;
    }
}

fn start_singleton(state: &State, id: UnitId, decision: &mut Decision) {
    let name = LeaseName::of_singleton(&id.step);
    let wait = if let Some(lease) = state.leases.get(&name) {
        let kept =
            matches!(&lease.holder, Holder::Singleton(it) if state.roster.has(it, Tag::Keeper));
        (!kept).then(|| Wait::Lease(name, lease.holder.to_string()))
    } else if let Some(other) = state.roster.with(&id.step, Tag::Unleased).next() {
        Some(ready::end_of(state, &state.units[&other]))
    } else {
        return decision.moves.push(Move::Start(id));
    };
    decision.wait(&id.step, Rank::Unstarted, wait);
}

/// Which of the old instances that a run wants gone may go, budget aside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Open,
    /// Those that are in a new one's way, and so many more for room in the surge.
    Canary(usize),
    /// One, so that there can be a new instance to watch.
    First(usize),
    Shut,
}

impl Gate {
    fn of(state: &State, step: &Installed, budget: Budget) -> Self {
        let count = |tag| state.roster.count(&step.id, tag);
        let room = || {
            (count(Tag::Running) + count(Tag::Startable))
                .saturating_sub(count(Tag::Going) + budget.ceiling)
        };
        match step.trial().filter(|(trial, _)| trial.stage != TrialStage::Rolling) {
            None => Self::Open,
            Some(_) if Bug::OpenGate.is_planted() => Self::Open,
            Some(_) if step.canary().is_some() => Self::Canary(room()),
            Some(_) if count(Tag::New) + count(Tag::Going) == 0 => Self::First(room()),
            Some(_) => Self::Shut,
        }
    }

    fn lets_go(self, cause: Cause, in_the_way: bool) -> bool {
        match self {
            _ if !matches!(cause, Cause::Rollout | Cause::ScaleDown) => true,
            Self::Open => true,
            Self::Canary(room) | Self::First(room) => in_the_way || room > 0,
            Self::Shut => false,
        }
    }

    /// Once one more has begun to drain.
    fn next(self) -> Self {
        match self {
            Self::Open => self,
            Self::Canary(room) => Self::Canary(room.saturating_sub(1)),
            Self::First(_) | Self::Shut => Self::Shut,
        }
    }
}

fn evict(
    state: &State,
    step: &Installed,
    (floor, mut gate): (usize, Gate),
    decision: &mut Decision,
) {
    let (id, roster) = (&step.id, &state.roster);
    let causes: Vec<Cause> =
        Cause::ALL.into_iter().filter(|it| roster.any(id, Tag::Leaver(*it))).collect();
    if causes.is_empty() {
        let asked = |topic| state.questions.of(id, topic).next().is_some();
        let stale = step.canary().is_none() && (asked(Topic::Last) || asked(Topic::Permit));
        return decision.moves.extend(stale.then(|| Move::DropConsent(id.clone())));
    }
    let guarded = step.template().map(|it| &*it.spec).filter(|spec| consent::is_needed(spec));
    let shared =
        step.template().and_then(|it| it.spec.router()).is_some_and(|it| it.balancer.is_shared());
    if shared && router::awaits_predecessor(state, id) {
        return;
    }
    let unplaced = step.target().is_some() && roster.has_vacancy(id);
    let replacements_prepared = |cause| {
        let needs_place = cause != Cause::NodeDrain || shared;
        !matches!(cause, Cause::Rollout | Cause::Addresses | Cause::NodeDrain)
            || !(roster.any(id, Tag::Unprepared) || (unplaced && needs_place))
    };
    let queue =
        |cause, cost: Cost| roster.within(id, Tag::Leaver(cause), cost as u64..=cost as u64);
    let go = |unit: UnitId, cause| match state.units[&unit].role == Role::Router {
        true => router::dismiss(state, step, &state.units[&unit], cause),
        false => Move::Drain(unit, cause),
    };
    for cause in causes.iter().copied() {
        let uncounted = replacements_prepared(cause).then(|| queue(cause, Cost::Uncounted));
        let free = queue(cause, Cost::Nothing).chain(uncounted.into_iter().flatten());
        decision.moves.extend(free.map(|unit| go(unit, cause)));
    }
    if !decision.moves.is_empty() {
        return;
    }

    let strictness = budget::strictness(step, false);
    let counted = |unit: &UnitId| roster.has(unit, Tag::Counted);
    let lagging = unadded(state, id, strictness).filter(|(unit, _)| counted(unit)).count();
    let mut available = roster.count(id, Tag::Counted) - lagging;
    let held = state.routers.of(id).flat_map(|router| ready::held_down_by(state, router));
    let held: BTreeSet<&UnitId> = held.map(|unit| &unit.id).collect();
    let (mut gone, mut asked) = (BTreeSet::new(), None);
    // Those that get no requests go first, and then those whose place a new replica waits for.
    'queues: for cost in [None, Some(Cost::InTheWay), Some(Cost::Counted)] {
        for cause in causes.iter().copied().filter(|cause| replacements_prepared(*cause)) {
            let unheard =
                held.iter().filter(|it| cost.is_none() && roster.has(it, Tag::Leaver(cause)));
            let queued = cost.into_iter().flat_map(|cost| queue(cause, cost));
            for unit in unheard.map(|unit| (*unit).clone()).chain(queued) {
                if gone.contains(&unit) {
                    continue;
                } else if !gate.lets_go(cause, roster.has(&unit, Tag::InTheWay)) {
                    break;
                }
                let added =
                    counted(&unit) && addition(state, &state.units[&unit], strictness).is_none();
                let left = available - usize::from(added);
                let waits = match cause {
                    Cause::Signal => left < floor && (lagging > 0 || roster.any(id, Tag::Idle)),
                    Cause::Rollout | Cause::Addresses if !roster.has(&unit, Tag::InTheWay) => {
                        left < floor || roster.any(id, Tag::InTheWay)
                    }
                    Cause::Rollout
                    | Cause::NodeDrain
                    | Cause::ScaleDown
                    | Cause::Spread
                    | Cause::Addresses => left < floor,
                    Cause::Removal | Cause::Replaced | Cause::LeaseLost => false,
                    Cause::Unready | Cause::Hung => false,
                };
                if waits {
                    // One that leads waits for it, unless it waits for the leader's place.
                    asked.take_if(|(leader, _)| !roster.has(leader, Tag::InTheWay));
                    let install = step.target().is_none().then_some(Wait::Install);
                    decision.wait(
                        id,
                        Rank::Budget,
                        [Wait::Budget { available, floor }].into_iter().chain(install),
                    );
                    break;
                }
                if guarded.is_some() && cause.is_budgeted() && !consent::is_waived(state, &unit) {
                    // One that leads is asked only if no other can be.
                    if !consent::leads(state, &unit) {
                        asked = Some((unit, cause));
                        break 'queues;
                    }
                    asked.get_or_insert((unit, cause));
                    continue;
                }
                (available, gate) = (left, gate.next());
                gone.insert(unit.clone());
                decision.moves.push(go(unit, cause));
            }
        }
    }
    asked.take_if(|(unit, _)| consent::leads(state, unit) && roster.any(id, Tag::Deferred));
    if let Some((spec, (unit, cause))) = guarded.zip(asked).filter(|_| gone.is_empty())
        && consent::is_given(state, spec, &state.units[&unit], decision)
    {
        decision.moves.push(go(unit, cause));
    }
}
