# An LLM gateway. A request is refused while a token budget is used up, and its tokens are
# reported once the response has ended.
domain: llm
timezone: America/New_York

default_tier: free
tiers:
  free:
    requests: 20/min
    tokens-a-minute: { rate: 1_000/min, meter: tokens }
    tokens-a-day: { quota: 50_000/day, meter: tokens, message: Upgrade for more tokens. }
  pro:
    requests: 600/min
    tokens-a-minute: { rate: 200_000/min, meter: tokens }
    tokens-a-month: { quota: 100_000_000/month, meter: tokens }

tenants:
  acme: { tier: pro, timezone: Europe/Berlin, cycle_day: 15 }
