- name: a call needs a known key and a model that is offered
  steps:
    - { call: { api_key: made-up, model: gpt-4o }, expect: refused, by: unknown-key }
    - { call: { api_key: example-acme, model: other }, expect: refused, by: unknown-model }

- name: each model has its own output a minute
  steps:
    - call: &gpt { api_key: example-globex, model: gpt-4o }
      spent: { input: 2k, output: 5k }
      times: 2
      expect: allowed
      remaining: { input: 996k, output: 90k }
    - { call: *gpt, expect: refused, by: model-output }
    - { call: { api_key: example-globex, model: claude-sonnet }, expect: allowed }

- name: a free tenant has two calls running, and a pro tenant 200
  steps:
    - { call: *gpt, lease: "call-{n}", times: 2, expect: allowed }
    - { call: *gpt, lease: third, expect: refused, by: running }
    - { call: { api_key: example-acme, model: gpt-4o }, lease: first, expect: allowed, remaining: { running: 199 } }
