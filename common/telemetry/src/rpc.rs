//! Tower layers that give each gRPC call a span, by OpenTelemetry's RPC conventions, and carry it
//! between processes as `traceparent`. A call's span lasts until its response has ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Frame;
use tonic::Code;
use tonic::body::Body;
use tower::{BoxError, Layer, Service};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use usher_model::text::head;

use crate::{export, metrics, trace};

const TRACEPARENT: &str = "traceparent";

/// For a server. Within a handler, [`trace::current`] continues the caller's trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerLayer;

/// For a channel.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientLayer;

/// A channel within a [`ClientLayer`].
pub type Client<S> = Traced<S>;

impl<S> Layer<S> for ServerLayer {
    type Service = Traced<S>;

    fn layer(&self, inner: S) -> Traced<S> {
        Traced { inner, side: Side::Server }
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Traced<S>;

    fn layer(&self, inner: S) -> Traced<S> {
        Traced { inner, side: Side::Client }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Client,
    Server,
}

/// The service that either layer makes.
#[derive(Clone, Debug)]
pub struct Traced<S> {
    inner: S,
    side: Side,
}

impl<S, In, Out> Service<Request<In>> for Traced<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
    Out: http_body::Body<Data = Bytes> + Send + 'static,
    Out::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let mut call = Call::begin(self.side, request.uri().path());
        match self.side {
            Side::Client => call.inject(request.headers_mut()),
            Side::Server => call.extract(request.headers()),
        }
        let response = call.span.in_scope(|| self.inner.call(request));
        let response = response.instrument(call.span.clone());
        Box::pin(async move {
            let response = response.await.inspect_err(|_| call.end_with(Code::Unavailable))?;
            call.read_status(response.headers());
            Ok(response.map(|body| Body::new(Watched { body: Body::new(body), call })))
        })
    }
}

/// A call under way. Dropping it ends the span.
struct Call {
    side: Side,
    method: String,
    span: tracing::Span,
    began: Instant,
    code: Code,
}

impl Call {
    fn begin(side: Side, path: &str) -> Self {
        let name = head(path.trim_start_matches('/'), 200);
        let (service, method) = name.split_once('/').unwrap_or(("", name));
        let span = tracing::info_span!("rpc", otel.name = name, otel.kind = side.as_str());
        span.set_attribute("rpc.system", "grpc");
        span.set_attribute("rpc.service", service.to_owned());
        span.set_attribute("rpc.method", method.to_owned());
        Self { side, method: name.to_owned(), span, began: Instant::now(), code: Code::Cancelled }
    }

    fn extract(&self, headers: &HeaderMap) {
        let parent = headers.get(TRACEPARENT).and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(parent) = parent {
            trace::set_parent(&self.span, parent);
        }
    }

    fn inject(&self, headers: &mut HeaderMap) {
        // A span that is never exported would leave the server's spans with a missing parent.
        let parent = if export::is_on() { trace::of(&self.span) } else { trace::from_env() };
        if let Some(value) = parent.and_then(|it| HeaderValue::try_from(it.to_string()).ok()) {
            headers.entry(TRACEPARENT).or_insert(value);
        }
    }

    fn read_status(&mut self, headers: &HeaderMap) {
        if let Some(status) = headers.get("grpc-status") {
            self.end_with(Code::from_bytes(status.as_bytes()));
        }
    }

    fn end_with(&mut self, code: Code) {
        self.code = code;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let code = format!("{:?}", self.code);
        self.span.set_attribute("rpc.grpc.status_code", self.code as i64);
        if self.side.counts_as_error(self.code) {
            self.span.set_status(opentelemetry::trace::Status::error(code.clone()));
        }
        if self.side == Side::Server {
            let method = if self.code == Code::Unimplemented { "unknown" } else { &self.method };
            metrics::rpc_served(method, &code, self.began.elapsed());
        }
    }
}

impl Side {
    fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }

    /// A caller's mistake is not the server's error, and a client that has read enough has none.
    fn counts_as_error(self, code: Code) -> bool {
        use Code::*;
        match self {
            Self::Client => !matches!(code, Ok | Cancelled),
            Self::Server => matches!(
                code,
                Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss
            ),
        }
    }
}

/// A response body whose trailers give the call its status.
struct Watched {
    body: Body,
    call: Call,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Ok(Some(trailers))) => self.call.read_status(trailers),
            Some(Err(status)) => self.call.end_with(status.code()),
            Some(Ok(None)) | None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.body.size_hint()
    }
}
