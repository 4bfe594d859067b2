//! What the operator's commands share.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tonic::{Status, Streaming};
use usher_client::{Client, Link, Patience, Redial};
use usher_proto::v1::GetLeaderRequest;

use crate::error::Error;

/// How long a stream that was open may be without a leader: enough for a restart or an election.
pub const OUTAGE: Duration = Duration::from_secs(60);

/// Calls a method of `OperatorService` that is safe to retry, at the leader.
macro_rules! call {
    ($client:expr, $method:ident, $request:expr) => {{
        let request = &$request;
        let call = |link: usher_client::Link| async move {
            link.operator().$method(Clone::clone(request)).await
        };
        $client.call(call).await
    }};
}
pub(crate) use call;

/// Ends the work at Ctrl-C. The work goes first, so that it can say goodbye to the same signal.
pub async fn interruptible<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    tokio::select! {
        biased;
        result = work => result,
        _ = interrupt.recv() => Err(Error::Interrupted),
    }
}

/// A stream from the leader that is opened again when it breaks, at whoever leads then.
pub struct Resumable<T> {
    redial: Redial,
    open: Option<(Link, Streaming<T>)>,
}

impl<T> Resumable<T> {
    pub fn new(client: &Client) -> Self {
        Self { redial: client.redial(Patience::COMMAND), open: None }
    }

    /// `None` once the leader has ended the stream. `open` is called only when there is no stream.
    pub async fn next<F>(&mut self, mut open: impl FnMut(Link) -> F) -> Result<Option<T>, Error>
    where
        F: Future<Output = Result<tonic::Response<Streaming<T>>, Status>>,
    {
        loop {
            let (link, stream) = match &mut self.open {
                Some(open) => open,
                None => self.open.insert(self.redial.open(&mut open).await?),
            };
            let error = match stream.message().await {
                Ok(message) => return Ok(message),
                Err(status) => link.failed(status),
            };
            // A follower that fell behind is cut off with RESOURCE_EXHAUSTED.
            if !error.is_transient() && error.code() != tonic::Code::ResourceExhausted {
                return Err(error.into());
            }
            self.open = None;
            self.redial.set_patience(Patience::of(OUTAGE));
        }
    }
}

/// Finds the leader, and makes a call that must not be repeated.
pub async fn once<T>(
    client: &Client,
    call: impl AsyncFnOnce(Link) -> Result<tonic::Response<T>, Status>,
) -> Result<T, Error> {
    call!(client, get_leader, GetLeaderRequest {})?;
    let link = client.link().await?;
    match call(link.clone()).await.map_err(|status| link.failed(status)) {
        Ok(response) => Ok(response.into_inner()),
        Err(error) if error.is_transient() => Err(Error::Unavailable(format!(
            "{error}\nIt may have taken effect, so look at `usher status` before you give it again."
        ))),
        Err(error) => Err(error.into()),
    }
}
