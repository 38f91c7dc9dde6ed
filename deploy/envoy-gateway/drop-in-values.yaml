# For Envoy Gateway's own chart: it runs Weir's image in place of envoyproxy/ratelimit, and sends
# it the limits of your BackendTrafficPolicies. Weir's chart is not needed.
config:
  envoyGateway:
    provider:
      kubernetes:
        rateLimitDeployment:
          container:
            image: YOUR-REPOSITORY/weir:0.1.0
    rateLimit:
      backend:
        type: Redis
        redis: { url: "redis.redis.svc.cluster.local:6379" }
