//! Who may call what, and speak for whom.

use std::time::{Duration, SystemTime};

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use usher_model::agent::{Ending, Exit, State};
use usher_model::route::Update;
use usher_proto::v1::operator_service_client::OperatorServiceClient;
use usher_proto::v1::{
    ApplyRequest, DescribeRequest, GetFleetRequest, GetLeaderRequest, GetStatusRequest,
    ListNodesRequest, ListRoutersRequest, StreamEventsRequest,
};
use usher_testkit::wait;
use usher_tls::{Authority, Identity, Role};

use super::peers::{Agent, guest, node, ready, route};
use super::{Lab, YEAR};

/// Every method that the server offers, as `package.Service/Method`.
fn methods() -> Vec<String> {
    let descriptors = [
        usher_proto::DESCRIPTOR,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut methods = Vec::new();
    for file in descriptors.into_iter().flat_map(|it| FileDescriptorSet::decode(it).unwrap().file) {
        for service in &file.service {
            let prefix = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|it| format!("{prefix}/{}", it.name())));
        }
    }
    methods
}

/// Sends one empty message, and waits for the first answer.
async fn call(channel: Channel, method: &str) -> Result<(), Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let (path, codec) = (format!("/{method}"), tonic_prost::ProstCodec::<(), ()>::default());
    let response = grpc.server_streaming(Request::new(()), path.try_into().unwrap(), codec).await?;
    response.into_inner().message().await.map(drop)
}

/// The manual's table, written apart from the policy.
fn allowed(role: Role, method: &str) -> bool {
    let (service, name) = method.split_once('/').unwrap();
    let reads = ["Get", "List", "Watch", "Describe", "StreamEvents"];
    // A plan holds its `env`.
    let reads = reads.iter().any(|verb| name.starts_with(verb)) && name != "GetPlan";
    let operators = service == "usher.v1.OperatorService";
    if service == "usher.v1.BlobService" {
        return role == Role::Operator || (role == Role::Agent && name == "GetBlob");
    }
    service.starts_with("grpc.")
        || match role {
            Role::Operator => operators || reads,
            Role::Viewer => reads,
            Role::Coordinator => false,
            Role::Agent => matches!(name, "Attach" | "Route" | "WatchRevocations"),
            Role::Router => matches!(name, "Route" | "WatchRevocations"),
            Role::Service => !operators,
        }
}

#[tokio::test]
async fn each_role_may_call_its_own_methods_and_no_others() {
    let (lab, methods) = (Lab::start().await, methods());
    assert!(methods.len() > 30 && methods.iter().any(|it| it.ends_with("/Promote")));
    for name in ["/GetPlan", "/Scale", "/RestartInstance", "/Reload"] {
        assert!(
            methods.iter().any(|it| it.ends_with(name) && !allowed(Role::Viewer, it)),
            "{name}"
        );
    }
    let remote = methods.iter().find(|it| it.ends_with("/RunCommand")).unwrap();
    assert!(Role::ALL.into_iter().all(|role| allowed(role, remote) == (role == Role::Operator)));
    for role in Role::ALL {
        let channel = lab.connect(role, if role == Role::Service { "a/b" } else { "a" }).await;
        for method in &methods {
            let code =
                call(channel.clone(), method).await.map_or_else(|it| it.code(), |()| Code::Ok);
            if allowed(role, method) {
                assert!(
                    matches!(code, Code::Ok | Code::InvalidArgument),
                    "{role} {method} {code:?}"
                );
            } else {
                assert_eq!(code, Code::PermissionDenied, "{role} {method}");
            }
        }
        let unlisted = call(channel, "usher.v1.OperatorService/AddedLater").await;
        assert_eq!(unlisted.unwrap_err().code(), Code::PermissionDenied);
    }
}

#[tokio::test]
async fn no_method_is_reached_with_no_certificate_an_expired_one_or_a_foreign_one() {
    let lab = Lab::start().await;
    let expired = lab.issue(Role::Operator, "old", SystemTime::now() - Duration::from_secs(60));
    let (foreign, later) = (lab.dir.path().join("foreign"), SystemTime::now() + YEAR);
    let other = Authority::init(&lab.dir.path().join("other"), later).unwrap();
    other.issue(&Identity::new(Role::Operator, "olga").unwrap(), &[], later, &foreign).unwrap();

    for holder in [None, Some(&*expired), Some(&*foreign)] {
        let endpoint = lab.endpoint(holder);
        for method in methods() {
            let refusal = call(endpoint.connect_lazy(), &method).await.unwrap_err();
            // A status with a source was made by this side: no handler has answered.
            assert!(std::error::Error::source(&refusal).is_some(), "{method} {refusal:?}");
        }
    }
}

#[test]
fn a_certificate_that_expires_on_an_open_connection_is_refused_at_the_next_call() {
    let identity = Identity::new(Role::Operator, "olga").unwrap();
    let check = |expires| {
        let certificate =
            usher_tls::Certificate { identity: identity.clone(), issued: expires - YEAR, expires };
        let caller = crate::access::Caller::Certified(certificate);
        let gate = crate::access::AccessLayer::new(caller, Default::default());
        gate.admit("/usher.v1.OperatorService/Apply").map(drop).map_err(|status| status.code())
    };
    assert_eq!(check(SystemTime::now() + YEAR), Ok(()));
    assert_eq!(check(SystemTime::now() - YEAR), Err(Code::Unauthenticated));
}

