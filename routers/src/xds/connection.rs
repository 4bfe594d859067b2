//! One client's connection: HTTP/2, the gRPC streams on it, and how it ended.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use envoy_types::pb::envoy::service::load_stats::v3::load_reporting_service_server::{
    LoadReportingService, LoadReportingServiceServer,
};
use envoy_types::pb::envoy::service::load_stats::v3::{LoadStatsRequest, LoadStatsResponse};
use futures_util::future::{Either, ready};
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamMap;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::Service;
use tonic::{Request, Response, Status, Streaming};
use usher_telemetry::clock;
use usher_xds::{Departure, StreamId};

use super::hub::Hub;
use super::listener::complain;
use super::session::{Inbound, Outlet, Session};

/// gRPC's C core opens two for each target.
const STREAMS: u32 = 128;

/// Room for a report on ten thousand endpoints.
const MESSAGE_LIMIT: usize = 1 << 20;

/// A client has one response of each type to answer at a time, so one that leaves more unread is broken.
const UNREAD: usize = 16;

/// A connection with no stream is closed after so long.
const UNUSED: Duration = Duration::from_secs(30);

/// How long a connection gets to say why one of its streams has broken.
const LAST_WORD: Duration = Duration::from_secs(1);

type Inlet = BoxStream<'static, Result<Inbound, Status>>;
type Responses<T> = BoxStream<'static, Result<T, Status>>;

/// Passes each new stream to its connection's task.
#[derive(Clone)]
struct Door(mpsc::Sender<(Inlet, Outlet)>);

impl Door {
    async fn open<In: Send + 'static, Out: Send + 'static>(
        &self,
        requests: Request<Streaming<In>>,
        inbound: fn(Box<In>) -> Inbound,
        outlet: fn(mpsc::Sender<Box<Out>>) -> Outlet,
    ) -> Result<Response<Responses<Out>>, Status> {
        let (sender, responses) = mpsc::channel(UNREAD);
        let requests = requests.into_inner().map(move |it| it.map(Box::new).map(inbound));
        let inlet = requests.chain(stream::once(ready(Ok(Inbound::End)))).boxed();
        let opened = self.0.send((inlet, outlet(sender))).await;
        opened.map_err(|_| Status::unavailable("the connection is closing"))?;
        Ok(Response::new(ReceiverStream::new(responses).map(|it| Ok(*it)).boxed()))
    }
}

#[async_trait]
impl AggregatedDiscoveryService for Door {
    type StreamAggregatedResourcesStream = Responses<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Responses<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        requests: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Responses<DiscoveryResponse>>, Status> {
        self.open(requests, Inbound::Discovery, Outlet::Discovery).await
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Responses<DeltaDiscoveryResponse>>, Status> {
        Err(Status::unimplemented("usher serves no incremental xDS; set `api_type: GRPC`"))
    }
}

#[async_trait]
impl LoadReportingService for Door {
    type StreamLoadStatsStream = Responses<LoadStatsResponse>;

    async fn stream_load_stats(
        &self,
        requests: Request<Streaming<LoadStatsRequest>>,
    ) -> Result<Response<Responses<LoadStatsResponse>>, Status> {
        self.open(requests, Inbound::Load, Outlet::Load).await
    }
}

/// `is_trusted` is asked whenever there is something to do, so that an idle client needs no timer.
pub(super) async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    socket: S,
    from: SocketAddr,
    hub: Arc<Hub>,
    mut is_trusted: impl FnMut() -> bool,
) {
    let (door, mut opened) = mpsc::channel(1);
    let route = move |request: http::Request<Incoming>| {
        let door = Door(door.clone());
        if request.uri().path().starts_with("/envoy.service.load_stats.") {
            let server = LoadReportingServiceServer::new(door);
            Either::Left(server.max_decoding_message_size(MESSAGE_LIMIT).call(request))
        } else {
            let server = AggregatedDiscoveryServiceServer::new(door);
            Either::Right(server.max_decoding_message_size(MESSAGE_LIMIT).call(request))
        }
    };
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(STREAMS)
            .serve_connection(TokioIo::new(socket), service_fn(route))
    );
    let (mut news, mut inlets) = (hub.news.subscribe(), StreamMap::<StreamId, Inlet>::new());
    let (mut session, mut wake_at) = (Session::new(hub, from), None);
    let departure = loop {
        tokio::select! {
            ended = &mut connection => break departure(ended),
            Some((inlet, outlet)) = opened.recv() => drop(inlets.insert(session.open(outlet), inlet)),
            Some((stream, inbound)) = inlets.next() => match inbound {
                Ok(inbound) => session.hear(stream, inbound),
                Err(status) => match timeout(LAST_WORD, &mut connection).await {
                    Ok(ended) => break departure(ended),
                    Err(_) => {
                        complain(&format!("dropped {from}: {}", status.message()));
                        break Departure::Lost;
                    }
                },
            },
            _ = news.changed() => {}
            () = clock::sleep_until(wake_at.unwrap_or_default()), if wake_at.is_some() => {}
            () = sleep(UNUSED), if inlets.is_empty() => break Departure::Closed,
        }
        if !is_trusted() {
            complain(&format!("dropped {from}: its certificate is no longer valid"));
            break Departure::Lost;
        }
        wake_at = session.step();
        if session.is_clogged() {
            complain(&format!("dropped {from}: it does not read what it asks for"));
            break Departure::Lost;
        }
        let closed: Vec<StreamId> = inlets.keys().copied().filter(|it| !session.has(*it)).collect();
        closed.iter().for_each(|stream| drop(inlets.remove(stream)));
    };
    session.end(departure);
}

fn departure(ended: hyper::Result<()>) -> Departure {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    let by_client = |cause: &(dyn Error + 'static)| {
        let kind = cause.downcast_ref().map(io::Error::kind);
        matches!(kind, Some(BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof))
            || cause.downcast_ref().is_some_and(h2::Error::is_remote)
    };
    match ended {
        Err(error) if !error.source().is_some_and(by_client) => {
            tracing::debug!(?error, "lost a client");
            Departure::Lost
        }
        Ok(()) | Err(_) => Departure::Closed,
    }
}
