//! An xDS client that makes no calls, never reconnects, and can misbehave as no stock one does.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::load_stats::v3::LoadStatsRequest;
use envoy_types::pb::envoy::service::load_stats::v3::load_reporting_service_client::LoadReportingServiceClient;
use envoy_types::pb::google::rpc::Status;
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

pub type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Sound,
    /// It opens no stream for load reports.
    Mute,
    /// It refuses every set of endpoints but the first.
    Refusing,
}

/// Runs until its stream ends. `listed` is how many endpoints it last accepted.
pub async fn follow(
    router: SocketAddr,
    (name, service): (String, String),
    manner: Manner,
    listed: watch::Sender<Option<usize>>,
) -> Result<(), Failure> {
    let channel = Channel::from_shared(format!("http://{router}"))?.connect().await?;
    let discovery = async {
        let (requests, queue) = mpsc::unbounded_channel();
        let request = |kind: &str| DiscoveryRequest {
            type_url: format!("type.googleapis.com/envoy.config.{kind}"),
            resource_names: vec![service.clone()],
            node: Some(Node {
                id: name.clone(),
                user_agent_name: "script".into(),
                ..Node::default()
            }),
            ..DiscoveryRequest::default()
        };
        for kind in
            ["listener.v3.Listener", "cluster.v3.Cluster", "endpoint.v3.ClusterLoadAssignment"]
        {
            requests.send(request(kind))?;
        }
        let mut client = AggregatedDiscoveryServiceClient::new(channel.clone());
        let stream = client.stream_aggregated_resources(UnboundedReceiverStream::new(queue));
        let mut responses = stream.await?.into_inner();
        while let Some(response) = responses.message().await? {
            let mut answer = DiscoveryRequest {
                type_url: response.type_url,
                response_nonce: response.nonce,
                version_info: response.version_info,
                ..request("")
            };
            if answer.type_url.ends_with("Assignment") {
                let endpoints = ClusterLoadAssignment::decode(&response.resources[0].value[..])?;
                if manner == Manner::Refusing && listed.borrow().is_some() {
                    answer.error_detail =
                        Some(Status { message: "no\x1b[2J\nway".into(), ..Status::default() });
                } else {
                    listed.send_replace(Some(endpoints.endpoints.len()));
                }
            }
            requests.send(answer)?;
        }
        Ok(())
    };
    tokio::select! {
        ended = discovery => ended,
        ended = report(channel.clone()), if manner != Manner::Mute => ended,
    }
}

async fn report(channel: Channel) -> Result<(), Failure> {
    let mut client = LoadReportingServiceClient::new(channel);
    loop {
        let (reports, queue) = mpsc::unbounded_channel();
        reports.send(LoadStatsRequest::default())?;
        let stream = client.stream_load_stats(UnboundedReceiverStream::new(queue));
        let mut responses = stream.await?.into_inner();
        responses.message().await?;
        while timeout(Duration::from_secs(1), responses.message()).await.is_err() {
            let _ = reports.send(LoadStatsRequest::default());
        }
        sleep(Duration::from_millis(100)).await;
    }
}
