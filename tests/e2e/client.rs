//! The Rust client: its watch, its `Discover` and its balanced channel.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use futures_util::{Stream, TryStreamExt};
use tokio::runtime::Runtime;
use tonic::body::Body;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::balance::p2c::Balance;
use tower::discover::Change;
use tower::load::Constant;
use tower::{BoxError, Service, ServiceExt};
use usher_client::{Address, Balanced, Client, Config, Endpoints, Error};
use usher_testkit::{Load, Signal, pids, wait};

use crate::harness::{Fleet, Instance, Output, shop};
use crate::routing::{installed, instances, on_record, wait_until_held};

/// What a generated client can run on.
pub trait Channel:
    Service<
        http::Request<Body>,
        Response = http::Response<Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
}

impl Channel for Balanced {}
impl Channel for tonic::transport::Channel {}

/// Calls the example server with this query, and returns who answered.
pub async fn call(channel: impl Channel, query: &str) -> Result<String, Status> {
    let mut request = Request::new(HealthCheckRequest::default());
    request.metadata_mut().insert("x-query", query.parse().unwrap());
    let answer = wait::within("the call ends", HealthClient::new(channel).check(request)).await?;
    Ok(answer.metadata().get("x-answered-by").unwrap().to_str().unwrap().to_owned())
}

/// Steady gRPC calls that are never retried.
pub fn load(runtime: &Runtime, channel: impl Channel) -> Load {
    Load::of(|| {
        let (runtime, channel) = (runtime.handle().clone(), channel.clone());
        move || runtime.block_on(call(channel.clone(), "ms=30")).map_err(|why| why.to_string())
    })
}

fn web(fleet: &Fleet) -> Endpoints {
    let coordinators = Address::list(&fleet.addresses()[0].to_string()).unwrap();
    let client = Client::new(Config { coordinators, tls_dir: None, insecure: true }).unwrap();
    client.endpoints("shop/web".parse().unwrap())
}

/// A channel to `shop/web`, which lives as long as the runtime.
pub fn channel(fleet: &Fleet) -> (Runtime, Balanced) {
    let runtime = Runtime::new().unwrap();
    let channel = runtime.block_on(wait::within("the channel opens", web(fleet).channel()));
    (runtime, channel.unwrap())
}

fn next<T>(runtime: &Runtime, stream: &mut (impl Stream<Item = Result<T, Error>> + Unpin)) -> T {
    runtime.block_on(wait::within("the stream has news", stream.try_next())).unwrap().unwrap()
}

#[test]
fn restarts_lose_no_call_through_the_channel_and_a_plain_kill_does() {
    let fleet = installed(&shop(2));
    let (runtime, channel) = channel(&fleet);
    let load = load(&runtime, channel.clone());
    let slow = runtime.spawn(call(channel.clone(), "hold=slow"));
    let holder = fleet.holder("slow");
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &holder);
    fleet.release("slow");
    runtime.block_on(slow).unwrap().unwrap();
    assert!(restart.wait().success());
    fleet.ok(&["restart", "shop/web"]);
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 4]);

    let doomed = runtime.spawn(call(channel, "hold=doomed"));
    pids::signal(fleet.holder("doomed").pid, Signal::TERM);
    assert!(runtime.block_on(doomed).unwrap().is_err());
}

#[test]
fn a_stream_holds_its_instance_until_it_is_read_to_its_end_even_once_the_channel_is_dropped() {
    let fleet = installed(&shop(1));
    let (runtime, channel) = channel(&fleet);
    let instance = &instances(&fleet)[0];
    let watch =
        async move { HealthClient::new(channel).watch(HealthCheckRequest::default()).await };
    let mut stream = runtime.block_on(watch).unwrap().into_inner();
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, instance);
    runtime.block_on(wait::within("the stream ends", async {
        while stream.message().await.unwrap().is_some() {}
    }));
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
    wait::equal("the channel is off the record", [], || on_record(&fleet));
}

#[test]
fn a_call_to_a_service_with_no_instance_is_unavailable() {
    let fleet = Fleet::start();
    let (runtime, channel) = channel(&fleet);
    let status = runtime.block_on(call(channel, "")).unwrap_err();
    assert!(
        status.code() == Code::Unavailable && status.message().contains("shop/web"),
        "{status}"
    );
}

#[test]
fn a_client_that_dies_drops_off_the_record_when_its_lease_expires() {
    let fleet = Fleet::builder().node_ttl("3s").start();
    drop(channel(&fleet).0);
    wait::equal("the channel is off the record", [], || on_record(&fleet));
    fleet.ok(&["events"]).expect_text("expired");
}

#[test]
fn a_client_that_dies_makes_a_drain_assumed_though_its_lease_outlasts_the_deadline() {
    let fleet = installed(&shop(1).replace("deadline: 2m", "deadline: 5s"));
    drop(channel(&fleet).0);
    assert_eq!(on_record(&fleet).len(), 1);
    fleet.ok(&["restart", "shop/web"]);
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
}

#[test]
fn a_watch_follows_a_service_across_an_outage_and_holds_no_stop_back() {
    let (fleet, runtime) = (Fleet::start(), Runtime::new().unwrap());
    let mut watch = web(&fleet).watch();
    let mut wait_for = |wanted: Vec<SocketAddr>| {
        let wanted = BTreeSet::from_iter(wanted.into_iter().map(Some));
        while wanted != next(&runtime, &mut watch).iter().map(|one| one.socket("")).collect() {}
    };
    wait_for(Vec::new());
    fleet.agent("a");
    fleet.apply(&shop(2));
    wait_for(fleet.endpoints("shop/web"));

    fleet.coordinator(0).kill();
    fleet.start_coordinator(0);
    fleet.leader();
    fleet.ok(&["restart", "shop/web"]);
    wait_for(fleet.endpoints("shop/web"));
    assert_eq!(on_record(&fleet), []);
}

#[test]
fn discover_adds_before_it_removes_and_feeds_towers_balancer() {
    let (fleet, runtime) = (installed(&shop(1)), Runtime::new().unwrap());
    let mut changes = web(&fleet).discover(|_| ());
    let old = fleet.endpoints("shop/web")[0];
    assert!(matches!(next(&runtime, &mut changes), Change::Insert(at, ()) if at == old));
    fleet.ok(&["restart", "shop/web"]);
    let new = fleet.endpoints("shop/web")[0];
    assert!(matches!(next(&runtime, &mut changes), Change::Insert(at, ()) if at == new));
    assert!(matches!(next(&runtime, &mut changes), Change::Remove(at) if at == old));

    let echo = |at| tower::service_fn(move |()| async move { Ok::<_, BoxError>(at) });
    let balance = Balance::new(Constant::new(web(&fleet).discover(echo), 0));
    assert_eq!(runtime.block_on(wait::within("it picks", balance.oneshot(()))).unwrap(), new);
}

#[test]
fn the_example_calls_each_instance_and_leaves_nothing_on_record() {
    let fleet = installed(&shop(2));
    let example = Path::new(env!("CARGO_BIN_EXE_usher")).with_file_name("examples").join("client");
    assert!(example.exists(), "the example is not built: run `cargo build --example client`");
    let output = Output::of(fleet.program(example).arg("shop/web")).expect_code(0);
    let mut answered: Vec<_> = output.stdout.lines().map(Instance::parse).collect();
    answered.sort_by_key(|instance| instance.address);
    assert_eq!((answered, on_record(&fleet)), (instances(&fleet), Vec::new()));
}
