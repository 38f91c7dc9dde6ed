# Three limits of mixed kinds for each call, too large for the benchmark to reach.
domain: api
default_tier: standard
tiers:
  standard:
    minute: 100_000_000/min
    bucket: { rate: 1_000/hour, burst: 100_000_000 }
    daily: { quota: 1_000_000_000/day }
