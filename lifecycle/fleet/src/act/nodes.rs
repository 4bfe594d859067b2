//! Streams, a node's departure, and the end of its drain.

use usher_model::agent::Order;
use usher_model::ids::{NodeName, UnitId};
use usher_model::trace::Span;

use super::{drains, record, units};
use crate::record::{Cause, Cordon, CordonState, Event, EventKind, Presence};
use crate::state::Peer;
use crate::{Effect, State, StreamId};

/// Does nothing if the agent is not connected: its next hello makes up for that.
pub(crate) fn instruct(state: &mut State, node: &NodeName, order: Order) {
    if let Some(stream) = state.nodes.stream(node) {
        state.outbox.instruct(stream, state.term.epoch, order);
    }
}

/// Ends a stream from this side.
pub(crate) fn close(state: &mut State, stream: StreamId) {
    state.outbox.send(Effect::Close(stream));
    detach(state, stream);
}

pub(crate) fn detach(state: &mut State, stream: StreamId) {
    match state.outbox.drop_stream(stream) {
        Some(Peer::Agent(node)) => state.nodes.disconnect(&node),
        Some(Peer::Router(router)) => state.routers.disconnect(&router),
        Some(Peer::Arriving(_)) | None => {}
    }
}

pub(crate) fn ids_on(state: &State, name: &NodeName) -> Vec<UnitId> {
    state.units.ids_on(name).cloned().collect()
}

pub(crate) fn stop_stray(state: &mut State, node: &NodeName, unit: UnitId) {
    state.nodes.note_stray_stopping(node, &unit);
    instruct(state, node, Order::Stop { unit, trace: None });
}

/// Ends a node's lease.
pub(crate) fn depart(state: &mut State, name: &NodeName, presence: Presence, event: Event) {
    state.nodes.stream(name).inspect(|stream| close(state, *stream));
    state.nodes.depart(name, presence, state.clock.now(), state.term.settings.node_ttl);
    record(state, event.of_node(name));
    for id in ids_on(state, name) {
        if presence == Presence::Left {
            units::write_off(state, &id)
        } else {
            units::abandon_task(state, &id)
        }
    }
}

/// After a failure, what is still draining goes back into service. The node takes no new work either way.
pub(crate) fn end_drain(state: &mut State, name: &NodeName, failure: Option<String>) {
    let node = state.nodes.get(name).filter(|node| node.is_draining());
    let Some(cordon) = node.and_then(|node| node.cordon.clone()) else { return };
    let (end, kind, what) = match &failure {
        Some(why) => (
            CordonState::Failed(why.clone()),
            EventKind::NodeDrainFailed,
            format!("was not drained: {why}"),
        ),
        None => (CordonState::Drained, EventKind::NodeDrained, "is drained".to_owned()),
    };
    record(
        state,
        Event {
            trace: cordon.trace,
            ..Event::new(kind, format!("node {name} {what}")).of_node(name)
        },
    );
    if let Some(context) = cordon.trace {
        state.outbox.send(Effect::Span(Span {
            context,
            parent: cordon.parent_span,
            name: "node drain".to_owned(),
            start: cordon.started,
            end: state.clock.wall(),
            attributes: vec![("usher.node", name.to_string())],
            error: failure.clone(),
        }));
    }
    state.nodes.set_cordon(name, Some(Cordon { state: end, ..cordon }), state.clock.now());
    let Some(why) = failure else { return };
    for id in ids_on(state, name) {
        if state.units[&id].draining().is_some_and(|draining| draining.cause == Cause::NodeDrain) {
            drains::cancel(state, &id, format!("the node's drain ended: {why}"));
        }
    }
}
