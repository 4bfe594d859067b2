//! The drain barrier: the one way from being an endpoint to being signalled.

use std::collections::BTreeMap;

use usher_model::agent::State as Reported;
use usher_model::ids::{RouterId, UnitId};
use usher_model::route::SILENCE;
use usher_model::spec::Drain;
use usher_model::text::list;

use super::ready::{end_of, router_wait, unadded, would_count};
use super::{Decision, Move, budget, follow, router};
use crate::planted::Bug;
use crate::record::{Cause, Cordon, DrainOutcome, Draining, Life, Role, Router, RouterTimes, Unit};
use crate::state::{Barrier, Contact, Rank, Tag};
use crate::{RouterStep, State, Wait};

const UNROUTED: &str = "no router has it, so usher could not wait for its clients";

/// Where the routers stand on one drain.
#[derive(Debug, Default)]
struct Tally {
    /// They may still send it new requests, or have fallen silent.
    unconfirmed: Vec<Wait>,
    /// The same, but they are clients, which cannot keep an instance from stopping.
    clients: Vec<Wait>,
    /// They have withdrawn it, and still have requests in flight. Followers that have its address too.
    busy: Vec<Wait>,
    /// They have withdrawn it, and cannot see requests in flight. Each is named with its reason.
    blind: Vec<String>,
    /// They are silent, and `--force` passes them over.
    overridden: Vec<RouterId>,
}

/// What a verdict rests on, besides the routers' word.
#[derive(Debug, Default)]
struct Circumstances<'a> {
    overdue: bool,
    /// SIGTERM came from outside.
    outside: bool,
    /// `--force`.
    force: bool,
    /// `drain.settle` has passed since the last router let go.
    settled: bool,
    /// Why clients may reach it that no router knows of.
    unrouted: Option<&'a str>,
    doubt: Option<&'a str>,
    cut: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Wait(Vec<Wait>),
    Settle,
    Go(DrainOutcome, String),
    /// A router has not confirmed in time.
    GiveUp(String),
}

/// A retiring router gets the time that its service's instances do.
pub(crate) fn drain_of(state: &State, unit: &Unit) -> Drain {
    if let Role::Guest(drain) = unit.role {
        return drain;
    }
    let step =
        state.spec_of(unit).and_then(|spec| spec.router()).map_or(&unit.id.step, |it| &it.service);
    let template = state.steps.get(step).and_then(|installed| installed.template());
    template.and_then(|template| template.spec.service()).map(|it| it.drain).unwrap_or_default()
}

pub(crate) fn cordon_of<'a>(state: &'a State, unit: &Unit) -> Option<&'a Cordon> {
    state.nodes.get(&unit.node).filter(|node| node.is_draining())?.cordon.as_ref()
}

/// Whether whoever wants this unit stopped said `--force`.
pub(super) fn is_forced(state: &State, unit: &Unit) -> bool {
    let run = state.runs.active(&unit.id.step).and_then(|action| state.runs.get(&action.run));
    run.is_some_and(|run| run.force) || cordon_of(state, unit).is_some_and(|cordon| cordon.force)
}

/// Whether the router has confirmed this very drain, on its present stream.
pub(crate) fn has_drained(barrier: &Barrier, router: &RouterId, contact: &Contact) -> bool {
    contact.sound().is_some_and(|link| barrier.drained.get(router) == Some(&link.stream))
}

/// Fails the node drain or the run that wanted this unit stopped.
pub(super) fn blame(state: &State, unit: &Unit, cause: Cause, why: String) -> Option<Move> {
    if cause == Cause::NodeDrain {
        return cordon_of(state, unit).map(|_| Move::EndNodeDrain(unit.node.clone(), Some(why)));
    }
    let action = state.runs.active(&unit.id.step).filter(|action| action.phase.halts());
    action.map(|action| Move::Fail(action.clone(), why))
}

pub(super) fn decide(state: &State, id: &UnitId) -> Option<Decision> {
    let (barrier, unit) = (state.units.barrier(id)?, state.units.get(id)?);
    let (moves, waits) = match &unit.life {
        Life::Draining(draining) => drain(state, unit, draining, barrier),
        Life::Retiring(cause) => router::retirement(state, unit, *cause, barrier.deadline),
        Life::Pending | Life::Started | Life::Stopping(_) | Life::Ended => return None,
    };
    let mut decision = Decision::from(moves);
    decision.wait(&id.step, Rank::Draining, waits);
    Some(decision)
}

