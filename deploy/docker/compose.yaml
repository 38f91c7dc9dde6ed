# A whole stack to try on one machine. See docs/guides/deploying.md.
name: weir

x-redis: &redis
  image: redis:8
  command: [redis-server, --cluster-enabled, "yes", --maxmemory-policy, noeviction, --save, ""]
  # A Cluster remembers its nodes by address, and containers change theirs. So each start is afresh.
  tmpfs: [/data]
  healthcheck: { test: [CMD, redis-cli, ping], interval: 1s, retries: 30 }

x-weir: &weir
  build: ../..
  command: [weir, serve]
  environment:
    WEIR_POLICY: /deploy/policy.yaml
    WEIR_DATA: /var/lib/weir
    WEIR_REDIS: redis://redis-1:6379,redis://redis-2:6379,redis://redis-3:6379
    WEIR_GRPC: 0.0.0.0:8081
    WEIR_HTTP: 0.0.0.0:8080
    WEIR_ADMIN: 0.0.0.0:6070
    WEIR_ADMIN_TOKEN: &token ${WEIR_ADMIN_TOKEN:?set it to a secret for the console and Grafana}
  # The folder, because a file that is mounted alone misses an editor's rename.
  volumes: ["..:/deploy:ro"]
  depends_on:
    make-cluster: { condition: service_completed_successfully }

services:
  envoy:
    image: envoyproxy/envoy:v1.40.2
    # deploy/envoy/envoy.yaml, with this network's names for its addresses.
    command:
      - sh
      - -c
      - |
        exec envoy --disable-hot-restart --config-yaml "$$(sed \
          -e 's/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/' \
          -e 's/127.0.0.1, port_value: 8081/weir-1, port_value: 8081/' \
          -e 's/127.0.0.1, port_value: 8082/weir-2, port_value: 8081/' \
          -e 's/127.0.0.1, port_value: 3000/app, port_value: 3000/' \
          /deploy/envoy/envoy.yaml)"
    volumes: ["..:/deploy:ro"]
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [app, weir-1, weir-2]

  app:
    image: caddy:2
    command: [caddy, respond, --listen, "0.0.0.0:3000", --body, Hello]

  weir-1:
    <<: *weir
    ports: ["127.0.0.1:6070:6070"]
  weir-2: *weir

  redis-1: *redis
  redis-2: *redis
  redis-3: *redis
  make-cluster:
    image: redis:8
    command:
      - sh
      - -c
      - |
        redis-cli -u redis://redis-1:6379 cluster info | grep -q cluster_known_nodes:3 ||
          redis-cli --cluster create redis-1:6379 redis-2:6379 redis-3:6379 --cluster-yes
    depends_on:
      redis-1: { condition: service_healthy }
      redis-2: { condition: service_healthy }
      redis-3: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    entrypoint: [prometheus]
    command:
      - --config.file=/deploy/prometheus/prometheus.yaml
      - --web.listen-address=0.0.0.0:9090
    volumes: ["..:/deploy:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: *token
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /deploy/grafana/weir.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ..:/deploy:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
