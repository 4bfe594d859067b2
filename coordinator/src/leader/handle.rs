//! How handlers reach the loop that owns the fleet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tonic::Status;
use usher_fleet::{Answer, Caller, Input, Request, RequestId, State, StreamId};
use usher_model::agent::Report;
use usher_model::ids::{ClusterId, Epoch};
use usher_store::{Standing, Term};

use super::outlets::{Outbox, Outlets, Reply};
use super::seat::{Seat, redirect};
use super::shelf::Shelf;
use crate::limits;

/// Inputs that may wait for the next commit. Beyond this, streams are no longer read, and so their
/// heartbeats wait too. If that lasts, as when all instances report at once, their agents hang up.
pub(super) const INPUTS: usize = 65_536;
const QUERIES: usize = 256;

/// One term's loop. Once that term is over, everything fails with a standby's answer.
#[derive(Clone)]
pub(crate) struct Leader(Arc<Shared>);

struct Shared {
    epoch: Epoch,
    cluster: ClusterId,
    standing: watch::Receiver<Standing>,
    ids: AtomicU64,
    readers: Arc<Semaphore>,
    shelf: Shelf,
    messages: mpsc::Sender<Message>,
    beats: mpsc::Sender<Message>,
    queries: mpsc::Sender<Query>,
    abandoned: mpsc::UnboundedSender<RequestId>,
}

/// The loop's end.
pub(super) struct Inbox {
    pub messages: mpsc::Receiver<Message>,
    /// Agents' heartbeats. They can wait a moment, and their place among the messages means nothing.
    pub beats: mpsc::Receiver<Message>,
    pub queries: mpsc::Receiver<Query>,
    /// A destructor cannot wait for room. This holds at most one id for each request in `messages`
    /// or under way.
    pub abandoned: mpsc::UnboundedReceiver<RequestId>,
}

pub(super) enum Message {
    /// With its hello.
    Open(StreamId, Outbox, Input),
    /// What came on a stream, or its end.
    Stream(StreamId, Input),
    Request(Call),
}

pub(super) struct Call {
    pub id: RequestId,
    pub caller: Caller,
    pub request: Request,
    pub reply: Reply,
}

pub(super) type Query = Box<dyn FnOnce(View<'_>) + Send>;

/// What a query sees: only what has been stored, unless the store is full.
pub(crate) struct View<'a> {
    pub fleet: &'a State,
    pub outlets: &'a mut Outlets,
}

impl Leader {
    pub(super) fn new(seat: &Seat, term: &Term) -> (Self, Inbox) {
        let (messages, queries) = (mpsc::channel(INPUTS), mpsc::channel(QUERIES));
        let (beats, abandoned) = (mpsc::channel(INPUTS), mpsc::unbounded_channel());
        let shared = Shared {
            epoch: term.epoch(),
            cluster: term.cluster().clone(),
            standing: seat.standing(),
            ids: AtomicU64::new(1),
            readers: Arc::new(Semaphore::new(limits::READERS)),
            shelf: Shelf::new(term.blobs()),
            messages: messages.0,
            beats: beats.0,
            queries: queries.0,
            abandoned: abandoned.0,
        };
        let inbox = Inbox {
            messages: messages.1,
            beats: beats.1,
            queries: queries.1,
            abandoned: abandoned.1,
        };
        (Self(Arc::new(shared)), inbox)
    }

    pub fn epoch(&self) -> Epoch {
        self.0.epoch
    }

    pub fn cluster(&self) -> &ClusterId {
        &self.0.cluster
    }

    pub fn shelf(&self) -> &Shelf {
        &self.0.shelf
    }

    /// Runs `read` on a snapshot and on another thread, so that no decision waits for it.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Status> {
        // The thread keeps the permit, as it works on even if the caller goes away.
        let permit = self.0.readers.clone().acquire_owned().await;
        let snapshot = self.query(|view| view.fleet.clone()).await?;
        let done = tokio::task::spawn_blocking(move || (read(&snapshot), permit).0).await;
        done.map_err(|error| Status::internal(format!("reading the fleet failed: {error}")))
    }

    /// Runs `read` between two commits. The whole fleet waits for it, so it must be quick.
    pub async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(View<'_>) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let query: Query = Box::new(move |view| {
            if !answer.is_closed() {
                drop(answer.send(read(view)));
            }
        });
        self.0.queries.send(query).await.map_err(|_| self.gone())?;
        answered.await.map_err(|_| self.gone())
    }

    /// Returns once the request's outcome is stored. Dropping the future abandons it, if it waits.
    pub async fn request(&self, caller: Caller, request: Request) -> Result<Answer, Status> {
        let id = RequestId(self.next_id());
        let (reply, replied) = oneshot::channel();
        self.send(Message::Request(Call { id, caller, request, reply })).await?;
        let mut waiting = Waiting { id, replied, abandoned: &self.0.abandoned };
        (&mut waiting.replied).await.map_err(|_| self.gone())?
    }

    /// Begins an agent's or a router's stream. It must be ended with [`Input::Closed`].
    pub async fn open(
        &self,
        outbox: Outbox,
        hello: impl FnOnce(StreamId) -> Input,
    ) -> Result<StreamId, Status> {
        let id = StreamId(self.next_id());
        self.send(Message::Open(id, outbox, hello(id))).await.map(|()| id)
    }

    pub async fn tell(&self, stream: StreamId, input: Input) -> Result<(), Status> {
        let beat = matches!(input, Input::AgentReport(_, Report::Heartbeat { .. }));
        let queue = if beat { &self.0.beats } else { &self.0.messages };
        queue.send(Message::Stream(stream, input)).await.map_err(|_| self.gone())
    }

    /// Why a call or a stream that the loop has dropped should be tried again.
    pub fn gone(&self) -> Status {
        redirect(&self.0.standing)
    }

    /// Returns when the loop has ended.
    pub async fn ended(&self) {
        self.0.messages.closed().await;
    }

    async fn send(&self, message: Message) -> Result<(), Status> {
        self.0.messages.send(message).await.map_err(|_| self.gone())
    }

    fn next_id(&self) -> u64 {
        self.0.ids.fetch_add(1, Ordering::Relaxed)
    }
}

/// Tells the loop when a caller has gone before its reply.
struct Waiting<'a> {
    id: RequestId,
    replied: oneshot::Receiver<Result<Answer, Status>>,
    abandoned: &'a mpsc::UnboundedSender<RequestId>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.replied.is_terminated() {
            // First, so that a loop that has not seen the request yet finds its reply closed.
            self.replied.close();
            let _ = self.abandoned.send(self.id);
        }
    }
}
