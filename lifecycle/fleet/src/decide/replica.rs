//! One replica's part in its step: it keeps a slot, or it is to go.

use usher_model::agent::{Exit, State as Reported};
use usher_model::spec::{OnChange, Step};

use super::handover::{awaits_successor, can_take_over, has_handed_over};
use super::ready::{self, gets_requests, is_live_router, works, would_count};
use super::{Decision, Move, follow, needs, pins, reload, spread, strays};
use crate::record::{CRASH_LOOP, Cause, Installed, Life, Phase, Presence, Reloading, Role, Unit};
use crate::state::{Deadline, RELAPSES, Rank, Standing, Tag};
use crate::{RouterStep, State, Wait};

const PREPARE_FAILURES: u32 = 3;

/// What a wanted replica is to its step, before slots are given out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is what the plan asks for.
    Candidate,
    Leaver(Cause),
    /// Its node is lost.
    Stranded,
}

/// What a leaver's going costs, which is its place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Nothing,
    /// It is not counted, but it stays until its replacement is placed and prepared.
    Uncounted,
    /// It is counted, and a new replica waits for its place.
    InTheWay,
    Counted,
}

pub(super) fn fate(state: &State, step: &Installed, unit: &Unit) -> Fate {
    let Some((node, spec)) = state.nodes.get(&unit.node).zip(step.template().map(|it| &it.spec))
    else {
        return if unit.life == Life::Pending {
            Fate::Leaver(Cause::Replaced)
        } else {
            Fate::Stranded
        };
    };
    let redone = step.rolling().is_some_and(|rolling| {
        let exited = unit.state() == Some(&Reported::Exited);
        let asked = rolling.restart && rolling.only.is_none_or(|serial| serial == unit.id.serial);
        let edited = rolling.rereads_env && unit.has_edited_env();
        unit.id.serial <= rolling.since && (asked || exited || edited)
    });
    let is_behind = step.target().is_some()
        && (follow::remedy(step, unit) == Some(OnChange::Restart)
            || unit.reload == Some(Reloading::Failed));
    let stays = if is_behind { Fate::Leaver(Cause::Addresses) } else { Fate::Candidate };
    let fresh = step.templates.get(&unit.edition).is_some_and(|it| it.spec.runs_the_same(spec));
    // A pinned instance stays with its data, whatever becomes of the labels.
    let pinned =
        || spec.is_pinned() && state.roster.slots_on(&step.id, &unit.node).next().is_some();
    let fits = spec.matches(&node.labels) || pinned();
    Fate::Leaver(match node.presence {
        _ if state.units.eviction(&unit.id).is_some() => Cause::Signal,
        _ if let Some(cause) = unit.discarded => cause,
        _ if step.is_going() => Cause::Removal,
        Presence::Leaving => Cause::Signal,
        _ if node.is_draining() => Cause::NodeDrain,
        Presence::Up if step.is_halted() => return stays,
        Presence::Up if step.spares(unit.slot) && step.tries(unit) && !unit.may_run() => {
            Cause::Rollout
        }
        Presence::Up if step.spares(unit.slot) => return stays,
        Presence::Up if fresh && spread::destination(state, step, unit).is_some() => Cause::Spread,
        Presence::Up if fresh && fits && !redone => return stays,
        Presence::Up => Cause::Rollout,
        Presence::Left | Presence::Lost if unit.life == Life::Pending => Cause::Replaced,
        Presence::Left | Presence::Lost => return Fate::Stranded,
    })
}

/// The least is the best.
pub(super) fn merit(state: &State, unit: &Unit) -> impl Ord + use<> {
    let closed = state.nodes.closure(&unit.node).is_some();
    // If stepping aside for a reload cost it its slot, that would end the reload, again and again.
    let in_use = gets_requests(state, unit) || unit.is_aside();
    (!in_use, !unit.may_run(), closed, unit.id.serial)
}

/// The slot that a candidate keeps: its own, if that is open to it and it is the best there.
fn kept_slot(state: &State, step: &Installed, unit: &Unit) -> Option<u32> {
    let slot = unit.slot?;
    let bound = state.roster.slot(&step.id, slot)?;
    let suits = |unit: &Unit| bound.is_none_or(|node| *node == unit.node);
    let mut rivals = state.units.in_slot(&step.id, slot).filter(|other| {
        other.id != unit.id && suits(other) && fate(state, step, other) == Fate::Candidate
    });
    (suits(unit) && rivals.all(|rival| merit(state, unit) < merit(state, rival))).then_some(slot)
}

