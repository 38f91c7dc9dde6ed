# The policy of "Selling by the dollar" in docs/guides/llm-gateway.md. Its models and prices are made up.
domain: llm

meters:
  usd:
    symbol: $
    by: model
    # A model that is not listed here is refused.
    prices:
      nano-1: { input: 0.05/1M, cached: 0.005/1M, output: 0.4/1M }
      nano-2: { input: 0.05/1M, cached: 0.005/1M, output: 0.4/1M }
      nano-3: { input: 0.06/1M, cached: 0.006/1M, output: 0.48/1M }
      nano-4: { input: 0.06/1M, cached: 0.006/1M, output: 0.48/1M }
      nano-5: { input: 0.08/1M, cached: 0.008/1M, output: 0.64/1M }
      nano-6: { input: 0.1/1M, cached: 0.01/1M, output: 0.8/1M }
      small-1: { input: 0.25/1M, cached: 0.025/1M, output: 2/1M }
      small-2: { input: 0.25/1M, cached: 0.025/1M, output: 2/1M }
      small-3: { input: 0.3/1M, cached: 0.03/1M, output: 2.4/1M }
      small-4: { input: 0.3/1M, cached: 0.03/1M, output: 2.4/1M }
      small-5: { input: 0.4/1M, cached: 0.04/1M, output: 3.2/1M }
      small-6: { input: 0.5/1M, cached: 0.05/1M, output: 4/1M }
      code-1: { input: 1.25/1M, cached: 0.125/1M, output: 10/1M }
      code-2: { input: 1.25/1M, cached: 0.125/1M, output: 10/1M }
      code-3: { input: 1.5/1M, cached: 0.15/1M, output: 12/1M }
      code-4: { input: 1.5/1M, cached: 0.15/1M, output: 12/1M }
      code-5: { input: 2/1M, cached: 0.2/1M, output: 16/1M }
      code-6: { input: 2.5/1M, cached: 0.25/1M, output: 20/1M }
      large-1: { input: 3/1M, cached: 0.3/1M, output: 15/1M }
      large-2: { input: 3/1M, cached: 0.3/1M, output: 15/1M }
      large-3: { input: 3.6/1M, cached: 0.36/1M, output: 18/1M }
      large-4: { input: 3.6/1M, cached: 0.36/1M, output: 18/1M }
      large-5: { input: 4.8/1M, cached: 0.48/1M, output: 24/1M }
      large-6: { input: 6/1M, cached: 0.6/1M, output: 30/1M }
      reason-1: { input: 15/1M, cached: 1.5/1M, output: 75/1M }
      reason-2: { input: 15/1M, cached: 1.5/1M, output: 75/1M }
      reason-3: { input: 18/1M, cached: 1.8/1M, output: 90/1M }
      reason-4: { input: 18/1M, cached: 1.8/1M, output: 90/1M }
      reason-5: { input: 24/1M, cached: 2.4/1M, output: 120/1M }
      reason-6: { input: 30/1M, cached: 3/1M, output: 150/1M }

history: { by: [model, project] }

limits:
  # A lease lasts as long as the routes' timeout in envoy.yaml.
  running: { concurrent: 2, lease: 30min }
  unmeasured: { rate: 10/hour, meter: unmeasured }
  # A customer lowers this for one project. It counts the calls whose key has a project.
  project: { quota: $5000/month, meter: usd, per: [project], match: { project: "*" }, notify: 80% }

default_tier: free
tiers:
  # Nothing else checks a client's key, so keep this limit, and keep it out of shadow.
  anonymous:
    unknown-key: { rate: 0/min, message: Send a valid API key. }
  free:
    requests: 20/min
    output: { rate: 20k/min, meter: output, per: [model], where: { "model=large-*": 5k, "model=reason-*": 0 } }
    budget: { quota: $5/month, meter: usd, notify: [80%, 100%] }
  prepaid:
    requests: 500/min
    running: 20
    output: { rate: 200k/min, meter: output, per: [model], where: { "model=large-*": 80k, "model=reason-*": 20k } }
    credits: { balance: usd }
  build:
    requests: 1000/min
    running: 50
    unmeasured: 100/hour
    output: { rate: 400k/min, meter: output, per: [model], where: { "model=large-*": 160k, "model=reason-*": 40k } }
    budget: { quota: $500/month, meter: usd, notify: [80%, 100%] }
  scale:
    requests: 10_000/min
    running: 500
    unmeasured: 1000/hour
    output: { rate: 4M/min, meter: output, per: [model], where: { "model=reason-*": 800k } }
    budget: { quota: $20_000/month, meter: usd, soft: true, notify: [80%, 100%] }
