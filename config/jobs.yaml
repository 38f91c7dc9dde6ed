# Costly jobs: few at a time, and a report counts as ten requests.
domain: jobs

endpoints:
  export: POST /jobs/**
  report: POST /jobs/report

limits:
  running: { concurrent: 2, lease: 10min, endpoint: export }
  minute: { rate: 100/min, cost: { report: 10 }, cooldown: 30s }
  # On trial: weir_shadow_total shows whom it would refuse. It is enforced for acme already.
  daily: { quota: 500/day, shadow: true, enforce_for: [acme] }
