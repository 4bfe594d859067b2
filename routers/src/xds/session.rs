//! Translates between one client's xDS messages and the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::config::core::v3::node::UserAgentVersionType;
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use envoy_types::pb::envoy::service::load_stats::v3::{LoadStatsRequest, LoadStatsResponse};
use envoy_types::pb::google::protobuf::Any;
use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::TrySendError;
use usher_model::text::{head, printable};
use usher_model::time::Time;
use usher_xds::{
    Answer, ClientId, Departure, Heard, INTERVAL, Listing, Load, Order, Profile, Report,
    ServiceIndex, StreamId,
};

use super::hub::Hub;
use super::listener::complain;
use super::resources::{self, CLUSTER, ENDPOINTS, LISTENER};

/// Envoy cannot be told to stop reporting, only to do so rarely.
const RARELY: Duration = Duration::from_secs(24 * 3600);

/// Earlier ones may leave a request in progress out of their reports.
const FIRST_SOUND_ENVOY: (u32, u32) = (1, 37);

pub(super) enum Inbound {
    Discovery(Box<DiscoveryRequest>),
    Load(Box<LoadStatsRequest>),
    End,
}

pub(super) enum Outlet {
    Discovery(Sender<Box<DiscoveryResponse>>),
    Load(Sender<Box<LoadStatsResponse>>),
}

struct Stream {
    outlet: Outlet,
    /// Its first request for endpoints, or for reporting, has come.
    has_begun: bool,
    /// The stream that the client had endpoints from before this one.
    earlier: Option<StreamId>,
    listeners: Fixed,
    clusters: Fixed,
    /// The last listing of each service that it was sent, if it clings to addresses.
    offered: BTreeMap<ServiceIndex, Arc<Listing>>,
}

/// A subscription to resources that never change.
#[derive(Default)]
struct Fixed {
    /// A hash of the names that were last asked for.
    names: Option<u64>,
    /// It has named some, after which no names mean none and not all.
    has_named: bool,
    responses: u64,
}

pub(super) struct Session {
    hub: Arc<Hub>,
    id: ClientId,
    from: SocketAddr,
    profile: Profile,
    streams: BTreeMap<StreamId, Stream>,
    /// It keeps trying an address that it has lost, unless it is made to let go.
    clings: bool,
    is_clogged: bool,
    /// How it has ended, as far as is known.
    departure: Departure,
}

impl Session {
    pub fn new(hub: Arc<Hub>, from: SocketAddr) -> Self {
        Self {
            hub,
            id: ClientId(fastrand::u64(..)),
            from,
            profile: Profile { name: format!("at {from}"), ..Profile::default() },
            streams: BTreeMap::new(),
            clings: false,
            is_clogged: false,
            departure: Departure::Lost,
        }
    }

    pub fn open(&mut self, outlet: Outlet) -> StreamId {
        let id = StreamId(fastrand::u64(1..));
        let (listeners, clusters, offered) = Default::default();
        self.streams.insert(
            id,
            Stream { outlet, has_begun: false, earlier: None, listeners, clusters, offered },
        );
        id
    }

    pub fn has(&self, stream: StreamId) -> bool {
        self.streams.contains_key(&stream)
    }

    pub fn is_clogged(&self) -> bool {
        self.is_clogged
    }

    pub fn end(mut self, departure: Departure) {
        self.departure = departure;
    }

    pub fn hear(&mut self, stream: StreamId, inbound: Inbound) {
        match inbound {
            Inbound::Discovery(request) => {
                request.node.iter().for_each(|node| self.meet(node));
                match request.type_url.as_str() {
                    ENDPOINTS => self.on_endpoints(stream, &request),
                    LISTENER | CLUSTER => self.on_fixed(stream, &request),
                    _ => {}
                }
            }
            Inbound::Load(request) => self.on_load(stream, &request),
            Inbound::End => {
                self.streams.remove(&stream);
                self.tell(Heard::Ended(stream));
            }
        }
    }

