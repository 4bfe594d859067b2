//! What a caller that asks too much gets, and that others do not notice.

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tonic::Code;
use usher_proto::v1::discovery_service_client::DiscoveryServiceClient;
use usher_proto::v1::{ApplyRequest, GetLeaderRequest, WatchEndpointsRequest};
use usher_testkit::wait;
use usher_tls::Role;

use super::Lab;
use crate::access::{AccessLayer, Caller};
use crate::limits;

#[tokio::test]
async fn a_message_over_the_limit_is_refused_and_the_connection_goes_on() {
    let lab = Lab::start().await;
    let mut discovery = DiscoveryServiceClient::new(lab.connect(Role::Viewer, "v").await);
    let watch = |service| WatchEndpointsRequest { service };
    let refusal = discovery.watch_endpoints(watch("x".repeat(limits::ROUTER_MESSAGE))).await;
    assert_eq!(refusal.unwrap_err().code(), Code::OutOfRange);
    discovery.watch_endpoints(watch("shop/web".into())).await.unwrap();
}

#[tokio::test]
async fn a_bad_plan_is_refused_with_its_place() {
    let lab = Lab::start().await;
    let yaml = "name: shop\nservices:\n  web: {run: x, needs: [nothing]}\n".into();
    let refusal = lab.operator().await.apply(ApplyRequest { yaml, ..Default::default() }).await;
    let refusal = refusal.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert!(refusal.message().contains("plan.yaml:3"), "{}", refusal.message());
}

#[tokio::test]
async fn streams_over_the_limit_are_refused_on_any_connection_until_one_ends() {
    let lab = Lab::start().await;
    let watch = || WatchEndpointsRequest { service: "shop/web".into() };
    let mut first = DiscoveryServiceClient::new(lab.connect(Role::Viewer, "v").await);
    let mut open = Vec::new();
    for _ in 0..limits::OPEN_CALLS {
        open.push(first.watch_endpoints(watch()).await.unwrap());
    }
    let mut second = DiscoveryServiceClient::new(lab.connect(Role::Viewer, "v").await);
    for client in [&mut first, &mut second] {
        let refusal = client.watch_endpoints(watch()).await.unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
    }
    lab.operator().await.get_leader(GetLeaderRequest {}).await.unwrap();

    open.pop();
    wait::ok_async("there is room again", async || second.watch_endpoints(watch()).await).await;
}

#[test]
fn the_access_layer_refuses_a_flood_of_calls() {
    let gate = AccessLayer::new(Caller::Owner { uid: 0 }, Default::default());
    let flood = 0..100 * limits::CALL_RATE.burst;
    let refusal = flood.into_iter().find_map(|_| gate.admit("/any").err()).unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_handshake_that_stalls_holds_up_nobody_and_is_ended() {
    let lab = Lab::start().await;
    let mut silent = TcpStream::connect(lab.address).await.unwrap();
    lab.operator().await.get_leader(GetLeaderRequest {}).await.unwrap();
    let mut said = Vec::new();
    wait::within("it is hung up on", silent.read_to_end(&mut said).map(drop)).await;
    assert!(said.is_empty());
}
