image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required, one of the three. A change comes into force with no restart.
policy:
  # The policy itself: --set-file policy.text=weir.yaml
  text: ""
  # A policy in several files, each under a name: --set-file policy.files.search=search.yaml
  files: {}
  # A ConfigMap of your own, whose keys end in .yaml.
  configMap: ""

redis:
  # Required: one Redis, nodes of a Cluster, or Sentinels, as redis://HOST:PORT.
  urls: []

# To share limits with other regions, name this one, such as eu. Each region has its own Redis.
region: ""
# The other regions, each with the URLs of its Redis: { us: [rediss://redis.us.internal:6379] }
# This region's own entry is ignored, so all regions can have the same list. A peer's Redis gets the
# login of secrets.redisAuth. If one needs another login, give all peers in secrets.peers instead.
peers: {}

# The names of Secrets that you have made, so that none passes through Helm.
secrets:
  # Key `auth`: Redis's [USER:]PASSWORD.
  redisAuth: ""
  # Key `peers`: in place of `peers`, the list NAME=URL[,URL],NAME=URL, where a URL may hold a login.
  peers: ""
  # Key `tokens`: a line each of NAME, a role such as full, and the token. Without it the admin API and
  # the console are off.
  adminTokens: ""
  # Key `token`: callers must send it in a Weir-Token header.
  callerToken: ""
  # Keys `tls.crt` and `tls.key`: TLS on the gRPC and HTTP ports.
  tls: ""
  # Key `ca.crt`: with `tls`, callers need a certificate that it has signed.
  clientCa: ""
  # Keys `url` and `secret`: where the webhooks of `notify` go, and the whsec_ secret that signs them.
  webhook: ""

# Only these peers may connect, each written as in a NetworkPolicy's `from`. An empty list lets
# nobody in.
networkPolicy:
  enabled: true
  # To the gRPC and HTTP ports. Weir believes what a caller says of a tenant.
  callers:
    - podSelector:
        matchLabels: { weir-caller: "true" }
  # To the admin port: Prometheus, and whatever uses the admin API.
  admins:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

# Unless autoscaling is on.
replicas: 2

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Of the CPU request.
  targetCpuPercent: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  # The dashboard needs 30s or less.
  interval: 15s
  # Those by which your Prometheus selects ServiceMonitors.
  labels: {}

# No CPU limit, because throttling would hold calls past a gateway's timeout.
resources:
  requests: { cpu: 500m, memory: 128Mi }
  limits: { memory: 1Gi }

drain:
  # A stopping pod goes on serving for this long, while callers learn that it is leaving.
  delaySeconds: 10
  # Then calls in flight have this long to finish.
  timeoutSeconds: 10

# On an IPv6 cluster, "[::]".
host: 0.0.0.0
ports: { grpc: 8081, http: 8080, admin: 6070 }

logFormat: json
# Refused calls are logged in at most this many lines a second, from 10 up. With 0, none is.
logRefusals: 0

# Any other flag of `weir serve`, as a container's variable: [{ name: WEIR_WORKERS, value: "2" }]
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
