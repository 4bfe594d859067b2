//! What clients are sent for a service: a listener, a cluster and its endpoints.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use envoy_types::pb::envoy::config::cluster::v3::circuit_breakers::Thresholds;
use envoy_types::pb::envoy::config::cluster::v3::cluster::{
    ClusterDiscoveryType, CommonLbConfig, DiscoveryType, EdsClusterConfig,
};
use envoy_types::pb::envoy::config::cluster::v3::{CircuitBreakers, Cluster};
use envoy_types::pb::envoy::config::core::v3::config_source::ConfigSourceSpecifier;
use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::{
    Address, ApiVersion, ConfigSource, HealthStatus, Locality, RoutingPriority, SocketAddress,
    address,
};
use envoy_types::pb::envoy::config::endpoint::v3::lb_endpoint::HostIdentifier;
use envoy_types::pb::envoy::config::endpoint::v3::{
    ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints,
};
use envoy_types::pb::envoy::config::listener::v3::{ApiListener, Listener};
use envoy_types::pb::envoy::config::route::v3::route::Action;
use envoy_types::pb::envoy::config::route::v3::route_action::{
    ClusterSpecifier, HostRewriteSpecifier,
};
use envoy_types::pb::envoy::config::route::v3::route_match::PathSpecifier;
use envoy_types::pb::envoy::config::route::v3::{
    Route, RouteAction, RouteConfiguration, RouteMatch, VirtualHost,
};
use envoy_types::pb::envoy::extensions::filters::http::router::v3::Router;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpConnectionManager, HttpFilter, http_connection_manager::RouteSpecifier,
    http_filter::ConfigType,
};
use envoy_types::pb::envoy::extensions::upstreams::http::v3::HttpProtocolOptions;
use envoy_types::pb::envoy::extensions::upstreams::http::v3::http_protocol_options::{
    UpstreamProtocolOptions, UseDownstreamHttpConfig,
};
use envoy_types::pb::envoy::r#type::v3::Percent;
use envoy_types::pb::google::protobuf::{self, Any, BoolValue, UInt32Value};
use envoy_types::util::pack_any;
use usher_xds::{CONNECT_TIMEOUT, Listing};

pub(super) const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub(super) const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub(super) const ENDPOINTS: &str =
    "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";

/// For gRPC, which looks its target up as a listener.
pub(super) fn listener(service: &str) -> Any {
    let action = RouteAction {
        cluster_specifier: Some(ClusterSpecifier::Cluster(service.into())),
        // Otherwise `:authority` is `PLAN%2FSERVICE`, which strict servers refuse.
        host_rewrite_specifier: Some(HostRewriteSpecifier::AutoHostRewrite(BoolValue {
            value: true,
        })),
        ..RouteAction::default()
    };
    let everything = Some(PathSpecifier::Prefix(String::new()));
    let route = Route {
        r#match: Some(RouteMatch { path_specifier: everything, ..RouteMatch::default() }),
        action: Some(Action::Route(action)),
        ..Route::default()
    };
    let host = VirtualHost {
        name: service.into(),
        domains: vec!["*".into()],
        routes: vec![route],
        ..VirtualHost::default()
    };
    let routes = RouteConfiguration {
        name: service.into(),
        virtual_hosts: vec![host],
        ..Default::default()
    };
    let manager = HttpConnectionManager {
        route_specifier: Some(RouteSpecifier::RouteConfig(routes)),
        http_filters: vec![HttpFilter {
            name: "router".into(),
            config_type: Some(ConfigType::TypedConfig(pack_any(Router::default()))),
            ..HttpFilter::default()
        }],
        ..HttpConnectionManager::default()
    };
    let api_listener = Some(ApiListener { api_listener: Some(pack_any(manager)) });
    pack_any(Listener { name: service.into(), api_listener, ..Listener::default() })
}

