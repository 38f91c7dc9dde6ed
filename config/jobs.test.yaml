- name: two jobs run at a time
  domain: jobs
  steps:
    - { call: &export { tenant: acme, method: POST, path: /jobs/export }, lease: "job-{n}", times: 2, expect: allowed }
    - { call: *export, lease: job-3, expect: refused, by: running }
    - { report: { tenant: acme }, release: job-1 }
    - { call: *export, lease: job-3, expect: allowed }

- name: a report counts as ten requests
  domain: jobs
  steps:
    - { call: &report { tenant: acme, method: POST, path: /jobs/report }, expect: allowed, remaining: { minute: 90 } }
    - { call: *report, times: 9, expect: allowed }
    - { call: *report, expect: refused, by: minute }

- name: the daily quota is enforced for acme alone
  domain: jobs
  steps:
    - { call: { tenant: acme }, hits: 50, times: 10, every: 2min, expect: allowed }
    - { call: { tenant: acme }, expect: refused, by: daily }
    - { call: { tenant: globex }, hits: 50, times: 10, every: 2min, expect: allowed }
    - { call: { tenant: globex }, expect: shadow, by: daily }
