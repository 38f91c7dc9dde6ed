- name: a flood leaves room for payments and for other clients
  domain: pools
  steps:
    - { call: { tenant: flood, path: /search }, hits: 400, expect: allowed }
    - { call: { tenant: flood, path: /search }, hits: 100, expect: refused, by: everything-else }
    - { call: { tenant: flood, path: /payments/1 }, expect: allowed, remaining: { payments: 199 } }
    - { call: { tenant: acme, path: /search }, times: 10, expect: allowed }
