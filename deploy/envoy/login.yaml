# Protects a login by account, address and network. Envoy on port 10000, an app on 3000, and
# `weir serve --policy deploy/login.yaml` on 8081. envoy.yaml shows several replicas.
layered_runtime:
  layers:
    - name: static
      static_layer:
        # Without this, Envoy sends a `generic_key` as it is written, and Weir learns nothing from it.
        envoy.reloadable_features.enable_formatter_for_ratelimit_action_descriptor_value: true

static_resources:
  listeners:
    - name: site
      address:
        socket_address: { address: 127.0.0.1, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                use_remote_address: true
                # Set this to the number of load balancers in front of Envoy.
                xff_num_trusted_hops: 0
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                # The lease is the request's ID. This makes Envoy always write its own.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{ remove: x-request-id }]
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match:
                            prefix: /login
                            case_sensitive: false
                            headers: [{ name: ":method", string_match: { exact: POST } }]
                          route: { cluster: app }
                          typed_per_filter_config:
                            account: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {} }
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions:
                                    - remote_address: {}
                                    - &method
                                      request_headers: { header_name: ":method", descriptor_key: method }
                                    - &path
                                      request_headers: { header_name: ":path", descriptor_key: path }
                                    - &account
                                      metadata:
                                        descriptor_key: account
                                        metadata_key: { key: login, path: [{ key: account }] }
                                        skip_if_absent: true
                                    - request_headers: { header_name: x-request-id, descriptor_key: lease }
                                    - &id
                                      request_headers: { header_name: x-request-id, descriptor_key: request_id }
                                # The report. A request that got no response has no status, and stays counted.
                                - apply_on_stream_done: true
                                  actions:
                                    - remote_address: {}
                                    - *method
                                    - *path
                                    - *account
                                    - request_headers: { header_name: x-request-id, descriptor_key: release }
                                    - extension:
                                        name: envoy.rate_limit_descriptors.expr
                                        typed_config:
                                          "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                          descriptor_key: status
                                          text: response.code
                                          skip_if_error: true
                                    # This is the app's time, with no wait for Weir or for a slow upload. Without
                                    # `default_value`, Envoy would not release a request that has no duration.
                                    - generic_key:
                                        descriptor_key: duration_ms
                                        descriptor_value: "%COMMON_DURATION(US_TX_END:DS_TX_END:ms)%"
                                        default_value: "-"

                        # Weir is asked here too, since it knows more spellings of /login than a route does.
                        - match: { prefix: / }
                          route:
                            cluster: app
                            rate_limits:
                              - actions: [{ remote_address: {} }, *method, *path, *id]
                http_filters:
                  # Finds the account in a login form. It runs only on the route that names it.
                  - name: account
                    disabled: true
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          local FIELD, MAX_FORM_BYTES = "username", 8192

                          local function decode(text)
                            local byte = function(digits) return string.char(tonumber(digits, 16)) end
                            return (text:gsub("+", " "):gsub("%%(%x%x)", byte))
                          end

                          -- Lists the values that any app might take for the account's field.
                          local function accounts_in(form)
                            local accounts = {}
                            for pair in form:gmatch("[^&;]+") do
                              local name, value = pair:match("^([^=]*)=?(.*)")
                              if decode(name):lower():match("^%s*([%w_-]*)") == FIELD then
                                accounts[#accounts + 1] = decode(value)
                              end
                            end
                            return accounts
                          end

                          -- It names no account unless there is exactly one, and Weir then refuses the request.
                          function envoy_on_request(request)
                            local content_type = (request:headers():get("content-type") or ""):lower()
                            local is_form = content_type:match("^[^; ]*") == "application/x-www-form-urlencoded"
                              and not request:headers():get("content-encoding")
                            local query = request:headers():get(":path"):match("%?(.*)") or ""
                            local body = is_form and request:body()
                            if not body or body:length() > MAX_FORM_BYTES or #accounts_in(query) > 0 then return end

                            local accounts = accounts_in(body:getBytes(0, body:length()))
                            if #accounts ~= 1 then return end
                            -- All spellings that the app takes for one account must become one here.
                            local account = accounts[1]:lower():gsub("[%c%s]", "")
                            account = account:gsub("[^!-~]", function(byte) return ("%%%02x"):format(byte:byte()) end)
                            request:streamInfo():dynamicMetadata():set("login", "account", account)
                          end
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: login
                      timeout: 0.1s
                      # When Weir gives no decision, the request goes through. With true it gets a 500.
                      failure_mode_deny: false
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
