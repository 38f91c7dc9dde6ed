# In envoyproxy/ratelimit's format, with limits that no run reaches.
domain: api
descriptors:
  - { key: a, rate_limit: { unit: minute, requests_per_unit: 100000000 } }
  - { key: b, rate_limit: { unit: hour, requests_per_unit: 100000000 } }
  - { key: c, rate_limit: { unit: day, requests_per_unit: 100000000 } }
  - { key: d, rate_limit: { unit: day, requests_per_unit: 100000000 } }
