# Kong in front of an app, with the limits of policy.yaml. Its keys are public.
_format_version: "3.0"

services:
  - name: app
    url: http://127.0.0.1:3000
    routes:
      - name: everything
        paths: [/]
        strip_path: false

plugins:
  - name: key-auth
    service: app
    config:
      key_names: [apikey]
      # Strangers get as far as Weir, which counts each by address. Without this they get a 401.
      anonymous: 00000000-0000-4000-8000-000000000000
  - name: weir
    service: app
    config:
      url: http://127.0.0.1:8080
      domain: api

consumers:
  - username: stranger
    id: 00000000-0000-4000-8000-000000000000
  - username: acme
    tags: ["tier:pro"]
    keyauth_credentials:
      - key: example-acme
  - username: globex
    keyauth_credentials:
      - key: example-globex
      - key: example-globex-2
