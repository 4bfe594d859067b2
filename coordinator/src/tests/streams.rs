//! Watchers, logs and waiters, slow ones included.

use std::time::SystemTime;

use tonic::Code;
use usher_model::agent::{State, Status};
use usher_proto::v1::discovery_service_client::DiscoveryServiceClient;
use usher_proto::v1::lease_service_client::LeaseServiceClient;
use usher_proto::v1::log_control::Action;
use usher_proto::v1::stream_logs_response::Content;
use usher_proto::v1::{
    AcquireRequest, ApplyRequest, CancelRequest, ListLeasesRequest, LogChunk, ReleaseRequest,
    RenewRequest, StreamLogsRequest, WatchEndpointsRequest, WatchRunRequest, log_chunk,
};
use usher_proto::{FromAgent, ToAgent};
use usher_testkit::wait;
use usher_tls::Role;

use super::peers::{Agent, guest, node, ready};
use super::{Lab, YEAR};
use crate::limits;

#[tokio::test]
async fn a_stuck_watcher_is_cut_off_and_another_misses_nothing() {
    let lab = Lab::start().await;
    let service = lab.connect(Role::Service, "shop/web").await;
    let agent = Agent::attach(service, guest("x.exec-00000001", "shop/web")).await.unwrap();
    let viewer = lab.issue(Role::Viewer, "v", SystemTime::now() + YEAR);
    let watch = async |window| {
        let endpoint = lab.endpoint(Some(&viewer)).initial_stream_window_size(window);
        let mut client = DiscoveryServiceClient::new(endpoint.connect().await.unwrap());
        let watch = client.watch_endpoints(WatchEndpointsRequest { service: "shop/web".into() });
        let mut updates = watch.await.unwrap().into_inner();
        updates.message().await.unwrap().expect("a snapshot");
        updates
    };
    let (mut stuck, mut keen) = (watch(4096).await, watch(65_535).await);

    // Large endpoints, so that few fit in the buffers on the way.
    let mut large = ready("shop/web");
    large.ports.extend((1..=64).map(|port| (format!("p{port:062}"), port)));
    let changes = limits::WATCHER_BACKLOG + 150;
    for state in [State::Running, State::Ready].into_iter().cycle().take(changes) {
        agent.report(Status { state, ..large.clone() });
        wait::within("the change arrives", keen.message()).await.unwrap().expect("a delta");
    }

    let mut heard = 0;
    let end = loop {
        match wait::within("it is cut off", stuck.message()).await {
            Ok(update) => heard += usize::from(update.is_some()),
            Err(status) => break status,
        }
    };
    assert_eq!(end.code(), Code::Unavailable);
    assert!(heard < 150, "{heard} changes were kept for it");
}

#[tokio::test]
async fn a_run_is_watched_to_its_end_and_each_message_has_only_what_changed() {
    let lab = Lab::start().await;
    let mut operator = lab.operator().await;
    let yaml = "{name: shop, jobs: {a: {run: x}, b: {run: x, needs: [a]}}}".into();
    operator.apply(ApplyRequest { yaml, ..Default::default() }).await.unwrap();
    let watch = operator.watch_run(WatchRunRequest { plan: "shop".into(), run: 0 }).await;
    let mut updates = watch.unwrap().into_inner();
    let mut last = updates.message().await.unwrap().unwrap().run.unwrap();
    assert_eq!((last.actions.len(), last.actions[0].waits[0].kind.as_str()), (2, "no_node"));

    operator.cancel(CancelRequest { plan: "shop".into() }).await.unwrap();
    let mut sent = last.actions.clone();
    while let Some(update) = wait::within("the run ends", updates.message()).await.unwrap() {
        last = update.run.unwrap();
        assert!(!last.actions.iter().any(|action| sent.contains(action)));
        sent.extend(last.actions.clone());
    }
    assert_eq!(last.state, "cancelled");
}

#[tokio::test]
async fn logs_are_relayed_as_lines_and_the_read_ends_with_its_reader() {
    let lab = Lab::start().await;
    let mut agent = Agent::attach(lab.connect(Role::Agent, "a").await, node("a")).await.unwrap();
    let yaml = "{name: shop, services: {web: {run: x}}}".into();
    lab.operator().await.apply(ApplyRequest { yaml, ..Default::default() }).await.unwrap();
    let request = StreamLogsRequest { step: "shop/web".into(), follow: true, ..Default::default() };
    let mut lines = lab.operator().await.stream_logs(request).await.unwrap().into_inner();
    let control = |message| if let ToAgent::Log(control) = message { Some(control) } else { None };
    let read = agent.find(control).await.unwrap().read;
    for data in ["one\ntw", "o\n"] {
        let content = Some(log_chunk::Content::Data(data.into()));
        agent.send(FromAgent::Log(LogChunk { read, content, stamps: Vec::new() }));
        assert_eq!(agent.find(control).await.unwrap().action, Some(Action::Credit(1)));
    }
    for line in ["one", "two"] {
        assert_eq!(
            lines.message().await.unwrap().unwrap().content,
            Some(Content::Line(line.into()))
        );
    }
    drop(lines);
    assert!(matches!(agent.find(control).await.unwrap().action, Some(Action::Cancel(_))));
}

#[tokio::test]
async fn a_waiter_that_hangs_up_leaves_the_line_for_a_lease() {
    let lab = Lab::start().await;
    let mut leases = LeaseServiceClient::new(lab.connect(Role::Service, "shop/web").await);
    let ttl = usher_proto::field::wire_duration(std::time::Duration::from_secs(600));
    let claim =
        move |claim| AcquireRequest { name: "cron".into(), claim, ttl, ..Default::default() };
    let token = leases.acquire(claim(1)).await.unwrap().into_inner().token;

    let (mut waiter, mut lister) = (leases.clone(), leases.clone());
    let waiting = tokio::spawn(async move { waiter.acquire(claim(2)).await });
    let mut waiters = async || {
        lister.list_leases(ListLeasesRequest {}).await.unwrap().into_inner().leases[0].waiters.len()
    };
    wait::until_async("it is in line", async || waiters().await == 1).await;
    waiting.abort();
    wait::until_async("it has left the line", async || waiters().await == 0).await;

    leases.release(ReleaseRequest { name: "cron".into(), token, claim: 1 }).await.unwrap();
    let late = leases.renew(RenewRequest { name: "cron".into(), token, claim: 1 }).await;
    assert_eq!(late.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn the_token_that_anyone_can_list_neither_releases_nor_renews_a_lease() {
    let lab = Lab::start().await;
    let mut holder = LeaseServiceClient::new(lab.connect(Role::Service, "shop/web").await);
    let mut other = LeaseServiceClient::new(lab.connect(Role::Service, "shop/api").await);
    let ttl = usher_proto::field::wire_duration(std::time::Duration::from_secs(600));
    let name = || "cron".to_owned();
    holder
        .acquire(AcquireRequest { name: name(), claim: 1, ttl, ..Default::default() })
        .await
        .unwrap();
    let token = other.list_leases(ListLeasesRequest {}).await.unwrap().into_inner().leases[0].token;

    for (claim, code) in [(0, Code::InvalidArgument), (2, Code::FailedPrecondition)] {
        let released = other.release(ReleaseRequest { name: name(), token, claim }).await;
        let renewed = other.renew(RenewRequest { name: name(), token, claim }).await;
        assert_eq!([released.unwrap_err().code(), renewed.unwrap_err().code()], [code; 2]);
    }
    holder.renew(RenewRequest { name: name(), token, claim: 1 }).await.unwrap();
}
