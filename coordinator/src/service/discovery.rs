//! `DiscoveryService`.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::DropGuard;
use tonic::{Request, Response, Status, Streaming};
use usher_fleet::{Input, StreamId};
use usher_model::ids::StepId;
use usher_model::route::{Delta, Hello, Update};
use usher_proto::FromRouter;
use usher_proto::field::{all, parse, timestamp};
use usher_proto::v1::discovery_service_server::DiscoveryService;
use usher_proto::v1::{
    ListEndpointsRequest, ListEndpointsResponse, RouteRequest, RouteResponse,
    WatchEndpointsRequest, WatchEndpointsResponse, WatchRevocationsRequest,
    WatchRevocationsResponse,
};

use super::peer::{Protocol, converse, misplaced_hello};
use super::{Api, refusal};
use crate::access::Caller;
use crate::leader::{Outbox, Queue};

#[tonic::async_trait]
impl DiscoveryService for Api {
    type WatchEndpointsStream = BoxStream<'static, Result<WatchEndpointsResponse, Status>>;
    type RouteStream = BoxStream<'static, Result<RouteResponse, Status>>;
    type WatchRevocationsStream = BoxStream<'static, Result<WatchRevocationsResponse, Status>>;

    async fn list_endpoints(
        &self,
        request: Request<ListEndpointsRequest>,
    ) -> Result<Response<ListEndpointsResponse>, Status> {
        let (leader, _, request) = self.enter(request).await?;
        let service: StepId = parse("service", &request.service)?;
        let list = leader
            .read(move |fleet| fleet.check_service(&service).map(|()| fleet.endpoints(&service)));
        let (revision, endpoints) = list.await?.map_err(refusal)?;
        Ok(Response::new(ListEndpointsResponse { revision: revision.0, endpoints: all(endpoints) }))
    }

    async fn watch_endpoints(
        &self,
        request: Request<WatchEndpointsRequest>,
    ) -> Result<Response<Self::WatchEndpointsStream>, Status> {
        let (leader, _, request) = self.enter(request).await?;
        let service: StepId = parse("service", &request.service)?;
        let watched = service.clone();
        let begin =
            leader.query(|view| (view.fleet.clone(), view.outlets.watch_endpoints(watched)));
        let (fleet, deltas) = begin.await?;
        let (revision, endpoints) = fleet.endpoints(&service);
        let (cluster, epoch) = (leader.cluster().clone(), leader.epoch());
        let snapshot = Update::Snapshot { cluster, epoch, revision, endpoints };
        let deltas =
            stream::try_unfold((leader, deltas), async |(leader, mut deltas)| {
                match deltas.recv().await {
                    Ok(delta) => Ok(Some((Update::Delta(Delta::clone(&delta)), (leader, deltas)))),
                    Err(RecvError::Closed) => Err(leader.gone()),
                    Err(RecvError::Lagged(_)) => {
                        Err(Status::unavailable("this watch fell too far behind; watch again"))
                    }
                }
            });
        let updates = stream::iter([Ok(snapshot)]).chain(deltas);
        let wire = async |update: Result<_, _>| update.map(WatchEndpointsResponse::of).transpose();
        Ok(Response::new(updates.filter_map(wire).boxed()))
    }

    async fn route(
        &self,
        request: Request<Streaming<RouteRequest>>,
    ) -> Result<Response<Self::RouteStream>, Status> {
        let (leader, caller, requests) = self.enter(request).await?;
        Ok(Response::new(converse(&self.tasks, leader, Route(caller), requests)))
    }

    async fn watch_revocations(
        &self,
        request: Request<WatchRevocationsRequest>,
    ) -> Result<Response<Self::WatchRevocationsStream>, Status> {
        let (leader, ..) = self.enter(request).await?;
        let mut lists = self.seat.revoked().watch();
        lists.mark_changed();
        let lists = stream::try_unfold((leader, lists), async |(leader, mut lists)| {
            tokio::select! {
                Ok(()) = lists.changed() => {}
                () = leader.ended() => return Err(leader.gone()),
            }
            let holders = lists.borrow_and_update().0.clone().into_iter();
            let issued_until =
                holders.filter_map(|(who, at)| Some((who, timestamp(at)?))).collect();
            Ok(Some((WatchRevocationsResponse { issued_until }, (leader, lists))))
        });
        Ok(Response::new(lists.boxed()))
    }
}

struct Route(Caller);

impl Protocol for Route {
    type Request = RouteRequest;
    type Checked = FromRouter;
    type Hello = Hello;
    type Outgoing = Update;

    fn greet(&self, first: FromRouter) -> Result<Hello, Status> {
        let FromRouter::Hello(hello) = first else { return Err(misplaced_hello()) };
        self.0.as_router(hello)
    }

    fn introduce(stream: StreamId, hello: Hello) -> Input {
        Input::RouterHello(stream, hello)
    }

    fn outbox(&mut self, queue: Queue<Update>, open: DropGuard) -> Outbox {
        Outbox::Router { queue, _open: open }
    }

    fn receive(&self, stream: StreamId, message: FromRouter) -> Result<Option<Input>, Status> {
        let FromRouter::Confirmation(confirmation) = message else { return Err(misplaced_hello()) };
        Ok(Some(Input::RouterConfirmation(stream, confirmation)))
    }
}
