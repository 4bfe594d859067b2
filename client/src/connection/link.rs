//! A connection to one coordinator.

use std::error::Error as _;
use std::sync::Arc;

use tonic::{Code, Status};
use usher_proto::LEADER_METADATA;
use usher_proto::v1::agent_service_client::AgentServiceClient;
use usher_proto::v1::blob_service_client::BlobServiceClient;
use usher_proto::v1::discovery_service_client::DiscoveryServiceClient;
use usher_proto::v1::lease_service_client::LeaseServiceClient;
use usher_proto::v1::operator_service_client::OperatorServiceClient;

use super::{Address, Client, Error};

/// The status of a large fleet outgrows tonic's default of 4 MiB.
const LARGEST_ANSWER: usize = 256 * 1024 * 1024;

/// What the generated clients run on.
pub type Channel = usher_telemetry::rpc::Client<tonic::transport::Channel>;

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) address: Address,
    pub(super) channel: Channel,
}

/// One connection to one coordinator, which may or may not lead. It never reconnects by itself.
#[derive(Clone, Debug)]
pub struct Link {
    client: Client,
    connection: Arc<Connection>,
}

impl Link {
    pub(super) fn new(client: Client, connection: Arc<Connection>) -> Self {
        Self { client, connection }
    }

    pub fn address(&self) -> &Address {
        &self.connection.address
    }

    pub fn channel(&self) -> Channel {
        self.connection.channel.clone()
    }

    pub fn agent(&self) -> AgentServiceClient<Channel> {
        AgentServiceClient::new(self.channel()).max_decoding_message_size(LARGEST_ANSWER)
    }

    pub fn blobs(&self) -> BlobServiceClient<Channel> {
        BlobServiceClient::new(self.channel())
    }

    pub fn discovery(&self) -> DiscoveryServiceClient<Channel> {
        DiscoveryServiceClient::new(self.channel()).max_decoding_message_size(LARGEST_ANSWER)
    }

    pub fn leases(&self) -> LeaseServiceClient<Channel> {
        LeaseServiceClient::new(self.channel()).max_decoding_message_size(LARGEST_ANSWER)
    }

    pub fn operator(&self) -> OperatorServiceClient<Channel> {
        OperatorServiceClient::new(self.channel()).max_decoding_message_size(LARGEST_ANSWER)
    }

    /// Gives up on a coordinator that has gone silent: the next link tries the others first.
    pub fn abandon(&self) {
        self.client.leave(&self.connection, None);
    }

    /// Takes the error of a call or stream on this link. Unless that is the leader's own answer, the
    /// next link goes elsewhere: to the leader, if the error names one.
    pub fn failed(&self, status: Status) -> Error {
        let address = self.address();
        if status.source().is_some() {
            self.abandon();
            return Error::NoLeader(format!("the connection to {address} broke or went silent"));
        }
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => {
                // Only a new handshake shows a renewed certificate.
                self.abandon();
                Error::Denied(status.message().to_owned())
            }
            Code::Unavailable | Code::Cancelled | Code::Unknown | Code::DeadlineExceeded => {
                self.follow(&status)
            }
            _ => Error::Refused(status),
        }
    }

    fn follow(&self, status: &Status) -> Error {
        let (address, message) = (self.address(), status.message());
        match self.leader_in(status) {
            Some(leader) if !self.client.config().permits(&leader) => {
                self.abandon();
                Error::Unreachable(format!(
                    "{address} stands by for {leader}, and going there needs --tls-dir or --insecure"
                ))
            }
            leader => {
                self.client.leave(&self.connection, leader);
                Error::NoLeader(format!("{address}: {message}"))
            }
        }
    }

    fn leader_in(&self, status: &Status) -> Option<Address> {
        let leader = status.metadata().get(LEADER_METADATA)?.to_str().ok()?.parse().ok()?;
        // A path on another machine means nothing here.
        let remote_path =
            matches!((self.address(), &leader), (Address::Tcp { .. }, Address::Unix(_)));
        (!remote_path && leader != *self.address()).then_some(leader)
    }
}
