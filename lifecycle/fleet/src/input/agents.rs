//! Agents' streams: who is let in, and how the two sides agree again after a break.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Hello, Order, Refusal, Renewal, Report, State as Reported, Status};
use usher_model::ids::{NodeName, UnitId};
use usher_model::trace::Trace;

use super::reports::{answer, observe};
use crate::act::nodes::{close, depart, ids_on, instruct};
use crate::act::{leases, record, reloads, units};
use crate::record::{Event, EventKind, Go, Holder, Life, Node, Presence, Role};
use crate::state::{Eviction, Evidence, Peer};
use crate::{State, StreamId};

fn refusal(state: &State, hello: &Hello) -> Option<Refusal> {
    if hello.cluster.as_ref().is_some_and(|cluster| *cluster != state.term.cluster) {
        return Some(Refusal::OtherCluster(state.term.cluster.clone()));
    }
    let (known, reachable) = (state.nodes.get(&hello.node)?, state.nodes.is_reachable(&hello.node));
    if known.guest.is_none() && hello.guest.is_some() {
        Some(Refusal::Invalid(format!("{} is the name of an agent's node", hello.node)))
    } else if known.journal != hello.journal && known.is_present() {
        Some(if reachable { Refusal::NameTaken } else { Refusal::NameHeld })
    } else {
        // A copied disk has the same journal.
        (reachable && known.address != hello.address).then_some(Refusal::NameHeld)
    }
}

fn is_refused(state: &mut State, stream: StreamId, hello: &Hello) -> bool {
    let Some(refusal) = refusal(state, hello) else { return false };
    state.outbox.instruct(stream, state.term.epoch, Order::Refused(refusal));
    close(state, stream);
    true
}

pub(super) fn hello(state: &mut State, stream: StreamId, hello: Hello) {
    if is_refused(state, stream, &hello) {
        return;
    }
    let welcome =
        Order::Welcome { cluster: state.term.cluster.clone(), ttl: state.term.settings.node_ttl };
    state.outbox.instruct(stream, state.term.epoch, welcome);
    // A hello can be held up in the network until its sender is dead. One that would put instances
    // into service is believed only once the agent has answered its welcome.
    if !state.nodes.is_present(&hello.node)
        && hello.units.iter().any(|it| it.state == Reported::Ready)
    {
        state.outbox.open(stream, Peer::Arriving(Arc::new(hello)));
    } else {
        admit(state, stream, hello);
    }
}

fn admit(state: &mut State, stream: StreamId, hello: Hello) {
    let name = hello.node.clone();
    state.nodes.stream(&name).inspect(|old| close(state, *old));
    enrol(state, &hello);
    ids_on(state, &name).iter().for_each(|id| doubt_evidence(state, id, Evidence::is_damning));
    // The inventory is taken with no stream, so that nothing is sent twice or before its `Assign`.
    let listed: BTreeSet<UnitId> = hello.units.iter().map(|status| status.unit.clone()).collect();
    let (known, strays): (Vec<_>, Vec<_>) =
        (hello.units.into_iter()).partition(|Status { unit, .. }| {
            state.units.is_on(unit, &name) && !state.units[unit].is_stray()
        });
    known.into_iter().for_each(|status| observe(state, &name, status));
    ids_on(state, &name).iter().for_each(|id| take_stock(state, id, listed.contains(id)));

    state.outbox.open(stream, Peer::Agent(name.clone()));
    state.nodes.expect(&name, Some(stream), state.clock.now(), state.term.settings.node_ttl);
    ids_on(state, &name).iter().for_each(|id| repeat_orders(state, id));
    strays.into_iter().for_each(|status| observe(state, &name, status));
}

fn enrol(state: &mut State, hello: &Hello) {
    let (name, known) = (&hello.node, state.nodes.get(&hello.node).cloned());
    if known.as_ref().is_some_and(|known| known.journal != hello.journal) {
        ids_on(state, name).iter().for_each(|id| units::write_off(state, id));
    }
    state.nodes.admit(Node {
        name: name.clone(),
        journal: hello.journal,
        address: hello.address,
        labels: hello.labels.clone(),
        guest: hello.guest,
        level: hello.level,
        presence: if hello.leaving { Presence::Leaving } else { Presence::Up },
        cordon: known.as_ref().and_then(|known| known.cordon.clone()),
    });
    let message = match known {
        None => format!("node {name} joined, at {}", hello.address),
        Some(known) if !known.is_present() => format!("node {name} is back"),
        Some(_) => return,
    };
    record(state, Event::new(EventKind::NodeJoined, message).of_node(name));
}

/// Squares a unit's record with an inventory. No go is in flight now, so a unit that the agent has
/// not started really has no process.
fn take_stock(state: &mut State, id: &UnitId, listed: bool) {
    let unit = &state.units[id];
    let (idle, life) = (unit.is_idle(), unit.life.clone());
    let awaits_go = unit.is_replica() || unit.is_watch();
    if life == Life::Ended {
        return;
    } else if !listed && !idle {
        return units::write_off(state, id);
    } else if !listed {
        state.units.observe(id, None);
    }
    if idle && life == Life::Started && awaits_go {
        doubt_evidence(state, id, |_| true);
        // It waits its turn again, as after a reboot.
        state.units.rewind(id);
        leases::release_singleton(state, id);
    } else if !idle && life == Life::Pending {
        // The store was restored from before its go.
        state.units.start(id);
    }
}

