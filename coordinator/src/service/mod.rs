//! The gRPC handlers. They check and translate; the fleet decides.

mod agent;
mod blob;
mod discovery;
pub(crate) mod health;
mod lease;
mod operator;
mod peer;
mod relay;
mod wire;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::{Code, Request, Status};
use tonic_reflection::server::Builder as Reflection;
use usher_fleet::Rejection;
use usher_proto::v1::agent_service_server::AgentServiceServer;
use usher_proto::v1::blob_service_server::BlobServiceServer;
use usher_proto::v1::discovery_service_server::DiscoveryServiceServer;
use usher_proto::v1::lease_service_server::LeaseServiceServer;
use usher_proto::v1::operator_service_server::OperatorServiceServer;
use usher_store::Store;

pub(crate) use self::relay::LogRelay;
use crate::Error;
use crate::access::Caller;
use crate::expiry::Expiries;
use crate::leader::{Leader, Seat};
use crate::limits::{
    self, AGENT_MESSAGE, BLOB_MESSAGE, OPERATOR_MESSAGE, ROUTER_MESSAGE, SMALL_MESSAGE,
};

/// Implements all the services.
#[derive(Clone)]
pub(crate) struct Api {
    seat: Seat,
    store: Store,
    expiries: Arc<Expiries>,
    parsers: Arc<Semaphore>,
    backups: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    overviews: Arc<operator::Overviews>,
    /// The readers of agents' and routers' streams.
    tasks: TaskTracker,
}

impl Api {
    pub fn new(seat: Seat, store: Store, expiries: Arc<Expiries>) -> Self {
        let [parsers, backups, uploads] =
            [limits::PARSERS, limits::BACKUPS, limits::UPLOADS].map(Semaphore::new).map(Arc::new);
        let overviews = Arc::default();
        Self {
            seat,
            store,
            expiries,
            parsers,
            backups,
            uploads,
            overviews,
            tasks: TaskTracker::new(),
        }
    }

    /// The services, and reflection on them and on the health service.
    pub fn routes(&self) -> Result<Routes, Error> {
        let reflection = || {
            Reflection::configure()
                .register_encoded_file_descriptor_set(usher_proto::DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let api = || self.clone();
        Ok(Routes::default()
            .add_service(
                OperatorServiceServer::new(api()).max_decoding_message_size(OPERATOR_MESSAGE),
            )
            .add_service(AgentServiceServer::new(api()).max_decoding_message_size(AGENT_MESSAGE))
            .add_service(
                DiscoveryServiceServer::new(api()).max_decoding_message_size(ROUTER_MESSAGE),
            )
            .add_service(BlobServiceServer::new(api()).max_decoding_message_size(BLOB_MESSAGE))
            .add_service(LeaseServiceServer::new(api()).max_decoding_message_size(SMALL_MESSAGE))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?))
    }

    /// Waits for the streams' readers, which end with their connections.
    pub async fn finish(self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// How every handler begins. On a standby it fails, naming the leader.
    async fn enter<T>(&self, request: Request<T>) -> Result<(Leader, Caller, T), Status> {
        let (caller, message) = (Caller::of(&request)?, request.into_inner());
        let leader = self.seat.leader().await?;
        self.seat.revoked().check(&caller)?;
        Ok((leader, caller, message))
    }
}

pub(crate) fn refusal(rejection: Rejection) -> Status {
    let code = match rejection {
        Rejection::NotFound(_) => Code::NotFound,
        Rejection::Invalid(_) => Code::InvalidArgument,
        Rejection::Precondition(_) | Rejection::LeaseLost(_) => Code::FailedPrecondition,
        Rejection::Busy(_) | Rejection::LeaseHeld(..) => Code::Aborted,
        Rejection::Exhausted(_) => Code::ResourceExhausted,
    };
    Status::new(code, rejection.to_string())
}
