# Has Envoy Gateway ask Weir about each request to the listener `http` of the Gateway `eg`.
# It needs `extensionApis.enableEnvoyPatchPolicy: true` in Envoy Gateway's config.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: weir
  namespace: default
spec:
  targetRef: { group: gateway.networking.k8s.io, kind: Gateway, name: eg }
  type: JSONPatch
  # Up to Envoy Gateway 1.9, the Listener and the RouteConfiguration are both named
  # NAMESPACE/GATEWAY/LISTENER. From 1.10, or under the flag XDSNameSchemeV2, those of port 80
  # are tcp-80 and http-80.
  jsonPatches:
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        # Just before the router, and so after CORS and authentication.
        jsonPath: $..http_filters[?(@.name=='envoy.filters.http.router')]
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: api
            timeout: 0.1s
            failure_mode_deny: false
            rate_limited_as_resource_exhausted: true
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc: { cluster_name: weir }

    - type: type.googleapis.com/envoy.config.route.v3.RouteConfiguration
      name: &routes default/eg/http
      operation:
        op: add
        jsonPath: $.virtual_hosts[*]
        path: rate_limits
        value:
          - actions:
              - remote_address: {}
              - request_headers: { header_name: ":method", descriptor_key: method }
              - request_headers: { header_name: ":path", descriptor_key: path }
              - request_headers: { header_name: x-request-id, descriptor_key: request_id, skip_if_absent: true }
              - request_headers: { header_name: x-api-key, descriptor_key: api_key, skip_if_absent: true }
              - request_headers: { header_name: authorization, descriptor_key: api_key, skip_if_absent: true }
              - request_headers: { header_name: origin, descriptor_key: cors_origin, skip_if_absent: true }
              - request_headers: { header_name: access-control-request-method, descriptor_key: cors_preflight, skip_if_absent: true }

    # Of several X-API-Key headers Weir sees the first, so the app gets only that.
    - type: type.googleapis.com/envoy.config.route.v3.RouteConfiguration
      name: *routes
      operation:
        op: add
        jsonPath: $.virtual_hosts[*]
        path: request_headers_to_add
        value:
          - header: { key: x-api-key, value: "%REQ(x-api-key)%" }
            append_action: OVERWRITE_IF_EXISTS

    - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
      name: weir
      operation:
        op: add
        path: ""
        value:
          name: weir
          type: STRICT_DNS
          connect_timeout: 1s
          # Well within the chart's drain.delaySeconds.
          dns_refresh_rate: 2s
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: { http2_protocol_options: {} }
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
                        socket_address: { address: weir-headless.weir.svc.cluster.local, port_value: 8081 }