pub(super) fn decide(
    state: &State,
    step: &Installed,
    unit: &Unit,
    standing: &mut Standing,
    decision: &mut Decision,
) {
    let (Some(target), Some(template)) = (step.template(), state.template_of(unit)) else { return };
    let fate = unit.is_wanted().then(|| fate(state, step, unit));
    let slot = (fate == Some(Fate::Candidate)).then(|| kept_slot(state, step, unit)).flatten();
    match (fate, slot) {
        (_, Some(slot)) => {
            standing.push((Tag::Keeper, slot.into()));
            keep(state, step, unit, standing, decision);
        }
        (Some(Fate::Candidate), None) => {
            standing.push((Tag::Unseated, 0));
            if !is_spared(state, step, unit) {
                leave(state, unit, Cause::ScaleDown, standing, decision);
            }
        }
        // A new instance that never served is left for the diagnosis of its withdrawn release.
        (Some(Fate::Leaver(Cause::Rollout)), None)
            if unit.owner.is_some() && !unit.served && is_diagnosing(state, step) => {}
        (Some(Fate::Leaver(cause)), None) => leave(state, unit, cause, standing, decision),
        (Some(Fate::Stranded), None) => {
            let bound =
                target.spec.is_pinned() || target.spec.replicas == usher_model::spec::Replicas::All;
            standing.extend((!bound).then_some((Tag::Stranded, 0)));
        }
        (None, None) => {}
    }
    let present = state.nodes.is_present(&unit.node);
    let extra = slot.is_none() && present && target.spec.shares_a_port(&target.spec);
    let apart = || {
        let mut here = state.units.beside(&step.id, &unit.node).filter(|it| it.is_replica());
        here.all(|it| {
            it.id == unit.id || (it.id > unit.id && !state.roster.has(&it.id, Tag::Keeper))
        })
    };
    let unleased = target.spec.is_singleton() && !template.spec.is_singleton();
    // What an agent is about to stop anyway does not use up the surge. Nor does what hangs.
    let running =
        unit.may_run() && state.nodes.is_up(&unit.node) && unit.discarded != Some(Cause::Hung);
    let sets = [
        (Tag::Running, running),
        (Tag::Going, running && !unit.is_wanted()),
        (Tag::New, running && step.tries(unit)),
        (Tag::Contender, extra && template.spec.shares_a_port(&target.spec)),
        (Tag::Apart, extra && apart()),
        (Tag::Unleased, unleased && unit.may_run() && present),
        (Tag::Failing, unit.is_wanted() && fatal(state, unit, &target.spec).is_some()),
    ];
    standing.extend(sets.into_iter().filter(|(_, is)| *is).map(|(tag, _)| (tag, 0)));
    let starting = unit.is_wanted() && !unit.served && unit.failures() == 0 && present;
    standing.extend(starting.then_some((Tag::Starting, template.revision)));
}

/// After a halt, an instance with no slot is left while it serves or is being diagnosed.
fn is_spared(state: &State, step: &Installed, unit: &Unit) -> bool {
    step.target().is_none()
        || (step.is_halted() && (gets_requests(state, unit) || is_diagnosing(state, step)))
}

fn is_diagnosing(state: &State, step: &Installed) -> bool {
    state.runs.schedule(&step.id.plan).is_some_and(|it| it.phase == Phase::Diagnose)
}

fn keep(
    state: &State,
    step: &Installed,
    unit: &Unit,
    standing: &mut Standing,
    decision: &mut Decision,
) {
    let id = || unit.id.clone();
    let reloads = reload::queue(state, step, unit, standing, decision);
    let target = step.target().filter(|_| !step.is_halted() && !step.spares(unit.slot) && !reloads);
    if let Some((edition, _)) = target.filter(|(edition, _)| *edition != unit.edition) {
        decision.moves.push(Move::Reassign(id(), edition));
    }
    if !unit.served && is_live_router(state, unit) {
        decision.moves.push(Move::NoteServed(id()));
    }
    decision.moves.extend(mind_singleton(state, unit));
    standing.extend((!works(state, unit)).then_some((Tag::Idle, 0)));

    let rank = if unit.may_run() {
        Rank::Starting
    } else if unit.is_prepared() && !state.nodes.is_suspect(&unit.node) {
        Rank::Turn
    } else {
        Rank::Preparing
    };
    // The wait for its reload says it all, unless it has something to complain of.
    let is_told = |wait: &Wait| {
        unit.is_reloading() && matches!(wait, Wait::Ready { note, .. } if note.is_empty())
    };
    decision.wait(&step.id, rank, ready::readiness(state, unit).filter(|it| !is_told(it)));
    if unit.may_run() {
    } else if !unit.is_prepared() {
        standing.push((Tag::Unprepared, 0));
    } else if state.nodes.is_reachable(&unit.node) && !step.awaits_verdict() {
        let needs =
            (!ready::is_standby(state, unit)).then(|| needs::of_unit(state, unit)).flatten();
        let needs =
            needs.or_else(|| strays::before(state, unit)).or_else(|| pause(state, step, unit));
        if needs.is_none() && in_the_way(state, unit).next().is_none() {
            standing.push((Tag::Startable, 0));
        }
        decision.wait(&step.id, Rank::Unstarted, needs);
    }
}

