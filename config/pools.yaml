# A backend that takes 1,200 calls a second. Payments have a pool of their own, so they keep
# working whoever floods. The rest is shared fairly, and a pro client's share is three times a
# free one's.
domain: pools

endpoints:
  payments: /payments/**

default_tier: free
tiers:
  free: unlimited
  pro: unlimited

shared:
  payments: { rate: 200/s, endpoint: payments }
  everything-else: { rate: 1_000/s, except: { endpoint: payments }, fair: true, weight: { pro: 3 } }
