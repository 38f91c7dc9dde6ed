# The policy of `weir demo`. Its keys are public.
domain: api
help: https://example.com/limits

endpoints:
  orders: GET /v1/orders
  search: GET /v1/search
  export: POST /v1/exports

default_tier: free
tiers:
  anonymous:
    minute: 30/min
  free:
    minute: 100/min
    rows: { quota: 1_000_000/month, meter: rows, endpoint: export, message: Upgrade to export more. }
  pro:
    minute: { rate: 1_200/min, burst: 2_000 }
    # On trial: the console shows whom it would refuse.
    searches: { rate: 10/10s, endpoint: search, shadow: true }
  enterprise: unlimited

tenants:
  umbrella: { tier: enterprise }
  acme: { tier: pro, keys: [demo-acme] }
  globex: { tier: pro, keys: [demo-globex] }
  initech: { tier: free }
  hooli: { tier: free }
  scraper: { tier: free }