#[tokio::test]
async fn an_agent_speaks_only_for_its_own_node() {
    let lab = Lab::start().await;
    let channel = lab.connect(Role::Agent, "a").await;
    for hello in [node("b"), guest("a", "shop/web")] {
        let refusal = Agent::attach(channel.clone(), hello).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
    }
    let _own = Agent::attach(channel, node("a")).await.unwrap();
    let nodes = lab.operator().await.list_nodes(ListNodesRequest {}).await.unwrap().into_inner();
    assert_eq!(nodes.nodes.iter().map(|node| &node.name).collect::<Vec<_>>(), ["a"]);
}

#[tokio::test]
async fn a_service_registers_only_itself_and_takes_over_no_node() {
    let lab = Lab::start().await;
    let channel = lab.connect(Role::Service, "shop/web").await;
    for hello in [node("a"), guest("a", "shop/web"), guest("x.exec-00000001", "shop/db")] {
        let refusal = Agent::attach(channel.clone(), hello).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
    }
    let odd = "a.exec-0000000a";
    drop(Agent::attach(lab.connect(Role::Agent, odd).await, node(odd)).await.unwrap());
    let refusal = Agent::attach(channel.clone(), guest(odd, "shop/web")).await.unwrap_err();
    assert!(refusal.message().contains("Refused"), "{refusal:?}");

    let mut own = Agent::attach(channel, guest("x.exec-00000001", "shop/web")).await.unwrap();
    own.report(ready("shop/db"));
    assert_eq!(own.find(|_| None::<()>).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn nobody_confirms_for_another_router() {
    let lab = Lab::start().await;
    let router = lab.connect(Role::Router, "lb1").await;
    let agent = lab.connect(Role::Agent, "a").await;
    let service = lab.connect(Role::Service, "shop/api").await;
    for (channel, id, transient) in [
        (&router, "lb2", false),
        (&router, "shop/front@a", false),
        (&agent, "lb1", false),
        (&agent, "shop/front@b", false),
        (&service, "lb1", false),
        (&service, "shop/front@a", true),
    ] {
        let refusal = route(channel.clone(), id, transient).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied, "{id}");
    }
    assert!(matches!(route(router, "lb1", false).await, Ok(Update::Snapshot { .. })));
    assert!(matches!(route(service, "lb1", true).await, Ok(Update::Snapshot { .. })));

    let listed = lab.operator().await.list_routers(ListRoutersRequest {}).await.unwrap();
    let ids: Vec<_> = listed.into_inner().routers.into_iter().map(|router| router.id).collect();
    assert_eq!(ids, ["lb1", "shop/api:lb1"]);
}

#[tokio::test]
async fn a_viewer_sees_who_asked_but_no_env_value_and_no_output() {
    let lab = Lab::start().await;
    let mut operator = lab.operator().await;
    let yaml = "{name: pay, services: {api: {run: ./api, env: {KEY: hunter2}}}}".into();
    operator.apply(ApplyRequest { yaml, ..Default::default() }).await.unwrap();
    let mut hello = guest("x.exec-00000001", "shop/web");
    hello.units[0].state = State::Running;
    hello.units[0].last_exit = Some(Ending { exit: Exit::Code(1), output: "hunter2".into() });
    let _guest = Agent::attach(lab.connect(Role::Service, "shop/web").await, hello).await.unwrap();

    let everything = async |mut client: OperatorServiceClient<Channel>| {
        let mut seen = format!("{:?}", client.get_fleet(GetFleetRequest {}).await.unwrap());
        for plan in ["pay", "shop"] {
            let status = client.get_status(GetStatusRequest { plan: plan.into() }).await;
            let describe = DescribeRequest { plan: plan.into(), ..Default::default() };
            seen += &format!("{status:?} {:?}", client.describe(describe).await);
        }
        let mut events = client.stream_events(StreamEventsRequest::default()).await.unwrap();
        while let Some(event) = events.get_mut().message().await.unwrap() {
            seen += &format!("{event:?}");
        }
        seen
    };
    assert!(everything(operator).await.contains("hunter2"));
    let seen = everything(OperatorServiceClient::new(lab.connect(Role::Viewer, "v").await)).await;
    assert!(seen.contains("actor: \"operator olga\"") && !seen.contains("hunter2"), "{seen}");
}

#[tokio::test]
async fn status_warns_of_certificates_that_expire_soon_until_they_are_renewed() {
    let lab = Lab::start().await;
    let mut operator = lab.operator().await;
    let mut warnings = async || {
        operator.get_fleet(GetFleetRequest {}).await.unwrap().into_inner().warnings.join("\n")
    };
    assert_eq!(warnings().await, "");

    let soon = SystemTime::now() + Duration::from_secs(86_400);
    lab.issue(Role::Coordinator, "c1", soon);
    let viewer = lab.endpoint(Some(&lab.issue(Role::Viewer, "v", soon))).connect().await.unwrap();
    let mut viewer = OperatorServiceClient::new(viewer);
    viewer.get_leader(GetLeaderRequest {}).await.unwrap();
    let both = warnings().await;
    assert!(both.contains("coordinator c1 expires") && both.contains("viewer v expires"), "{both}");

    lab.issue(Role::Coordinator, "c1", SystemTime::now() + YEAR);
    drop(viewer);
    wait::until_async("the warnings end", async || warnings().await.is_empty()).await;
}

#[tokio::test]
async fn an_open_stream_is_ended_once_its_authority_is_no_longer_trusted() {
    let lab = Lab::start().await;
    let mut agent = Agent::attach(lab.connect(Role::Agent, "a").await, node("a")).await.unwrap();
    let (other, own) = (lab.dir.path().join("other"), lab.dir.path().join("coordinator-c1"));
    Authority::init(&other, SystemTime::now() + YEAR).unwrap();
    std::fs::rename(other.join(usher_tls::CA), own.join(usher_tls::CA)).unwrap();
    assert!(agent.find(|_| None::<()>).await.is_err());
}
