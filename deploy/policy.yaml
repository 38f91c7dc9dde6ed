# A policy for the gateways here, with limits small enough to reach by hand. Its keys are public.
domain: api
help: https://example.com/limits

# The configs for nginx, Caddy and Traefik overwrite these headers on every route.
forward_auth:
  attributes: { tenant: X-Org, user: X-User }
  hits: X-Cost

endpoints:
  login: POST /v1/login
  health: /healthz

limits:
  login: { rate: 2/min, endpoint: login, message: Reset your password if you have lost it. }

default_tier: free
tiers:
  anonymous:
    minute: 3/min
  free:
    minute: 5/min
    daily: { quota: 1000/day }
  pro:
    minute: { rate: 12/min, burst: 8 }

tenants:
  acme: { tier: pro, keys: [example-acme] }
  globex: { tier: free, keys: [example-globex] }
  initech:
    tier: free
    keys: [example-initech]
    limits:
      minute: 7/min

shared:
  capacity: 1000/s

allow: { endpoints: [health] }
