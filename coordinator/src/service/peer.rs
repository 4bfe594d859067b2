//! What agents' and routers' streams have in common.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::{Status, Streaming};
use usher_fleet::{Input, StreamId};
use usher_proto::Invalid;

use crate::leader::{Leader, Outbox, Queue};
use crate::limits;

/// One kind of stream, for one caller.
pub(super) trait Protocol: Send + 'static {
    type Request: Send + 'static;
    type Checked: TryFrom<Self::Request, Error = Invalid> + Send;
    type Hello: Send;
    type Outgoing: Send + 'static;

    /// Takes the first message.
    fn greet(&self, first: Self::Checked) -> Result<Self::Hello, Status>;

    fn introduce(stream: StreamId, hello: Self::Hello) -> Input;

    fn outbox(&mut self, queue: Queue<Self::Outgoing>, open: DropGuard) -> Outbox;

    /// Takes any later message.
    fn receive(&self, stream: StreamId, message: Self::Checked) -> Result<Option<Input>, Status>;
}

/// Returns the response at once. The requests are read in a task of their own, so that a peer is
/// heard even while it does not listen; that task ends with the stream or the term.
pub(super) fn converse<P: Protocol, Response: From<P::Outgoing> + Send + 'static>(
    tasks: &TaskTracker,
    leader: Leader,
    protocol: P,
    requests: Streaming<P::Request>,
) -> BoxStream<'static, Result<Response, Status>> {
    let (queue, mut outgoing) = mpsc::channel::<Box<P::Outgoing>>(limits::PEER_BACKLOG);
    let ((end, ended), requests) = (oneshot::channel(), Box::new(requests));
    tasks.spawn(async move {
        let _ = end.send(listen(&leader, protocol, requests, queue).await);
    });
    let messages = stream::poll_fn(move |context| outgoing.poll_recv(context));
    let error = stream::once(ended).filter_map(async |end| end.ok()?.err());
    messages.map(|message| Ok((*message).into())).chain(error.map(Err)).boxed()
}

async fn listen<P: Protocol>(
    leader: &Leader,
    mut protocol: P,
    mut requests: Box<Streaming<P::Request>>,
    queue: Queue<P::Outgoing>,
) -> Result<(), Status> {
    // Each stage is boxed, or the task would keep room for several copies of each.
    let closed = CancellationToken::new();
    let greet = Box::pin(async {
        let first = timeout(limits::HELLO, requests.message()).await;
        let first =
            first.map_err(|_| Status::deadline_exceeded("the stream's hello did not come"))?;
        let Some(first) = first? else { return Err(Invalid::missing("hello").into()) };
        let hello = protocol.greet(first.try_into()?)?;
        let outbox = protocol.outbox(queue, closed.clone().drop_guard());
        leader.open(outbox, |stream| P::introduce(stream, hello)).await
    });
    let stream = greet.await?;
    let read = async move {
        while let Some(request) = requests.message().await? {
            if let Some(input) = protocol.receive(stream, request.try_into()?)? {
                leader.tell(stream, input).await?;
            }
        }
        Ok(())
    };
    let outcome = closed.run_until_cancelled(Box::pin(read)).await.unwrap_or(Ok(()));
    // This fails once the term is over, which is then the reason that the stream ends.
    outcome.and(Box::pin(leader.tell(stream, Input::Closed(stream))).await)
}

pub(super) fn misplaced_hello() -> Status {
    Status::invalid_argument("a stream begins with a hello, and has no other")
}
