- name: each key gets the limit of its tenant
  steps:
    - { call: { api_key: example-acme }, times: 8, expect: allowed }
    - { call: { api_key: example-acme }, expect: refused, by: minute, retry_after: 5s }
    - { call: { api_key: example-globex }, expect: allowed, remaining: { minute: 4, daily: 999 } }
    - { call: { api_key: example-initech }, expect: allowed, remaining: { minute: 6 } }

- name: a stranger gets two logins among three calls, and any number of health checks
  steps:
    - { call: &login { remote_address: 198.51.100.1, method: POST, path: /v1/login }, times: 2, expect: allowed }
    - { call: *login, expect: refused, by: login }
    - { call: { remote_address: 198.51.100.1, path: /v1/search }, expect: allowed, remaining: 0 }
    - { call: { remote_address: 198.51.100.1, path: /healthz }, times: 5, expect: allowed }