/// What else a prepared keeper waits for: the backoff after a hang, or its peers' addresses.
fn pause(state: &State, step: &Installed, unit: &Unit) -> Option<Wait> {
    let spec = state.spec_of(unit)?;
    let unplaced = || pins::slots(&step.pins, spec).values().any(Option::is_none);
    if state.deadlines.is_running(&Deadline::Respite(step.id.clone(), unit.slot?)) {
        Some(Wait::Respite(unit.id.clone()))
    } else {
        let is_new = step.rolling().is_some_and(|rolling| rolling.has_made(unit));
        (is_new && spec.is_pinned() && spec.is_exclusive() && unplaced()).then_some(Wait::Peers)
    }
}

/// A holder has its step's deadline to get ready, each time that its process starts.
fn mind_singleton(state: &State, unit: &Unit) -> Option<Move> {
    let spec = state.spec_of(unit).filter(|spec| spec.is_singleton())?;
    let served = unit.endpoint.as_ref().map(|endpoint| endpoint.incarnation);
    let got_ready = unit.status.as_ref().is_some_and(|status| {
        matches!(status.state, Reported::Ready | Reported::Exited)
            || (status.state == Reported::Running && served == Some(status.incarnation))
    });
    let (deadline, started) = (Deadline::Singleton(unit.id.clone()), unit.life == Life::Started);
    if started && state.leases.held_by(&unit.id).is_none() {
        return Some(Move::Discard(unit.id.clone(), Cause::LeaseLost));
    }
    let at = (started && !got_ready).then(|| state.clock.now() + spec.deadline);
    (at.is_some() != state.deadlines.is_running(&deadline))
        .then_some(Move::SetDeadline(deadline, at))
}

/// The replicas that must end before this keeper can start on their node.
fn in_the_way<'a>(state: &'a State, unit: &'a Unit) -> impl Iterator<Item = &'a Unit> {
    let spec = state
        .spec_of(unit)
        .filter(|it| it.is_pinned() || it.router().is_some() || it.shares_a_port(it));
    spec.into_iter().flat_map(move |spec| {
        let here = || state.units.beside(&unit.id.step, &unit.node).filter(|it| it.is_replica());
        let kept = move |it: &Unit| it.id == unit.id || state.roster.has(&it.id, Tag::Keeper);
        // A node never runs more pinned instances than it has pins, as they may share their data.
        let full = spec.is_pinned()
            && here().filter(|it| it.may_run()).count() >= here().filter(|it| kept(it)).count();
        here().filter(|other| other.may_run()).filter(move |other| {
            (unit.role == Role::Router && !can_take_over(state, unit, other))
                || state.spec_of(other).is_some_and(|other| spec.shares_a_port(other))
                || (full && !kept(other))
        })
    })
}

/// Whether a keeper on its node waits for it to end.
fn blocks_a_keeper(state: &State, unit: &Unit) -> bool {
    let spec = state.steps.get(&unit.id.step).and_then(Installed::template).map(|it| &it.spec);
    spec.is_some_and(|it| it.is_pinned() || it.router().is_some() || it.shares_a_port(it))
        && state.units.beside(&unit.id.step, &unit.node).any(|other| {
            other.life == Life::Pending
                && state.roster.has(&other.id, Tag::Keeper)
                && in_the_way(state, other).any(|it| it.id == unit.id)
        })
}

