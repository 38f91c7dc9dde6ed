# Envoy on port 10000, in front of an app on 3000, asking two Weir replicas on 8081 and 8082.
# Change the addresses to yours.
static_resources:
  listeners:
    - name: api
      address:
        socket_address: { address: 127.0.0.1, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # The client's address is the connection's, so a forged X-Forwarded-For gains
                # nothing. Behind a load balancer, also set xff_num_trusted_hops.
                use_remote_address: true
                # The app must see the path that Weir judged.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: app }
                      # No `tenant` is sent, because Weir believes it. Send one only from a
                      # source that the end client cannot set.
                      rate_limits:
                        - actions:
                            - remote_address: {}
                            - request_headers: { header_name: ":method", descriptor_key: method }
                            - request_headers: { header_name: ":path", descriptor_key: path }
                            # A 429 names this ID, and `weir refusals` finds the request by it.
                            - request_headers:
                                header_name: x-request-id
                                descriptor_key: request_id
                                skip_if_absent: true
                            - request_headers:
                                header_name: x-api-key
                                descriptor_key: api_key
                                skip_if_absent: true
                            # Of the two, the key that a tenant has counts. So a user's own token
                            # here does no harm.
                            - request_headers:
                                header_name: authorization
                                descriptor_key: api_key
                                skip_if_absent: true
                            # With these, a browser's preflights are free and its page may read a 429.
                            - request_headers:
                                header_name: origin
                                descriptor_key: cors_origin
                                skip_if_absent: true
                            - request_headers:
                                header_name: access-control-request-method
                                descriptor_key: cors_preflight
                                skip_if_absent: true
                      # Of several X-API-Key headers Weir sees the first, so the app gets only that.
                      request_headers_to_add:
                        - header: { key: x-api-key, value: "%REQ(x-api-key)%" }
                          append_action: OVERWRITE_IF_EXISTS
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.1s
                      # When Weir gives no decision, the request goes through. With true it gets a 500.
                      failure_mode_deny: false
                      # Or a gRPC client gets UNAVAILABLE, and retries at once.
                      rate_limited_as_resource_exhausted: true
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: weir }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: weir
      type: STRICT_DNS
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      # Past Envoy's default of 1,024 calls in flight, requests would go through unasked.
      circuit_breakers:
        thresholds: [{ max_requests: 16384, max_pending_requests: 16384 }]
      health_checks:
        - grpc_health_check: {}
          timeout: 1s
          interval: 1s
          no_traffic_interval: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8081 }
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8082 }

    - name: app
      type: STRICT_DNS
      connect_timeout: 1s
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 3000 }
