# Three limits of mixed kinds for each call, too large for the benchmark to reach.
domain: api
default_tier: standard
tiers:
  standard:
    minute: 100_000_000/min
    bucket: { rate: 1_000/hour, burst: 100_000_000 }
    daily: { quota: 1_000_000_000/day }

# The same with no usage history, and with one by two attributes.
--- { domain: no-history, history: false, limits: { minute: 100_000_000/min, bucket: { rate: 1_000/hour, burst: 100_000_000 }, daily: { quota: 1_000_000_000/day } } }
--- { domain: by-model, history: { by: [model, project] }, limits: { minute: 100_000_000/min, bucket: { rate: 1_000/hour, burst: 100_000_000 }, daily: { quota: 1_000_000_000/day } } }

# One limit of each kind, chosen with --domain.
--- { domain: bucket, limits: { it: { rate: 1_000/hour, burst: 100_000_000 } } }
--- { domain: window, limits: { it: 1_000_000/hour } }
--- { domain: small-window, limits: { it: 100/hour } }
--- { domain: quota, timezone: Europe/Berlin, cycle_day: 15, limits: { it: { quota: 100_000_000/month } } }
--- { domain: pace, limits: { it: { pace: 1_000/s } } }
--- { domain: concurrent, limits: { it: { concurrent: 5 } } }
--- { domain: meter, limits: { it: { rate: 100_000_000/min, meter: tokens } } }
--- { domain: cooldown, limits: { it: { rate: 100_000_000/min, cooldown: 30s } } }
--- { domain: fair, shared: { it: { rate: 100_000_000/s, fair: true } } }
--- { domain: priority, shared: { it: { rate: 100_000_000/s, burst: 100_000_000, priority: { class: [top] } } } }
--- { domain: adapt, shared: { it: { rate: 100_000_000/s, burst: 100_000_000, adapt: { latency: 300ms } } } }
--- { domain: pool, limits: { it: 1_000_000/hour }, shared: { pool: 100_000_000/s } }
--- { domain: refused, limits: { it: 1/hour } }
--- { domain: by-value, limits: { it: { quota: 100_000_000/month, per: [project], where: { "project=big-*": 200_000_000 } } } }

# These are `window` and `refused` with thresholds, which cost nothing without --webhook.
--- { domain: window-notify, limits: { it: { rate: 1_000_000/hour, notify: [80%, 100%] } } }
--- { domain: refused-notify, limits: { it: { rate: 1/hour, notify: [80%, 100%] } } }

# One call without and with a price. docs/reference/performance.md has the command.
---
domain: unpriced
limits:
  minute: 100_000_000/min
  input: { rate: 100_000_000/min, meter: input }
  output: { rate: 100_000_000/min, meter: output }
---
domain: priced
meters:
  usd:
    symbol: $
    by: model
    prices:
      "small-*": { input: 3/1M, cached: 0.30/1M, output: 15/1M }
      "large-*": { input: 15/1M, cached: 1.50/1M, output: 75/1M }
limits:
  minute: 100_000_000/min
  input: { rate: 100_000_000/min, meter: input }
  output: { rate: 100_000_000/min, meter: output }
  budget: { quota: $1_000_000/month, meter: usd }
