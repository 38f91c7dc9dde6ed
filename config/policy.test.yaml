# Test cases for the policy beside this file. `weir test` runs them, and needs no service.
# Each case begins with no usage, and its clock moves only when a step says so.

- name: a free tenant gets 60 a minute
  steps:
    - { call: { tenant: acme }, times: 60, expect: allowed }
    - { call: { tenant: acme }, expect: refused, by: minute }
    - { call: { tenant: globex }, expect: allowed, remaining: 59 }
    - { wait: 62s }
    - { call: { tenant: acme }, expect: allowed }

- name: the daily quota starts afresh at midnight
  at: 2027-01-31T23:00:00Z
  steps:
    - { call: { tenant: acme }, hits: 50, times: 20, every: 2min, expect: allowed }
    - { at: 2027-01-31T23:59:00Z }
    - { call: { tenant: acme }, expect: refused, by: daily, retry_after: 60s }
    - { wait: 60s }
    - { call: { tenant: acme }, expect: allowed, remaining: { daily: 999 } }

- name: each paid tier gives more
  steps:
    - { call: { tenant: a, tier: starter }, expect: allowed, remaining: { minute: 599, daily: 49_999 } }
    - { call: { tenant: b, tier: pro }, expect: allowed, remaining: { minute: 5_999, daily: 499_999 } }
    - { call: { tenant: c, tier: enterprise }, hits: 1M, expect: allowed }

- name: a stranger is counted by its address
  steps:
    - { call: { remote_address: 198.51.100.1 }, times: 10, expect: allowed }
    - { call: { remote_address: 198.51.100.1, api_key: made-up }, expect: refused, by: minute }
    - { call: { remote_address: 198.51.100.2 }, expect: allowed }