pub(super) fn cluster(service: &str) -> Any {
    let source = |specifier| ConfigSource {
        resource_api_version: ApiVersion::V3.into(),
        config_source_specifier: Some(specifier),
        ..ConfigSource::default()
    };
    // No report shows a request that queues behind a circuit breaker.
    let unlimited = Some(UInt32Value { value: i32::MAX.unsigned_abs() });
    let thresholds = [RoutingPriority::Default, RoutingPriority::High].map(|priority| Thresholds {
        priority: priority.into(),
        max_connections: unlimited,
        max_pending_requests: unlimited,
        max_requests: unlimited,
        ..Thresholds::default()
    });
    let as_downstream = UseDownstreamHttpConfig {
        http_protocol_options: Some(Default::default()),
        http2_protocol_options: Some(Default::default()),
        ..UseDownstreamHttpConfig::default()
    };
    let protocol = HttpProtocolOptions {
        upstream_protocol_options: Some(UpstreamProtocolOptions::UseDownstreamProtocolConfig(
            as_downstream,
        )),
        ..HttpProtocolOptions::default()
    };
    let protocol =
        ("envoy.extensions.upstreams.http.v3.HttpProtocolOptions".into(), pack_any(protocol));
    pack_any(Cluster {
        name: service.into(),
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::Eds.into())),
        eds_cluster_config: Some(EdsClusterConfig {
            eds_config: Some(source(ConfigSourceSpecifier::Ads(Default::default()))),
            service_name: String::new(),
        }),
        lrs_server: Some(source(ConfigSourceSpecifier::Self_(Default::default()))),
        connect_timeout: Some(duration(CONNECT_TIMEOUT)),
        circuit_breakers: Some(CircuitBreakers {
            thresholds: thresholds.into(),
            ..Default::default()
        }),
        common_lb_config: Some(CommonLbConfig {
            // In panic, Envoy would send requests to endpoints that drain.
            healthy_panic_threshold: Some(Percent { value: 0.0 }),
            // It would act on an update up to a second after its ACK.
            update_merge_window: Some(duration(Duration::ZERO)),
            ..CommonLbConfig::default()
        }),
        ignore_health_on_host_removal: true,
        typed_extension_protocol_options: [protocol].into(),
        ..Cluster::default()
    })
}

/// Each endpoint is a locality, because gRPC reports and weighs only those.
///
/// gRPC's C core keeps a locality that it has lost for 15 minutes, and tries its address ever more rarely.
/// An instance that came back to that address would get no calls for up to two minutes. So each address
/// in `gone` is given once more, as a locality that leads to port 0 of loopback, which makes the client let go.
pub(super) fn endpoints(service: &str, listing: &Listing, gone: &[SocketAddr]) -> Any {
    let hostname: Vec<&str> = service.rsplit('/').collect();
    let locality = |name: &SocketAddr, at: &SocketAddr, weight, health: HealthStatus| {
        let socket = SocketAddress {
            address: at.ip().to_string(),
            port_specifier: Some(PortSpecifier::PortValue(at.port().into())),
            ..SocketAddress::default()
        };
        let endpoint = Endpoint {
            address: Some(Address { address: Some(address::Address::SocketAddress(socket)) }),
            hostname: hostname.join("."),
            ..Endpoint::default()
        };
        // gRPC follows the locality's weight, and Envoy the endpoint's.
        let load_balancing_weight = Some(UInt32Value { value: weight });
        LocalityLbEndpoints {
            locality: Some(Locality { sub_zone: name.to_string(), ..Locality::default() }),
            lb_endpoints: vec![LbEndpoint {
                health_status: health.into(),
                load_balancing_weight,
                host_identifier: Some(HostIdentifier::Endpoint(endpoint)),
                ..LbEndpoint::default()
            }],
            load_balancing_weight,
            ..LocalityLbEndpoints::default()
        }
    };
    let serving =
        listing.serving.iter().map(|(at, weight)| locality(at, at, *weight, HealthStatus::Healthy));
    let draining = listing.draining.iter().map(|at| locality(at, at, 1, HealthStatus::Draining));
    // No two endpoints may share an address.
    let nowhere = (Ipv4Addr::LOCALHOST.to_bits()..).map(|ip| (Ipv4Addr::from_bits(ip), 0).into());
    let gone =
        gone.iter().zip(nowhere).map(|(name, at)| locality(name, &at, 1, HealthStatus::Healthy));
    pack_any(ClusterLoadAssignment {
        cluster_name: service.into(),
        endpoints: serving.chain(draining).chain(gone).collect(),
        ..ClusterLoadAssignment::default()
    })
}

pub(super) fn address_of(locality: &Locality) -> Option<SocketAddr> {
    locality.sub_zone.parse().ok()
}

pub(super) fn duration(duration: Duration) -> protobuf::Duration {
    protobuf::Duration {
        seconds: duration.as_secs().cast_signed(),
        nanos: duration.subsec_nanos().cast_signed(),
    }
}
