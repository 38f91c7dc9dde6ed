- name: only failed logins count
  steps:
    - call: &ada { remote_address: 198.51.100.1, account: ada, method: POST, path: /login }
      status: 200
      times: 10
      expect: allowed
      remaining: { guesses: 5 }
    - { call: *ada, status: 401, times: 5, expect: allowed }
    - { call: *ada, expect: refused, by: guesses, retry_after: 60s..62s }

- name: one address cannot try many accounts
  steps:
    - call: &spray { remote_address: 198.51.100.1, account: "user-{n}", method: POST, path: /login }
      status: 401
      times: 20
      expect: allowed
    - { call: *spray, expect: refused, by: address }

- name: many addresses cannot guess at one account
  steps:
    - call: &swarm { remote_address: "198.51.{n}.1", account: ada, method: POST, path: /login }
      status: 401
      times: 30
      expect: allowed
    - { call: *swarm, expect: refused, by: account }

- name: one network cannot spread its guesses
  steps:
    - call: &spread { remote_address: "198.51.100.{n}", account: "user-{n}", method: POST, path: /login }
      status: 403
      times: 100
      expect: allowed
    - { call: *spread, expect: refused, by: network }

- name: a login with no account is refused
  steps:
    - { call: { method: POST, path: /login.json }, expect: refused, by: no-account, retry_after: never }
