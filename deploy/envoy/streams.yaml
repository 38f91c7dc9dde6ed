# Limits that last as long as a response: token budgets, concurrency caps and pacing.
# Envoy on port 10000, an app on 3000, and `weir serve --policy config` on 8081.
# Clients go by their address here. envoy.yaml shows API keys and several replicas.
layered_runtime:
  layers:
    - name: static
      static_layer:
        # Without this, Envoy sends a `generic_key` as it is written, and Weir learns nothing from it.
        envoy.reloadable_features.enable_formatter_for_ratelimit_action_descriptor_value: true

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
                use_remote_address: true
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        # config/llm.yaml. The app says in X-Tokens-Used what a response took. That
                        # replaces an estimate, which a client that hangs up sooner pays.
                        - match: { prefix: /llm }
                          route: { cluster: app, timeout: 600s }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              domain: llm
                              rate_limits:
                                - actions:
                                    - remote_address: {}
                                    - request_headers: { header_name: ":method", descriptor_key: method }
                                    - &id
                                      request_headers: { header_name: x-request-id, descriptor_key: request_id }
                                    # With these, a browser's preflights are free and its page may read a 429.
                                    - &origin
                                      request_headers: { header_name: origin, descriptor_key: cors_origin, skip_if_absent: true }
                                    - &preflight
                                      request_headers:
                                        header_name: access-control-request-method
                                        descriptor_key: cors_preflight
                                        skip_if_absent: true
                                - hits_addend: { number: 100 }
                                  actions:
                                    - request_headers: { header_name: x-request-id, descriptor_key: lease }
                                    - generic_key: { descriptor_key: meter, descriptor_value: tokens }
                                - apply_on_stream_done: true
                                  hits_addend: { format: "%RESP(x-tokens-used)%" }
                                  actions:
                                    - remote_address: {}
                                    - request_headers: { header_name: x-request-id, descriptor_key: lease }
                                    - generic_key: { descriptor_key: spent, descriptor_value: tokens }

                        # config/jobs.yaml. The lease is the stream's own ID, which no client can set.
                        - match: { prefix: /jobs }
                          route: { cluster: app, timeout: 600s }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              domain: jobs
                              rate_limits:
                                - actions:
                                    - remote_address: {}
                                    - request_headers: { header_name: ":method", descriptor_key: method }
                                    - request_headers: { header_name: ":path", descriptor_key: path }
                                    - request_headers: { header_name: x-request-id, descriptor_key: lease }
                                    - *id
                                    - *origin
                                    - *preflight
                                - apply_on_stream_done: true
                                  actions:
                                    - remote_address: {}
                                    - request_headers: { header_name: ":method", descriptor_key: method }
                                    - request_headers: { header_name: ":path", descriptor_key: path }
                                    - request_headers: { header_name: x-request-id, descriptor_key: release }
                                    # A pool with `adapt` learns from the status and the duration.
                                    - generic_key: { descriptor_key: status, descriptor_value: "%RESPONSE_CODE%", default_value: "-" }
                                    # This is the app's time, with no wait for Weir or for a slow upload. Without
                                    # `default_value`, Envoy would not release a request that has no duration.
                                    - generic_key:
                                        descriptor_key: duration_ms
                                        descriptor_value: "%COMMON_DURATION(US_TX_END:DS_TX_END:ms)%"
                                        default_value: "-"

                        # config/imports.yaml
                        - match: { prefix: /imports }
                          route: { cluster: app }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              domain: imports
                              rate_limits:
                                - actions:
                                    - remote_address: {}
                                    - request_headers: { header_name: ":method", descriptor_key: method }
                                    - *id
                                    - *origin
                                    - *preflight
                # Envoy keeps the X-Request-Id of a client that it takes for internal. This makes it
                # always write its own.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{ remove: x-request-id }]
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      # What `weir validate config` asks for, so that a full paced queue fits.
                      timeout: 4.5s
                      failure_mode_deny: false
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
      # Held calls count as in flight, and past this bound requests would go through unasked.
      circuit_breakers:
        thresholds: [{ max_requests: 16384, max_pending_requests: 16384 }]
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8081 }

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