fn drain(
    state: &State,
    unit: &Unit,
    draining: &Draining,
    barrier: &Barrier,
) -> (Vec<Move>, Vec<Wait>) {
    let id = || unit.id.clone();
    if unit.state() == Some(&Reported::Stopping) && state.nodes.is_present(&unit.node) {
        // Its agent has stopped waiting, and will say why.
        return (Vec::new(), vec![end_of(state, unit)]);
    }
    let force = is_forced(state, unit);
    let mut tally = tally(state, unit, barrier, force);
    tally.busy.extend(follow::holders(state, unit));
    let is_withdrawn = tally.unconfirmed.is_empty();
    // The budget again, and this time a replacement counts only if every router has added it.
    let budgeted = draining.cause.is_budgeted() && would_count(state, unit);
    if let Some(step) = state.steps.get(&unit.id.step).filter(|_| budgeted) {
        let (floor, counted) =
            (budget::of(state, step).floor, state.roster.count(&step.id, Tag::Counted));
        if counted < floor {
            return (
                vec![Move::CancelDrain(id(), "too few other instances are left".to_owned())],
                Vec::new(),
            );
        } else if floor > 0 && is_withdrawn {
            let lagging = unadded(state, &step.id, budget::strictness(step, !force));
            let lagging = lagging.filter(|(other, _)| state.roster.has(other, Tag::Counted));
            let lagging: Vec<Wait> =
                lagging.map(|(_, wait)| wait).take(counted - floor + 1).collect();
            tally.unconfirmed = if counted - lagging.len() < floor { lagging } else { Vec::new() };
        }
    }
    let times = times(state, unit, draining, barrier);
    // A router that had withdrawn it, and is only reconnecting, gets a moment to say so again.
    let is_rejoining = |(router, contact): (&Router, &Contact)| {
        let had_applied = times.get(&router.id).is_some_and(|times| times.applied.is_some());
        had_applied && !contact.is_out() && contact.applied().is_none()
    };
    // So does one that has yet to add the replacement, as it may have joined only just now.
    let is_adding = is_withdrawn && !tally.unconfirmed.is_empty();
    let patient = draining.cause != Cause::Signal
        && (is_adding || state.routers.for_unit(unit).any(is_rejoining));
    let deadline = if patient { barrier.deadline + SILENCE } else { barrier.deadline };
    let exposure = follow::exposure(state, unit);
    let has_port = unit.endpoint.as_ref().is_some_and(|it| !it.ports.is_empty());
    let circumstances = Circumstances {
        overdue: state.clock.has_passed(deadline),
        outside: draining.cause == Cause::Signal,
        force,
        settled: barrier.settled.is_some_and(|at| state.clock.has_passed(at)),
        unrouted: (times.is_empty() && has_port).then_some(UNROUTED).or(exposure.keeps.as_deref()),
        doubt: draining.doubt.as_deref().or(exposure.doubt.as_deref()),
        cut: draining.cut.as_deref(),
    };
    let mut moves = vec![Move::TimeRouters(id(), times)];
    let mut waits = Vec::new();
    match judge(tally, &circumstances) {
        Verdict::Wait(all) => {
            moves.push(Move::Settle(id(), None));
            waits = all;
        }
        Verdict::Settle => {
            let until = barrier.settled.unwrap_or(state.clock.now() + drain_of(state, unit).settle);
            moves.push(Move::Settle(id(), Some(until)));
            waits.push(Wait::Settle(id()));
        }
        Verdict::Go(outcome, reason) => moves.push(Move::Go(id(), outcome, reason)),
        Verdict::GiveUp(reason) => {
            let why = format!("the drain of {} was cancelled: {reason}", unit.id);
            moves.push(Move::CancelDrain(id(), reason));
            moves.extend(blame(state, unit, draining.cause, why));
        }
    }
    (moves, waits)
}

fn tally(state: &State, unit: &Unit, barrier: &Barrier, force: bool) -> Tally {
    let mut tally = Tally::default();
    for (router, contact) in state.routers.for_unit(unit) {
        let applied = contact.has_followed(router, unit);
        let wait = |step| router_wait(state, &router.id, unit, step);
        let waiting_for = if applied { RouterStep::Drain } else { RouterStep::Withdraw };
        if has_drained(barrier, &router.id, contact) || (applied && Bug::HastyGo.is_planted()) {
        } else if applied && contact.sound().is_some_and(|link| link.blind) {
            let why = contact.doubt().map(|why| format!(" ({why})"));
            tally.blind.push(format!("{}{}", router.id, why.unwrap_or_default()));
        } else if force && contact.is_out() {
            tally.overridden.push(router.id.clone());
        } else if (applied && !contact.silent) || router.is_remnant() {
            tally.busy.push(wait(RouterStep::Drain));
        } else if router.transient {
            tally.clients.push(wait(waiting_for));
        } else {
            tally.unconfirmed.push(wait(waiting_for));
        }
    }
    tally
}

