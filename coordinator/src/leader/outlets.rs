//! Everyone who waits for the leader's effects. Delivering to them never waits.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_util::sync::DropGuard;
use tonic::Status;
use usher_fleet::{Answer, Effect, Request, RequestId, StreamId};
use usher_model::ids::{PlanName, StepId};
use usher_model::route::{Delta, Update};
use usher_proto::ToAgent;

use crate::limits;
use crate::service::{LogRelay, refusal};

pub(super) type Reply = oneshot::Sender<Result<Answer, Status>>;

/// Boxed, as even an empty channel keeps room for dozens of messages.
pub(crate) type Queue<M> = mpsc::Sender<Box<M>>;

/// The way to a peer. Dropping it ends the stream, after what was sent on it.
pub(crate) enum Outbox {
    Agent { queue: Queue<ToAgent>, logs: Arc<LogRelay>, _open: DropGuard },
    Router { queue: Queue<Update>, _open: DropGuard },
}

/// Something that a watcher reads again whenever it has changed, so nothing queues for a slow one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Events,
    Plan(PlanName),
    /// Any node, or what it waits for.
    Nodes,
}

struct Pending {
    reply: Reply,
    /// It writes nothing itself, so another's failed write is no reason for it to give up.
    innocent: bool,
}

#[derive(Default)]
pub(crate) struct Outlets {
    streams: HashMap<StreamId, Outbox>,
    requests: HashMap<RequestId, Pending>,
    topics: HashMap<Topic, watch::Sender<()>>,
    /// All watchers of a service share one bounded ring.
    endpoints: HashMap<StepId, broadcast::Sender<Arc<Delta>>>,
}

impl Outlets {
    /// Changes from now on. The sender is dropped with the term.
    pub fn watch(&mut self, topic: Topic) -> watch::Receiver<()> {
        if self.topics.len() == self.topics.capacity() {
            self.topics.retain(|_, topic| topic.receiver_count() > 0);
        }
        self.topics.entry(topic).or_default().subscribe()
    }

    pub fn watch_endpoints(&mut self, service: StepId) -> broadcast::Receiver<Arc<Delta>> {
        if self.endpoints.len() == self.endpoints.capacity() {
            self.endpoints.retain(|_, ring| ring.receiver_count() > 0);
        }
        let ring = || broadcast::Sender::new(limits::WATCHER_BACKLOG);
        self.endpoints.entry(service).or_insert_with(ring).subscribe()
    }

    pub fn logs(&self, agent: StreamId) -> Option<Arc<LogRelay>> {
        match self.streams.get(&agent)? {
            Outbox::Agent { logs, .. } => Some(logs.clone()),
            Outbox::Router { .. } => None,
        }
    }

    pub(super) fn open(&mut self, stream: StreamId, outbox: Outbox) {
        self.streams.insert(stream, outbox);
    }

    pub(super) fn is_open(&self, stream: StreamId) -> bool {
        self.streams.contains_key(&stream)
    }

    pub(super) fn close(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
    }

    pub(super) fn expect(&mut self, id: RequestId, request: &Request, reply: Reply) {
        let innocent = matches!(request, Request::Renew(..));
        self.requests.insert(id, Pending { reply, innocent });
    }

    /// Whether the request was still waiting.
    pub(super) fn abandon(&mut self, id: RequestId) -> bool {
        self.requests.remove(&id).is_some()
    }

    /// Ends all streams and fails all requests. Watchers of endpoints begin again with a snapshot.
    pub(super) fn forget_peers(&mut self, why: &Status) {
        self.streams.clear();
        self.endpoints.clear();
        for (_, Pending { reply, innocent }) in self.requests.drain() {
            let status = if innocent { Status::unavailable(why.message()) } else { why.clone() };
            let _ = reply.send(Err(status));
        }
    }

    /// Returns a stream that could take no more, and has been ended rather than left with a gap.
    pub(super) fn deliver(&mut self, effect: Effect) -> Option<StreamId> {
        match effect {
            Effect::ToAgent(stream, instruction) => {
                let Outbox::Agent { queue, .. } = self.streams.get(&stream)? else { return None };
                let sent = queue.try_send(Box::new(ToAgent::Instruction(instruction)));
                return self.cut_off_unless(sent, stream);
            }
            Effect::ToRouter(stream, update) => {
                let Outbox::Router { queue, .. } = self.streams.get(&stream)? else { return None };
                let sent = queue.try_send(Box::new(update));
                return self.cut_off_unless(sent, stream);
            }
            Effect::Close(stream) => self.close(stream),
            Effect::Reply(id, answer) => {
                let _ = self.requests.remove(&id)?.reply.send(answer.map_err(refusal));
            }
            Effect::Endpoints(service, delta) => {
                let _ = self.endpoints.get(&service)?.send(Arc::new(delta));
            }
            Effect::Span(span) => usher_telemetry::trace::export(span),
            Effect::Revoked => {}
            Effect::Event(_) => self.notify(&Topic::Events),
            Effect::PlanChanged(plan) => {
                self.notify(&Topic::Plan(plan));
                self.notify(&Topic::Nodes);
            }
            Effect::NodeChanged(_) => self.notify(&Topic::Nodes),
        }
        None
    }

    fn notify(&self, topic: &Topic) {
        if let Some(topic) = self.topics.get(topic) {
            topic.send_replace(());
        }
    }

    fn cut_off_unless<M>(
        &mut self,
        sent: Result<(), TrySendError<M>>,
        stream: StreamId,
    ) -> Option<StreamId> {
        if let TrySendError::Full(_) = sent.err()? {
            tracing::warn!("cut off a peer that is {} messages behind", limits::PEER_BACKLOG);
        }
        self.close(stream);
        Some(stream)
    }
}
