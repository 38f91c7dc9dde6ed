# A policy that protects a login, for envoy/login.yaml. docs/guides/login.md explains it.
domain: login

endpoints:
  login: [POST /login, POST /login.*]

# Each of these counts one address, since nobody who is logging in is a tenant yet.
limits:
  # One address guesses at one account.
  guesses:
    rate: 5/min
    per: [account]
    cooldown: [1min, 10min, 1hour]
    <<: &failed-logins
      endpoint: login
      match: { account: "*" }
      count: { status: [401, 403] }
      headers: []

  # One address tries many accounts.
  address:
    rate: 20/10min
    cooldown: [10min, 1hour]
    <<: *failed-logins

  # The app might find an account where Envoy has found none.
  no-account:
    rate: 0/min
    endpoint: login
    except: { account: "*" }
    message: Send a form with one username to /login.
    headers: []

shared:
  # Many addresses guess at one account.
  account:
    rate: 30/15min
    per: [account]
    <<: *failed-logins

  # One network spreads its guesses over its addresses and over accounts.
  network:
    rate: 100/10min
    per: [remote_address/24]
    <<: *failed-logins
