- name: one user cannot use up a tenant's limit
  steps:
    - { call: { tenant: acme, user: ada }, times: 3, expect: allowed }
    - { call: { tenant: acme, user: ada }, expect: refused, by: each-user }
    - { call: { tenant: acme, user: bob }, times: 2, expect: allowed }
    - { call: { tenant: acme, user: bob }, expect: refused, by: minute }
    - { call: { tenant: acme, tier: pro, user: ada }, expect: allowed, remaining: { minute: 94, each-user: 6 } }

- name: a preflight passes after requests without a token are refused
  steps:
    - { call: { remote_address: 198.51.100.1 }, times: 20, expect: allowed }
    - { call: { remote_address: 198.51.100.1 }, expect: refused, by: unauthenticated }
    - { call: { remote_address: 198.51.100.1, method: OPTIONS, cors_preflight: GET }, expect: allowed, remaining: 599 }