/// Puts it in the queue of its cause, unless it has something of its own to wait for.
fn leave(
    state: &State,
    unit: &Unit,
    cause: Cause,
    standing: &mut Standing,
    decision: &mut Decision,
) {
    let running = unit.life == Life::Started;
    let blocking = running && blocks_a_keeper(state, unit);
    standing.extend(blocking.then_some((Tag::InTheWay, 0)));
    let eviction = state.units.eviction(&unit.id);
    let wait = match cause {
        // Its agent says when.
        Cause::Signal => (running && eviction.is_none()).then(|| ready::end_of(state, unit)),
        _ if awaits_successor(state, unit) => return,
        Cause::NodeDrain => running.then(|| needs::users_on_node(state, unit)).flatten(),
        Cause::Spread => spread::successor(state, unit).or_else(|| silent_router(state, unit)),
        Cause::Rollout | Cause::Addresses => silent_router(state, unit),
        Cause::ScaleDown | Cause::Removal => silent_router(state, unit),
        Cause::Replaced | Cause::LeaseLost | Cause::Unready | Cause::Hung => {
            silent_router(state, unit)
        }
    };
    if wait.is_some() {
        standing.extend((cause == Cause::NodeDrain).then_some((Tag::Deferred, 0)));
        return decision.wait(&unit.id.step, Rank::Budget, wait);
    }
    let cost = if running && let Some(eviction) = eviction {
        // It waits for a replacement only as long as that helps.
        let waits = unit.is_serving() && !state.clock.has_passed(eviction.latest);
        if waits { Cost::Counted } else { Cost::Nothing }
    } else if !running || !cause.is_budgeted() || has_handed_over(state, unit) {
        Cost::Nothing
    } else if !would_count(state, unit) {
        Cost::Uncounted
    } else if blocking {
        Cost::InTheWay
    } else {
        Cost::Counted
    };
    standing.push((Tag::Leaver(cause), cost as u64));
}

/// A drain that no run asked for, and that a silent router would only cancel, is not begun.
fn silent_router(state: &State, unit: &Unit) -> Option<Wait> {
    let asked = state.runs.active(&unit.id.step).is_some_and(|action| action.phase.halts());
    let mut routers = (!asked).then(|| state.routers.for_unit(unit))?;
    let (router, _) = routers.find(|(router, contact)| !router.transient && contact.is_out())?;
    Some(ready::router_wait(state, &router.id, unit, RouterStep::Withdraw))
}

/// Why a new replica will not get ready, or stay so. One that `uses` other steps may crash until they are there.
pub(super) fn fatal(state: &State, unit: &Unit, spec: &Step) -> Option<String> {
    let (status, exit) = (unit.status.as_ref()?, unit.last_exit()?);
    let (id, node, failures) = (&unit.id, &unit.node, status.failures);
    if unit.served && status.state == Reported::Exited {
        return Some(format!("{id} on {node} {exit} after it was ready"));
    } else if unit.served {
        return (ready::relapses(state, unit) == RELAPSES)
            .then(|| format!("{id} on {node} {exit}, {RELAPSES} times soon after it was ready"));
    }
    let impatient = spec.uses.is_empty();
    let hopeless = impatient && cannot_start(exit);
    // usher's own status for bad input, such as a port in use.
    let misconfigured = spec.router().is_some() && *exit == Exit::Code(2);
    match status.state {
        Reported::Preparing => unprepared(unit, spec),
        Reported::Restarting if hopeless || misconfigured => Some(format!("{id} on {node} {exit}")),
        Reported::Restarting if failures >= CRASH_LOOP && impatient => {
            Some(format!("{id} on {node} {exit}, {failures} times in a row, and was never ready"))
        }
        Reported::Exited => Some(format!("{id} on {node} {exit} before it was ready")),
        Reported::Prepared | Reported::Running | Reported::Ready => None,
        Reported::Restarting | Reported::Watching(_) | Reported::Stopping | Reported::Ended(_) => {
            None
        }
    }
}

/// Why the `prepare` of a replica or a task is given up.
pub(super) fn unprepared(unit: &Unit, spec: &Step) -> Option<String> {
    let exit = unit.last_exit().filter(|_| !unit.is_prepared() && spec.uses.is_empty())?;
    let allowed = if cannot_start(exit) { 1 } else { PREPARE_FAILURES };
    (unit.failures() >= allowed)
        .then(|| format!("the prepare command of {} on {} {exit}", unit.id, unit.node))
}

fn cannot_start(exit: &Exit) -> bool {
    matches!(exit, Exit::NotStarted(_) | Exit::Code(126 | 127))
}
