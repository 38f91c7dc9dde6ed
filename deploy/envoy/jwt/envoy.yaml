# Limits by the tenant, tier and user in a verified JWT; see docs/guides/jwt.md.
# Envoy on port 10000, an app on 3000, and Weir on 8081. Change the addresses to yours.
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
                # Behind a load balancer, also set xff_num_trusted_hops.
                use_remote_address: true
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      # The app gets the claims that Weir counted, and never a client's own copy.
                      request_headers_to_remove: [authorization, x-tenant, x-tier, x-user]
                      request_headers_to_add:
                        - header: { key: x-tenant, value: "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:claims:tenant)%" }
                        - header: { key: x-tier, value: "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:claims:tier)%" }
                        - header: { key: x-user, value: "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:claims:sub)%" }
                      routes:
                        - match: { path: /healthz }
                          route: { cluster: app }
                        - match: { prefix: / }
                          route:
                            cluster: app
                            rate_limits:
                              - actions:
                                  # Only the JWT filter writes this metadata, and only for a valid token.
                                  - metadata:
                                      descriptor_key: tenant
                                      metadata_key: { key: envoy.filters.http.jwt_authn, path: [{ key: claims }, { key: tenant }] }
                                      skip_if_absent: true
                                  - metadata:
                                      descriptor_key: tier
                                      metadata_key: { key: envoy.filters.http.jwt_authn, path: [{ key: claims }, { key: tier }] }
                                      skip_if_absent: true
                                  - metadata:
                                      descriptor_key: user
                                      metadata_key: { key: envoy.filters.http.jwt_authn, path: [{ key: claims }, { key: sub }] }
                                      skip_if_absent: true
                                  - remote_address: {}
                                  - request_headers: { header_name: ":method", descriptor_key: method }
                                  - request_headers: { header_name: ":path", descriptor_key: path }
                                  - request_headers: { header_name: x-request-id, descriptor_key: request_id, skip_if_absent: true }
                                  - request_headers: { header_name: origin, descriptor_key: cors_origin, skip_if_absent: true }
                                  - request_headers:
                                      header_name: access-control-request-method
                                      descriptor_key: cors_preflight
                                      skip_if_absent: true
                http_filters:
                  # This verifies the token but refuses nothing, so that Weir counts failures too.
                  - name: verify_token
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers: &providers
                        login:
                          issuer: https://login.example.com
                          audiences: [api]
                          local_jwks: { filename: jwks.json }
                          require_expiration: true
                          from_headers: [{ name: Authorization, value_prefix: "Bearer " }]
                          payload_in_metadata: claims
                          # The token must stay in the request for require_token.
                          forward: true
                          jwt_cache_config: { jwt_cache_size: 10000 }
                      rules:
                        - match: { prefix: / }
                          requires: { allow_missing_or_failed: {} }
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.1s
                      # When Weir gives no decision, the request goes on, and still needs its token.
                      failure_mode_deny: false
                      rate_limited_as_resource_exhausted: true
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: weir }
                  # This refuses a request without a valid token.
                  - name: require_token
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers: *providers
                      bypass_cors_preflight: true
                      rules:
                        - match: { path: /healthz }
                        - match: { prefix: / }
                          requires: { provider_name: login }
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
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }

    - name: app
      type: STRICT_DNS
      connect_timeout: 1s
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
