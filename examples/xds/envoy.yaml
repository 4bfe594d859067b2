# Envoy 1.37 or later, in front of the service hello/greeter:  envoy -c envoy.yaml
node: {id: edge, cluster: edge}

dynamic_resources:
  ads_config: &usher
    api_type: GRPC
    grpc_services: [{envoy_grpc: {cluster_name: usher}}]
    set_node_on_first_message_only: true
  cds_config: {ads: {}}

# Without load reports, every drain is `assumed`.
cluster_manager:
  load_stats_config: *usher

static_resources:
  clusters:
    - name: usher
      load_assignment:
        cluster_name: usher
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7490}}}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                route_config:
                  # The cluster comes from usher, after Envoy has read this file.
                  validate_clusters: false
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      # Envoy's default would end a stream after 15 s.
                      routes: [{match: {prefix: /}, route: {cluster: hello/greeter, timeout: 0s}}]
                http_filters:
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
