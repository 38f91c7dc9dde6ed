# A streaming LLM gateway on port 10000; see docs/guides/llm-gateway.md. It asks Weir replicas on
# 8081 and 8082, and has both of its providers on 3000. Change the addresses to yours.
# Start Envoy in the repository's root, or change the two paths of the Lua filter.
layered_runtime:
  layers:
    - name: static
      static_layer:
        # Without this, Envoy sends a `generic_key` as it is written, and Weir learns nothing from it.
        envoy.reloadable_features.enable_formatter_for_ratelimit_action_descriptor_value: true

static_resources:
  listeners:
    - name: llm
      address:
        socket_address: { address: 127.0.0.1, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                use_remote_address: true
                # This is the time that a client has to send its request.
                request_timeout: 120s
                # A model may think for minutes before its first byte.
                stream_idle_timeout: 600s
                # The lease is the X-Request-Id, so Envoy must always write its own.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{ remove: x-request-id }]
                route_config:
                  # With this, a route adds the provider's key after the client's has been removed.
                  most_specific_header_mutations_wins: true
                  virtual_hosts:
                    - name: llm
                      domains: ["*"]
                      request_headers_to_remove:
                        - authorization
                        - x-api-key
                        - content-encoding
                        # These choose which of your accounts pays.
                        - openai-organization
                        - openai-project
                        # Some betas use other models, or count tokens outside the usual totals.
                        - anthropic-beta
                      # These would tell your clients which of the provider's accounts you use.
                      response_headers_to_remove: [openai-organization, openai-project, anthropic-organization-id]
                      request_headers_to_add:
                        - header: { key: content-type, value: application/json }
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                        # The filter cannot read a compressed response.
                        - header: { key: accept-encoding, value: identity }
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD

                      # Any other request gets a 404, since its tokens would not be counted.
                      routes:
                        - match:
                            path: /v1/chat/completions
                            headers: &post [{ name: ":method", string_match: { exact: POST } }]
                          metadata:
                            filter_metadata:
                              envoy.filters.http.lua: { api: chat, default_max_tokens: 4096 }
                          route: &openai { cluster: openai, timeout: 1800s, auto_host_rewrite: true }
                          request_headers_to_add: &openai_key
                            - header: { key: authorization, value: "Bearer %ENVIRONMENT(OPENAI_API_KEY)%" }
                        - match: { path: /v1/responses, headers: *post }
                          metadata:
                            filter_metadata:
                              envoy.filters.http.lua: { api: responses, default_max_tokens: 4096 }
                          route: *openai
                          request_headers_to_add: *openai_key
                        - match: { path: /v1/messages, headers: *post }
                          metadata:
                            filter_metadata:
                              envoy.filters.http.lua: { api: messages, default_max_tokens: 4096 }
                          route: { cluster: anthropic, timeout: 1800s, auto_host_rewrite: true }
                          request_headers_to_add:
                            - header: { key: x-api-key, value: "%ENVIRONMENT(ANTHROPIC_API_KEY)%" }

                      typed_per_filter_config:
                        envoy.filters.http.ratelimit:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                          rate_limits:
                            # Before the request goes on, these reserve its estimate.
                            - actions: &call
                                - remote_address: {}
                                - request_headers: { header_name: x-request-id, descriptor_key: lease }
                                - request_headers: { header_name: x-request-id, descriptor_key: request_id }
                                - metadata:
                                    descriptor_key: api_key
                                    metadata_key: { key: llm, path: [{ key: authorization }] }
                                    skip_if_absent: true
                                - metadata:
                                    descriptor_key: api_key
                                    metadata_key: { key: llm, path: [{ key: x-api-key }] }
                                    skip_if_absent: true
                                - metadata:
                                    descriptor_key: model
                                    metadata_key: { key: llm, path: [{ key: model }] }
                                    skip_if_absent: true
                            - actions: [{ generic_key: { descriptor_key: meter, descriptor_value: input } }]
                              hits_addend: { format: "%DYNAMIC_METADATA(llm:due:input)%" }
                            - actions: [{ generic_key: { descriptor_key: meter, descriptor_value: output } }]
                              hits_addend: { format: "%DYNAMIC_METADATA(llm:due:output)%" }

                            # However the request ends, these settle it. If the provider broke the
                            # connection, the client pays only for what was measured.
                            - apply_on_stream_done: true
                              actions: *call
                            - apply_on_stream_done: true
                              actions:
                                - request_headers: { header_name: x-request-id, descriptor_key: release }
                                # A pool with `adapt` learns from the status and the duration.
                                - generic_key: { descriptor_key: status, descriptor_value: "%RESPONSE_CODE%", default_value: "-" }
                                # This is the provider's time, with no wait for Weir or for a slow upload. Without
                                # `default_value`, Envoy would not release a request that has no duration.
                                - generic_key:
                                    descriptor_key: duration_ms
                                    descriptor_value: "%COMMON_DURATION(US_TX_END:DS_TX_END:ms)%"
                                    default_value: "-"
                            - apply_on_stream_done: true
                              actions: [{ generic_key: { descriptor_key: spent, descriptor_value: input } }]
                              hits_addend:
                                format: "%CEL(metadata.filter_metadata.llm[response.code_details.startsWith('upstream_reset') ? 'measured' : 'due'].input)%"
                            - apply_on_stream_done: true
                              actions: [{ generic_key: { descriptor_key: spent, descriptor_value: cached } }]
                              hits_addend:
                                format: "%CEL(metadata.filter_metadata.llm[response.code_details.startsWith('upstream_reset') ? 'measured' : 'due'].cached)%"
                            - apply_on_stream_done: true
                              actions: [{ generic_key: { descriptor_key: spent, descriptor_value: output } }]
                              hits_addend:
                                format: "%CEL(metadata.filter_metadata.llm[response.code_details.startsWith('upstream_reset') ? 'measured' : 'due'].output)%"
                            - apply_on_stream_done: true
                              actions: [{ generic_key: { descriptor_key: spent, descriptor_value: unmeasured } }]
                              hits_addend: { format: "%DYNAMIC_METADATA(llm:due:unmeasured)%" }

                http_filters:
                  # A request of over 32 MiB gets a 413. Responses are not buffered.
                  - name: envoy.filters.http.buffer
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
                      max_request_bytes: 33554432
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code: { filename: deploy/envoy/llm/filter.lua }
                      package_paths: ["deploy/envoy/llm/?.lua"]
                      clear_route_cache: false
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: llm
                      timeout: 2s
                      # Without a decision from Weir, the key is unchecked and the tokens uncounted.
                      failure_mode_deny: true
                      status_on_error: { code: ServiceUnavailable }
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
      # Past Envoy's default of 1,024 calls in flight, settlements would be lost.
      circuit_breakers: &many_calls
        thresholds: [{ max_connections: 16384, max_requests: 16384, max_pending_requests: 16384 }]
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
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8082 } } }

    - name: openai
      type: LOGICAL_DNS
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: openai
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }

    - name: anthropic
      type: LOGICAL_DNS
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: anthropic
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
