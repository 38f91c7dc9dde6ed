- name: a request is refused while its tokens are used up
  domain: llm
  steps:
    - { call: { tenant: globex }, spent: { tokens: 600 }, expect: allowed, remaining: { tokens-a-minute: 400 } }
    - { call: { tenant: globex }, spent: { tokens: 600 }, expect: allowed }
    - { call: { tenant: globex }, expect: refused, by: tokens-a-minute }
    - { wait: 62s }
    - { call: { tenant: globex }, expect: allowed, remaining: { tokens-a-day: 48_800 } }

- name: acme's month begins on the 15th in Berlin
  domain: llm
  at: 2027-03-14T23:00:00+01:00
  steps:
    - { report: { tenant: acme }, spent: { tokens: 100M } }
    - { call: { tenant: acme }, expect: refused, by: tokens-a-month, retry_after: 1hour }
    - { wait: 1hour }
    - { call: { tenant: acme }, expect: allowed }
