- name: writes wait their turn until the queue is full
  domain: imports
  steps:
    - { call: { tenant: acme }, expect: allowed, delay: 0 }
    - { call: { tenant: acme }, expect: allowed, delay: 200ms }
    - { call: { tenant: acme }, times: 19, expect: allowed, delay: 4s }
    - { call: { tenant: acme }, expect: refused, by: writes }