fn judge(
    Tally { unconfirmed, clients, busy, blind, overridden }: Tally,
    it: &Circumstances<'_>,
) -> Verdict {
    let forced = |reason| Verdict::Go(DrainOutcome::Forced, reason);
    let gives_up = !unconfirmed.is_empty() && !it.outside && !it.force;
    let only_clients = unconfirmed.is_empty() && busy.is_empty();
    let waits = [unconfirmed, busy, clients].concat();
    let late = (!waits.is_empty())
        .then(|| format!("its deadline passed while it waited for {}", list(&waits)));
    let doubt = match late {
        Some(_) if !it.overdue => return Verdict::Wait(waits),
        Some(late) if gives_up => return Verdict::GiveUp(late),
        Some(late) if !only_clients => return forced(late),
        Some(late) => Some(late),
        None if blind.is_empty() => it.doubt.map(str::to_owned),
        None => {
            Some(format!("router {} cannot tell whether every request was answered", list(&blind)))
        }
    };
    match doubt {
        Some(doubt) if waits.is_empty() && !it.settled && it.outside && it.overdue => {
            forced(format!("{doubt}, and its deadline came before drain.settle"))
        }
        Some(_) if waits.is_empty() && !it.settled => Verdict::Settle,
        _ if !overridden.is_empty() => {
            forced(format!("--force passed over router {}, which is silent", list(&overridden)))
        }
        _ if let Some(cut) = it.cut => forced(cut.to_owned()),
        Some(doubt) => Verdict::Go(DrainOutcome::Assumed, doubt),
        None if let Some(why) = it.unrouted => Verdict::Go(DrainOutcome::Unrouted, why.to_owned()),
        None => Verdict::Go(DrainOutcome::Clean, String::new()),
    }
}

/// When each router's confirmations were first seen.
fn times(
    state: &State,
    unit: &Unit,
    draining: &Draining,
    barrier: &Barrier,
) -> BTreeMap<RouterId, RouterTimes> {
    let (mut all, elapsed) = (barrier.times.clone(), state.clock.wall().since(draining.started));
    for (router, contact) in state.routers.for_unit(unit) {
        let times = all.entry(router.id.clone()).or_insert_with(|| RouterTimes {
            router: router.id.clone(),
            kind: router.kind.clone(),
            applied: None,
            drained: None,
        });
        times.applied = times.applied.or(contact.has_followed(router, unit).then_some(elapsed));
        times.drained =
            times.drained.or(has_drained(barrier, &router.id, contact).then_some(elapsed));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_is_the_weakest_word_that_any_router_calls_for() {
        let wait = || vec![Wait::Install];
        let id = || vec!["lb".parse().unwrap()];
        let tally = |word| match word {
            "silent" => Tally { unconfirmed: wait(), ..Tally::default() },
            "client" => Tally { clients: wait(), ..Tally::default() },
            "busy" => Tally { busy: wait(), clients: wait(), ..Tally::default() },
            "blind" => Tally { blind: vec!["lb".into()], ..Tally::default() },
            "overridden" => Tally { overridden: id(), ..Tally::default() },
            _ => Tally::default(),
        };
        for (routers, facts, expected) in [
            ("drained", "", "clean"),
            ("drained", "overdue outside", "clean"),
            ("drained", "unrouted", "unrouted"),
            ("drained", "cut", "forced"),
            ("drained", "doubt", "settle"),
            ("drained", "doubt settled", "assumed"),
            ("silent", "", "wait"),
            ("silent", "overdue", "give up"),
            ("silent", "overdue force", "forced"),
            ("silent", "overdue outside", "forced"),
            ("client", "", "wait"),
            ("client", "overdue", "assumed"),
            ("client", "overdue cut", "forced"),
            ("busy", "overdue", "forced"),
            ("blind", "overdue", "settle"),
            ("blind", "overdue outside", "forced"),
            ("blind", "settled", "assumed"),
            ("overridden", "force", "forced"),
        ] {
            let is = |fact| facts.contains(fact);
            let circumstances = Circumstances {
                overdue: is("overdue"),
                outside: is("outside"),
                force: is("force"),
                settled: is("settled"),
                unrouted: is("unrouted").then_some(UNROUTED),
                doubt: is("doubt").then_some("it was forgotten"),
                cut: is("cut").then_some("a timeout"),
            };
            let verdict = match judge(tally(routers), &circumstances) {
                Verdict::Wait(_) => "wait",
                Verdict::Settle => "settle",
                Verdict::GiveUp(_) => "give up",
                Verdict::Go(outcome, _) => outcome.name(),
            };
            assert_eq!(verdict, expected, "{routers}, {facts}");
        }
    }
}
