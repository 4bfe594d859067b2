//! An OTLP receiver that speaks both gRPC and HTTP on one port.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tonic::body::Body;
use tower::ServiceExt;
use usher_tls::Credentials;

#[derive(Clone, Debug)]
pub struct Span {
    pub protocol: &'static str,
    pub service: String,
    pub trace: String,
    pub id: String,
    /// Empty at a root.
    pub parent: String,
    pub name: String,
    pub attributes: BTreeMap<String, String>,
    /// All of it, to search.
    pub text: String,
}

pub struct Collector {
    pub address: SocketAddr,
    spans: Sink,
    _runtime: Runtime,
}

impl Collector {
    /// With credentials it requires mutual TLS.
    pub fn start(tls: Option<Credentials>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (address, spans) = (usher_testkit::address(), Sink::default());
        let (listener, sink) =
            (runtime.block_on(TcpListener::bind(address)).unwrap(), spans.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (sink, tls) = (sink.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => sink.serve(tls.accept(stream).await.unwrap().0).await,
                        None => sink.serve(stream).await,
                    }
                });
            }
        });
        Self { address, spans, _runtime: runtime }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.0.lock().unwrap().clone()
    }

    /// Those of the last request.
    pub fn headers(&self) -> http::HeaderMap {
        self.spans.1.lock().unwrap().clone()
    }
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<Span>>>, Arc<Mutex<http::HeaderMap>>);

impl Sink {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let service = hyper::service::service_fn(|request| self.clone().answer(request));
        let server = auto::Builder::new(TokioExecutor::new());
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(
        self,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, Infallible> {
        self.1.lock().unwrap().clone_from(request.headers());
        if request.uri().path() != "/v1/traces" {
            return TraceServiceServer::new(self).oneshot(request).await;
        }
        if let Ok(body) = request.into_body().collect().await {
            self.take("http/protobuf", Message::decode(body.to_bytes()).unwrap());
        }
        Ok(http::Response::default())
    }

    fn take(&self, protocol: &'static str, request: ExportTraceServiceRequest) {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        for process in request.resource_spans {
            let resource = attributes(&process.resource.unwrap().attributes);
            for span in process.scope_spans.iter().flat_map(|scope| &scope.spans) {
                self.0.lock().unwrap().push(Span {
                    protocol,
                    service: resource["service.name"].clone(),
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    name: span.name.clone(),
                    attributes: attributes(&span.attributes),
                    text: format!("{span:?}"),
                });
            }
        }
    }
}

#[tonic::async_trait]
impl TraceService for Sink {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.take("grpc", request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

fn attributes(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|any| any.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.clone(), text(pair))).collect()
}
