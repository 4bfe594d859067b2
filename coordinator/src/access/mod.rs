//! The one gate that every call passes: who is calling, whether they may, and whether they ask too much.

mod account;
mod caller;
mod policy;
mod revoked;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service};
use usher_telemetry::clock;

use self::account::Account;
pub(crate) use self::account::{Accounts, Bucket, Rate};
pub(crate) use self::caller::Caller;
pub(crate) use self::revoked::{Revoked, revocation};

/// Made for each connection. Handlers find its [`Caller`] among a request's extensions.
#[derive(Clone)]
pub(crate) struct AccessLayer {
    caller: Caller,
    account: Arc<Account>,
}

impl AccessLayer {
    pub fn new(caller: Caller, account: Arc<Account>) -> Self {
        Self { caller, account }
    }

    pub fn admit(&self, path: &str) -> Result<Admission, Status> {
        let allowed = policy::check(&self.caller, path);
        let allowance = match path.strip_prefix("/usher.v1.LeaseService/") {
            Some("Renew" | "Release") if allowed.is_ok() => {
                return Ok(Admission::InTurn(self.account.upkeep.clone()));
            }
            Some("Acquire") => &self.account.waits,
            _ => &self.account.calls,
        };
        let permit = allowance.admit(clock::now().time)?;
        allowed.map(|()| Admission::Now(permit))
    }
}

pub(crate) enum Admission {
    Now(OwnedSemaphorePermit),
    InTurn(Arc<Semaphore>),
}

impl Admission {
    async fn permit(self) -> OwnedSemaphorePermit {
        match self {
            Self::Now(permit) => permit,
            Self::InTurn(turns) => turns.acquire_owned().await.expect("nothing closes it"),
        }
    }
}

impl<S> Layer<S> for AccessLayer {
    type Service = Access<S>;

    fn layer(&self, inner: S) -> Access<S> {
        Access { gate: self.clone(), inner }
    }
}

#[derive(Clone)]
pub(crate) struct Access<S> {
    gate: AccessLayer,
    inner: S,
}

impl<S, B> Service<Request<B>> for Access<S>
where
    S: Service<Request<B>, Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let admission = match self.gate.admit(request.uri().path()) {
            Ok(admission) => admission,
            Err(refusal) => return Box::pin(async { Ok(refusal.into_http()) }),
        };
        request.extensions_mut().insert(self.gate.caller.clone());
        let response = self.inner.call(request);
        Box::pin(async {
            // The handler does nothing until its future is polled.
            let permit = admission.permit().await;
            Ok(response.await?.map(|body| Body::new(Counted { body, _permit: permit })))
        })
    }
}

/// A response that counts as an open call for as long as it lasts.
struct Counted {
    body: Body,
    _permit: OwnedSemaphorePermit,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