/// A node's return is no sign that it lived while requests failed there.
fn doubt_evidence(state: &mut State, id: &UnitId, which: fn(&Evidence) -> bool) {
    let evidence = state.trials.evidence(&id.step).filter(|it| which(it));
    let scene = evidence.and_then(|it| it.scene.as_ref());
    if scene.is_some_and(|(node, _)| *node == state.units[id].node) {
        state.trials.acquit(&id.step);
    }
}

fn repeat_orders(state: &mut State, id: &UnitId) {
    let unit = &state.units[id];
    let node = unit.node.clone();
    // Its plan's tier, and so its rank, may have risen while the agent was away.
    let reranked = unit.is_replica() && state.plans.tier(&id.step.plan) > 0;
    let life = unit.life.clone();
    reloads::send(state, id);
    match life {
        Life::Ended => {}
        Life::Stopping(go) => {
            instruct(state, &node, Order::Stop { unit: id.clone(), trace: go.trace })
        }
        Life::Draining(_) => {
            instruct(state, &node, Order::Drain { unit: id.clone() });
            if reranked && !state.units[id].is_idle() {
                units::assign(state, id);
            }
        }
        Life::Pending | Life::Started | Life::Retiring(_) => {
            let unit = &state.units[id];
            if reranked || unit.status.as_ref().is_none_or(|status| status.edition != unit.edition)
            {
                units::assign(state, id);
            }
            units::repeat_start(state, id);
        }
    }
}

pub(super) fn report(state: &mut State, stream: StreamId, report: Report) {
    if let Some(Peer::Arriving(hello)) = state.outbox.peer(stream).cloned()
        && !is_refused(state, stream, &hello)
    {
        admit(state, stream, Arc::unwrap_or_clone(hello));
    }
    let Some(Peer::Agent(name)) = state.outbox.peer(stream).cloned() else { return };
    state.nodes.hear(&name, state.clock.now());
    match report {
        Report::Heartbeat { beat } => {
            let leases = renew_singletons(state, &name);
            instruct(state, &name, Order::Renewed { beat, leases });
        }
        Report::Status(status) => observe(state, &name, status),
        Report::Leaving if state.nodes.is_up(&name) => {
            let message = format!("node {name} was told to stop, and is leaving");
            record(state, Event::new(EventKind::NodeLeaving, message).of_node(&name));
            state.nodes.begin_leaving(&name);
        }
        Report::Examined { round } if state.nodes.examining(&name) == Some(round) => {
            state.nodes.examine(&name, None);
        }
        Report::Leaving | Report::Examined { .. } => {}
        Report::Answer { unit, question, ending } => answer(state, &name, &unit, question, ending),
        Report::PreStop { unit, within, min_available, trace }
            if state.units.is_on(&unit, &name) =>
        {
            pre_stop(state, &unit, within, min_available, trace);
        }
        // No router was told of it, so there is nobody to wait for.
        Report::PreStop { unit, trace, .. } => instruct(state, &name, Order::Stop { unit, trace }),
        Report::Left => {
            instruct(state, &name, Order::Farewell);
            depart(
                state,
                &name,
                Presence::Left,
                Event::new(EventKind::NodeLeft, format!("node {name} has left")),
            );
        }
    }
}

fn renew_singletons(state: &mut State, node: &NodeName) -> Vec<Renewal> {
    // Others may have held it since the backup, so its token must not start a process again.
    let outdated = |unit: &UnitId, token| {
        state.log.predates_restore(token)
            && state.units[unit].state() == Some(&Reported::Restarting)
    };
    let held = state.leases.on(node).filter_map(|lease| match &lease.holder {
        Holder::Singleton(unit)
            if state.units.is_on(unit, node) && !outdated(unit, lease.token) =>
        {
            Some((
                lease.name.clone(),
                Renewal { unit: unit.clone(), token: lease.token, ttl: lease.ttl },
            ))
        }
        Holder::Singleton(_) | Holder::Client { .. } => None,
    });
    let (names, renewals): (Vec<_>, Vec<_>) = held.unzip();
    names.iter().for_each(|name| state.leases.renew(name, state.clock.now()));
    renewals
}

fn pre_stop(
    state: &mut State,
    id: &UnitId,
    within: Duration,
    min_available: u32,
    trace: Option<Trace>,
) {
    let (unit, now) = (&state.units[id], state.clock.now());
    if matches!(unit.life, Life::Stopping(_) | Life::Ended) {
        return;
    } else if unit.role != Role::Instance && !unit.is_guest() {
        return units::stop(state, id, Go::undrained(trace));
    }
    // The go should reach the agent before it gives up on it.
    let deadline = now + (within - (within / 10).min(Duration::from_millis(100)));
    // The rest of the time is left for the drain itself.
    let latest = now + if unit.is_guest() { within - within / 10 } else { within / 2 };
    state.units.evict(id, Eviction { latest, deadline, min_available, relief: None, trace });
}
