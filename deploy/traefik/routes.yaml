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
        # X-Forwarded-Method and X-Forwarded-Uri that a client sends, or the client picks its endpoint.
        trustForwardHeader: false
        maxResponseBodySize: 65536

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [weir]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
