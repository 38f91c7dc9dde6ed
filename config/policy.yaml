# yaml-language-server: $schema=weir.schema.json
# A Weir policy. A running service picks up changes to it within a second.
#
#   weir validate                        checks it
#   weir test                            runs the cases in weir.test.yaml
#   weir explain tenant=acme tier=pro    shows which limits a call would get
#   weir schema > weir.schema.json       lets your editor complete it

# The name that callers send. In Envoy, it is the rate limit filter's `domain`.
domain: api

# The tier of a tenant that has no other.
default_tier: free

# Each client is counted alone, and a call must fit every limit that applies to it.
#
#   60/min                          never more than 60 in any minute
#   { rate: 120/min, burst: 300 }   a bucket of 300 that refills at 120 a minute
#   { quota: 1000/day }             starts afresh at midnight UTC
tiers:
  anonymous:                # calls with no tenant and no known key, counted by address
    minute: 10/min
  free:
    minute: 60/min
    daily: { quota: 1_000/day }
  starter:
    minute: 600/min
    daily: { quota: 50_000/day }
  pro:
    minute: 6_000/min
    daily: { quota: 500_000/day }
  enterprise: unlimited

# The rest is optional. Take the "# " off a part to use it.

## A link for every refusal.
# help: https://example.com/limits

## Your customers. A key may also be given as "sha256:" and its hash.
# tenants:
#   acme:
#     tier: pro
#     keys: [replace-with-a-secret-key]
#     limits:
#       minute: 10_000/min  # the same name overrides the tier's

## Names for parts of your API. * or {name} is one segment, and ** is any number.
# endpoints:
#   login: POST /v1/login
#   write: [POST /**, PUT /**, PATCH /**, DELETE /**]

## For every client, whatever its tier.
# limits:
#   login: { rate: 5/min, endpoint: login, message: Reset your password if you have lost it. }

## Counted across all clients.
# shared:
#   capacity: 20_000/s

## Never limited, and always refused.
# allow: { addresses: [192.0.2.0/28], tenants: [monitoring] }
# deny: { addresses: [203.0.113.7] }
