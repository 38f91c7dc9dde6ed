- name: each tier has its own size
  steps:
    - { call: { remote_address: 198.51.100.1 }, expect: allowed, remaining: 2 }
    - { call: { tenant: globex }, expect: allowed, remaining: 4 }
    - { call: { tenant: acme, tier: pro, service: app }, expect: allowed, remaining: { minute: 7, app-capacity: 999 } }

- name: a client gets two logins, and two wrong guesses
  steps:
    - { call: &login { tenant: acme, method: POST, path: /v1/login }, times: 2, expect: allowed }
    - { call: *login, expect: refused, by: login }
    - { call: &unlock { tenant: globex, method: POST, path: /v1/unlock }, status: 200, expect: allowed }
    - { call: *unlock, status: 401, times: 2, expect: allowed }
    - { call: *unlock, expect: refused, by: guesses }

- name: one export runs at a time
  steps:
    - { call: &export { tenant: acme, method: POST, path: /v1/exports }, lease: first, expect: allowed }
    - { call: *export, lease: second, expect: refused, by: exports }
