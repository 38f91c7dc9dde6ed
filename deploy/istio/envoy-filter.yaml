# Has Istio's ingress gateway ask Weir about each request.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir
  namespace: istio-system
spec:
  # This label is that of `istioctl install`. With another kind of install it matches no pod, and
  # nothing is limited; docs/guides/kubernetes.md has the label for each kind.
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: { name: envoy.filters.http.router }
      patch:
        operation: INSERT_BEFORE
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
                # The cluster that Istio makes for the Service `weir` in the namespace `weir`.
                envoy_grpc:
                  cluster_name: outbound|8081||weir.weir.svc.cluster.local
                  authority: weir.weir.svc.cluster.local

    - applyTo: VIRTUAL_HOST
      match: { context: GATEWAY }
      patch:
        operation: MERGE
        value:
          rate_limits:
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
          request_headers_to_add:
            - header: { key: x-api-key, value: "%REQ(x-api-key)%" }
              append_action: OVERWRITE_IF_EXISTS
