# Asks Weir about each request. Traefik gives a client Weir's headers only with a refusal.
#
# When Weir is down, clients get a 500. Traefik has no way to fail open here, and waits 30 s
# for an answer.
http:
  middlewares:
    weir:
      forwardAuth:
        # `api` is the policy's domain.
        # With `cors`, a browser's preflights are free and its page may read a 429.
        address: http://127.0.0.1:8080/auth/traefik/api/cors
        # Behind a load balancer this must be true. The load balancer must then drop any
        # X-Forwarded-Method, -Uri and -Host that a client sends, or the client picks its endpoint.
        trustForwardHeader: false
        maxResponseBodySize: 65536

    # Removes each header under the policy's `forward_auth`, or a client could forge it.
    # Every router that asks Weir must begin with this.
    drop-identity:
      headers:
        customRequestHeaders: { X-Org: "", X-User: "", X-Cost: "" }

    # An authentication service says who the client is.
    authenticate:
      forwardAuth:
        address: http://127.0.0.1:4180/auth
        authResponseHeaders: [X-Org, X-User, X-Cost]
        trustForwardHeader: false
        maxResponseBodySize: 65536

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [drop-identity, weir]
      service: app
    with-auth:
      rule: PathPrefix(`/with-auth/`)
      middlewares: [drop-identity, authenticate, weir]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