    /// Sends what is due. Returns when to do so again.
    pub fn step(&mut self) -> Option<Time> {
        let (orders, wake_at) = self.hub.with(|audience, now| audience.step(now, self.id));
        for order in orders {
            match order {
                Order::Offer { stream, nonce, listings } => {
                    let encode = |(index, listing)| self.encode(stream, index, listing);
                    let resources = listings.into_iter().map(encode).collect();
                    self.respond(stream, ENDPOINTS, nonce, resources);
                }
                Order::Ask(stream) => self.ask(stream, INTERVAL),
                Order::Hush(stream) => self.ask(stream, RARELY),
                Order::Close(stream) => drop(self.streams.remove(&stream)),
            }
        }
        wake_at
    }

    fn encode(&mut self, id: StreamId, index: ServiceIndex, listing: Arc<Listing>) -> Any {
        let stream = self.streams.get_mut(&id).filter(|_| self.clings);
        let last = stream.and_then(|it| it.offered.insert(index, Arc::clone(&listing)));
        let gone = last.iter().flat_map(|last| last.addresses()).filter(|at| !listing.has(at));
        let gone = gone.copied().collect();
        self.hub.encode(index, listing, gone)
    }

    fn tell(&self, heard: Heard) {
        self.hub.with(|audience, now| audience.hear(now, self.id, heard));
        self.hub.stir();
    }

    fn meet(&mut self, node: &Node) {
        let (id, agent) = (one_line(&node.id, 64), one_line(&node.user_agent_name, 32));
        self.profile.name = format!("{id} ({agent}) at {}", self.from);
        self.clings = node.user_agent_name.starts_with("gRPC C-core");
        self.profile.is_envoy = node.user_agent_name == "envoy";
        if let Some(UserAgentVersionType::UserAgentBuildVersion(build)) =
            &node.user_agent_version_type
            && let Some(version) = &build.version
            && self.profile.is_envoy
            && (version.major_number, version.minor_number) < FIRST_SOUND_ENVOY
        {
            self.profile.flaw =
                Some("is an Envoy before 1.37, whose reports may leave requests out");
        }
    }

