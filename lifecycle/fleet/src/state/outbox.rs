//! The open streams, and what is to be sent once the batch is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use usher_model::agent::{Hello, Instruction, Order};
use usher_model::ids::{Epoch, NodeName, PlanName, RouterId};

use crate::{Effect, StreamId};

#[derive(Clone, Debug)]
pub(crate) enum Peer {
    /// An agent that has been welcomed, and has yet to show that it is still alive.
    Arriving(Arc<Hello>),
    Agent(NodeName),
    Router(RouterId),
}

#[derive(Clone, Default)]
pub(crate) struct Outbox {
    /// With the sequence number of the last instruction.
    streams: OrdMap<StreamId, (Option<Peer>, u64)>,
    effects: Vec<Effect>,
    plans: BTreeSet<PlanName>,
    nodes: BTreeSet<NodeName>,
}

impl Outbox {
    pub fn peer(&self, stream: StreamId) -> Option<&Peer> {
        self.streams.get(&stream)?.0.as_ref()
    }

    pub fn open(&mut self, stream: StreamId, peer: Peer) {
        self.streams.entry(stream).or_default().0 = Some(peer);
    }

    /// Returns who was at its other end.
    pub fn drop_stream(&mut self, stream: StreamId) -> Option<Peer> {
        self.streams.remove(&stream)?.0
    }

    pub fn send(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Ahead of all else, as a router's first message is its snapshot.
    pub fn send_first(&mut self, effects: Vec<Effect>) {
        self.effects.splice(..0, effects);
    }

    pub fn instruct(&mut self, stream: StreamId, epoch: Epoch, order: Order) {
        let sequence = &mut self.streams.entry(stream).or_default().1;
        *sequence += 1;
        let instruction = Instruction { epoch, sequence: *sequence, order };
        self.effects.push(Effect::ToAgent(stream, instruction));
    }

    pub fn plan_changed(&mut self, plan: &PlanName) {
        self.plans.insert(plan.clone());
    }

    pub fn node_changed(&mut self, node: &NodeName) {
        self.nodes.insert(node.clone());
    }

    pub(super) fn take(&mut self) -> Vec<Effect> {
        let mut effects = std::mem::take(&mut self.effects);
        effects.extend(std::mem::take(&mut self.plans).into_iter().map(Effect::PlanChanged));
        effects.extend(std::mem::take(&mut self.nodes).into_iter().map(Effect::NodeChanged));
        effects
    }
}