    fn on_endpoints(&mut self, id: StreamId, request: &DiscoveryRequest) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let is_first = !std::mem::replace(&mut stream.has_begun, true);
        if is_first {
            stream.earlier = stream_of(&request.version_info);
        }
        let earlier = stream.earlier;
        if is_first {
            if self.profile.is_envoy && stream.clusters.responses == 0 {
                self.profile.flaw =
                    Some("has a cluster of its own, which may hide requests from usher");
            }
            self.tell(Heard::Profile(self.profile.clone()));
        }
        if let Ok(nonce) = request.response_nonce.parse() {
            let answer = match &request.error_detail {
                Some(error) => Answer::Refused(one_line(&error.message, 160)),
                None if request.version_info == version(id, nonce) => Answer::Accepted,
                None => Answer::Refused("it keeps an older version".into()),
            };
            self.tell(Heard::Answer { stream: id, nonce, answer });
        }
        let services =
            request.resource_names.iter().filter_map(|it| self.hub.index_of(it)).collect();
        self.tell(Heard::Wants { stream: id, services, earlier });
    }

    fn on_fixed(&mut self, id: StreamId, request: &DiscoveryRequest) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let is_cluster = request.type_url == CLUSTER;
        let fixed = if is_cluster { &mut stream.clusters } else { &mut stream.listeners };
        let names: BTreeSet<&str> = request.resource_names.iter().map(String::as_str).collect();
        let mut hasher = DefaultHasher::new();
        names.hash(&mut hasher);
        let is_new = fixed.names.replace(hasher.finish()) != fixed.names;
        fixed.has_named |= !names.is_empty();
        fixed.responses += u64::from(is_new);
        // The listeners are gRPC's, and Envoy would refuse them.
        let (wants_all, nonce) =
            (is_cluster && (!fixed.has_named || names.contains("*")), fixed.responses);

        let name = &self.profile.name;
        if let Some(error) = &request.error_detail {
            complain(&format!(
                "client {name} has refused a resource: {}",
                one_line(&error.message, 500)
            ));
        }
        if is_new {
            if let Some(unknown) =
                names.iter().find(|it| **it != "*" && self.hub.index_of(it).is_none())
            {
                let unknown = one_line(unknown, 200);
                complain(&format!(
                    "client {name} asks for {unknown}, which this router's `service` lacks"
                ));
            }
            let wanted =
                self.hub.services.iter().filter(|it| wants_all || names.contains(it.as_str()));
            let build = if is_cluster { resources::cluster } else { resources::listener };
            self.respond(id, &request.type_url, nonce, wanted.map(|it| build(it)).collect());
        } else if is_cluster && self.profile.is_envoy {
            self.tell(Heard::Repeat(id));
        }
    }

    fn on_load(&mut self, id: StreamId, request: &LoadStatsRequest) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if !std::mem::replace(&mut stream.has_begun, true) {
            return self.tell(Heard::Reporter(id));
        }
        let mut report = Report::new();
        for cluster in &request.cluster_stats {
            let Some(index) = self.hub.index_of(&cluster.cluster_name) else { continue };
            let loads = report.entry(index).or_default();
            for stats in &cluster.upstream_locality_stats {
                let Some(address) = stats.locality.as_ref().and_then(resources::address_of) else {
                    continue;
                };
                let Load { issued, succeeded, failed, in_progress } =
                    loads.entry(address).or_default();
                *issued = issued.saturating_add(stats.total_issued_requests);
                *succeeded = succeeded.saturating_add(stats.total_successful_requests);
                *failed = failed.saturating_add(stats.total_error_requests);
                *in_progress = in_progress.saturating_add(stats.total_requests_in_progress);
            }
        }
        self.tell(Heard::Report(id, report));
    }

    fn respond(&mut self, id: StreamId, kind: &str, nonce: u64, resources: Vec<Any>) {
        let Some(Stream { outlet: Outlet::Discovery(outlet), .. }) = self.streams.get(&id) else {
            return;
        };
        let response = DiscoveryResponse {
            version_info: version(id, nonce),
            resources,
            type_url: kind.to_owned(),
            nonce: nonce.to_string(),
            ..DiscoveryResponse::default()
        };
        self.is_clogged |= matches!(outlet.try_send(response.into()), Err(TrySendError::Full(_)));
    }

    fn ask(&mut self, id: StreamId, interval: Duration) {
        let Some(Stream { outlet: Outlet::Load(outlet), .. }) = self.streams.get(&id) else {
            return;
        };
        let response = LoadStatsResponse {
            clusters: self.hub.services.clone(),
            load_reporting_interval: Some(resources::duration(interval)),
            ..LoadStatsResponse::default()
        };
        self.is_clogged |= matches!(outlet.try_send(response.into()), Err(TrySendError::Full(_)));
    }
}

/// A session that is dropped without a word, as by a panic, has lost its client.
impl Drop for Session {
    fn drop(&mut self) {
        self.hub.with(|audience, now| audience.disconnect(now, self.id, self.departure));
        self.hub.stir();
    }
}

/// A client repeats its last version on its next stream, and so says which one it had.
fn version(stream: StreamId, nonce: u64) -> String {
    format!("{}.{nonce}", stream.0)
}

fn stream_of(version: &str) -> Option<StreamId> {
    let stream = version.split_once('.').and_then(|(stream, _)| stream.parse().ok());
    (!version.is_empty()).then(|| stream.map_or(StreamId::OTHERS, StreamId))
}

fn one_line(text: &str, bytes: usize) -> String {
    head(&printable(head(text, bytes)), bytes).replace(['\n', '\t'], " ")
}
