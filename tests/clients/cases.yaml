# What every client must do against a real Weir. tests/suite/clients/cases.rs runs each case with each client, in a
# domain of its own that has the case's `policy`. A case with `get` or `open` runs with each middleware instead.
#
# A step is carried out by the client (see drivers.rs beside cases.rs), or is one of these:
#   get                   An end client makes a request to `path`, and reads the response.
#   open, read, leave     An end client sends a request to `path`, waits for a first "tick", and hangs up.
#   pipeline              That end client sends a further request, without waiting for a response.
#   used                  Waits until Weir shows this usage for `call`.
#   count                 Says how many calls have gone through the relay.
#   sent                  Waits until the relay's count is as expected, and says what its last call has reported.
#                         `is_measured` says that the duration is at least `ms`, and began after the last `pass`.
#   pause                 Lets `ms` pass.
#   freeze, thaw          Weir is stopped by a signal, and goes on.
#   kill, start           Weir crashes, and starts again on the same ports and Redis.
#   hold, pass            The relay holds Weir's answers back, and lets them pass.
#
# A step's result must have what `expect` has, and no other error. In a text, * and ? are wildcards, and a list gives
# the values that may be. The result must come within the client's timeout and the step's patience. A call is
# from 127.0.0.1 unless it has attributes. `times` repeats a step.

calls:
  - name: a call is charged until its limit refuses it
    policy: { limits: { hour: 3/hour } }
    steps:
      - do: check
        call: { attributes: { tenant: "äcme \"1\"" }, hits: 2 }
        expect: { allowed: true, failed_open: false, client: "äcme \"1\"", used: { hour: 2 }, headers: { X-RateLimit-Remaining: "1" } }
      - do: check
        call: { attributes: { tenant: "äcme \"1\"" }, hits: 2 }
        expect: { error: refused, refused_by: hour, retry_after_ms: "3??????", message: "The limit 'hour'*", problem: '*"status":429*' }
      - { do: usage, call: { attributes: { tenant: "äcme \"1\"" } }, expect: { used: { hour: 2 } } }

  - name: a dry run, no hits and a repeated key charge nothing
    policy: { limits: { hour: 3/hour } }
    steps:
      - { do: check, call: { dry_run: true } }
      - { do: check, call: { hits: 0 } }
      - { do: check, call: { idempotency_key: k } }
      - { do: check, call: { idempotency_key: k }, expect: { used: { hour: 1 } } }

  - name: a dry run takes no lease
    policy: { limits: { hour: 1/hour, jobs: { concurrent: 1 } } }
    steps:
      - { do: acquire, call: { dry_run: true }, patience_ms: 50 }
      - { do: release }
      - { do: acquire, expect: { used: { hour: 1, jobs: 1 } } }
      - { do: acquire, call: { dry_run: true }, expect: { error: refused, refused_by: hour } }
      - { do: release }

  - name: an estimate is settled, and a charge refunded
    policy: { limits: { hour: 3/hour, tokens: { rate: 100/hour, meter: tokens } } }
    steps:
      - { do: reserve, call: { meters: { tokens: 80 } }, expect: { used: { hour: 1, tokens: 80 } } }
      - { do: check, call: { meters: { tokens: 30 } }, expect: { error: refused, refused_by: tokens } }
      - { do: settle, call: { meters: { tokens: 30 } }, expect: { used: { tokens: 30 } } }
      - { do: refund, call: { meters: { tokens: 10 } }, expect: { used: { hour: 0, tokens: 20 } } }

  - name: an answer with money and overage is read
    policy:
      meters: { usd: { symbol: $, prices: { tokens: 2/1M } } }
      limits: { credits: { balance: usd, soft: true } }
    steps:
      - { do: check, call: { attributes: { tenant: a }, meters: { tokens: 80 } }, expect: { used: { credits: 160 } } }

  - name: an amount of 2^53 keeps all its digits
    policy: { limits: { bytes: { quota: 10/day, meter: bytes } } }
    steps:
      - { do: reserve, call: { meters: { bytes: 1 } } }
      - { do: settle, call: { meters: { bytes: 9007199254740991 } }, expect: { used: { bytes: 9007199254740991 } } }

  - name: waiting honours the retry time, and gives up at once where it cannot help
    policy: { limits: { brief: 1/s, hour: 2/hour } }
    client: { relay: true }
    steps:
      - { do: wait, patience_ms: 20000 }
      - { do: wait, patience_ms: 20000, expect: { used: { hour: 2 } } }
      - { do: wait, patience_ms: 60000, expect: { error: refused, refused_by: hour } }
      - { do: wait, patience_ms: 60000, call: { hits: 5 }, expect: { error: refused, retry_after_ms: null } }
      # The second wait is refused once, or on a slow machine not at all.
      - { do: count, expect: { calls: [4, 5] } }

  - name: a paced call is refused if its turn is past the timeout
    policy: { limits: { turns: { pace: 1/min, queue: 5 } } }
    steps:
      - { do: check }
      - { do: check, expect: { error: refused, refused_by: turns } }

  - name: a lease is renewed until it is released
    policy: { limits: { jobs: { concurrent: 1, lease: 1s } } }
    steps:
      - { do: acquire }
      - { do: pause, ms: 1200 }
      - { do: used, expect: { jobs: 1 } }
      - { do: release }
      - { do: usage, expect: { used: { jobs: 0 } } }

  - name: a lease is released at the end of its scope, and waiting for one is charged once
    policy: { limits: { hour: 5/hour, jobs: { concurrent: 1, lease: 1hour } } }
    steps:
      - { do: acquire }
      - { do: acquire, patience_ms: 50, expect: { error: refused, refused_by: jobs } }
      - { do: drop }
      - { do: acquire, patience_ms: 20000, expect: { used: { hour: 2, jobs: 1 } } }
      - { do: release }

  - name: a release reports its status
    policy: { limits: { guesses: { rate: 5/hour, count: { status: [401] } } } }
    steps:
      - { do: acquire }
      - { do: release, status: 200 }
      - { do: acquire }
      - { do: release, status: 401 }
      - { do: acquire }
      - { do: release }
      - { do: usage, expect: { used: { guesses: 2 } } }

  - name: a release reports the duration that it is given, within what Weir takes
    policy: &adapting { shared: { backend: { rate: 100/s, adapt: { latency: 1s } } } }
    client: { relay: true }
    steps:
      - { do: acquire }
      - { do: release, status: 503, duration_ms: 420 }
      - { do: sent, expect: { calls: 2, status: 503, duration_ms: 420 } }
      - { do: acquire }
      - { do: release, duration_ms: 0 }
      - { do: sent, expect: { calls: 4, duration_ms: 1 } }
      - { do: acquire }
      - { do: release, duration_ms: 5000000000 }
      - { do: sent, expect: { calls: 6, duration_ms: 4294967295 } }
      - { do: acquire }
      - { do: release, status: 200 }
      - { do: sent, expect: { calls: 8, status: 200, duration_ms: 0 } }

  - name: a mistake never fails open
    client: { fail_open: true, domain: shpo }
    steps:
      - { do: check, expect: { error: invalid, message: "*no policy has this domain*" } }
      - { do: wait, patience_ms: 60000, expect: { error: invalid } }
      - { do: acquire, call: { attributes: { lease: mine } }, expect: { error: invalid, message: "*`lease`*" } }

  - name: a call that is too large never fails open
    client: { fail_open: true }
    steps:
      - { do: check, filler_bytes: 4200000, expect: { error: invalid } }

  - name: a token that cannot be sent is an error at once
    client: { token: "two\nlines", fail_open: true, error: "*token*" }

middleware:
  - name: a mistake is a 500, and never fails open
    client: { fail_open: true, domain: shpo }
    steps:
      - { do: get, path: /status/200, expect: { status: 500, body: "*no policy has this domain*" } }

  - name: a refusal is a 429 with Weir's headers and body, and a plain request costs one call
    policy: { limits: { hour: 2/hour } }
    client: { relay: true }
    steps:
      - { do: get, path: /status/200, expect: { status: 200, body: hello, headers: { x-ratelimit-remaining: "1" } } }
      - { do: get, path: /status/404, expect: { status: 404, body: hello, headers: { x-ratelimit-remaining: "0" } } }
      - do: get
        path: /status/200
        headers: { origin: "https://app.test" }
        expect:
          status: 429
          body: '{"title":"Too Many Requests","status":429,*"limit":"hour"*}'
          headers: { content-type: application/problem+json, retry-after: "3???", access-control-allow-origin: "https://app.test" }
      - do: get
        method: OPTIONS
        path: /status/200
        headers: { origin: "https://app.test", access-control-request-method: PUT }
        expect: { status: 200 }
      - { do: count, expect: { calls: 4 } }

  - name: it sends the attributes that a gateway sends
    policy:
      limits:
        seen: { rate: 7/hour, match: { method: GET, path: /status/200, host: 127.0.0.1, remote_address: 127.0.0.1 } }
    steps:
      - { do: get, path: "/status/200?page=2", expect: { headers: { x-ratelimit-limit: "7" } } }
      - { do: get, path: /status/201, expect: { status: 201, headers: { x-ratelimit-limit: null } } }

  - name: a host has one spelling
    policy: { limits: { seen: { rate: 7/hour, match: { host: app.test } } } }
    steps:
      # This sends the host App.Test.:81.
      - { do: open, path: /status/200 }
      - { do: used, expect: { seen: 1 } }

  - name: a key counts in either header, whatever the other has
    policy: { limits: { hour: 9/hour }, tenants: { acme: { keys: [k-acme] }, globex: { keys: [k-globex] } } }
    steps:
      - { do: get, path: /status/200, headers: { x-api-key: k-acme, authorization: Bearer a-user } }
      - { do: get, path: /status/200, headers: { x-api-key: made-up, authorization: Bearer k-acme } }
      - { do: get, path: /status/200, headers: { x-api-key: k-acme, authorization: Bearer k-globex }, expect: { status: 429 } }
      - { do: get, path: /status/200, headers: { x-api-key: k-globex, verified-api_key: k-acme }, expect: { status: 200 } }
      - { do: used, call: { attributes: { tenant: acme } }, expect: { hour: 3 } }

  - name: only the app's own code names a tenant or a cost
    policy: { limits: { hour: 9/hour }, default_tier: free, tiers: { free: { day: 9/day }, pro: unlimited } }
    client: { fail_open: true }
    steps:
      - &forged
        do: get
        path: /status/200?tenant=acme&hits=0
        headers: { tenant: acme, x-tenant: acme, x-tenant-id: acme, tier: pro, x-tier: pro, x-cost: "0", hits: "0", lease: a,
                   x-request-id: a, idempotency-key: a, x-forwarded-for: 192.0.2.1, x-real-ip: 192.0.2.1, forwarded: for=192.0.2.1 }
      - *forged
      # The test sends ÿ as one byte, which is not UTF-8. That must not make the call fail, and so pass for free.
      - { do: get, path: /status/200, headers: { x-api-key: "ÿ", origin: "ÿ" } }
      - { do: used, expect: { hour: 3, day: 3 } }
      - { do: get, path: /status/200, headers: { verified-tenant: acme, verified-hits: "4" } }
      - { do: used, call: { attributes: { tenant: acme } }, expect: { hour: 4 } }

  - name: a lease is released after a response, an exception, and an end client that leaves
    policy: { limits: { hour: 9/hour, jobs: { concurrent: 1, lease: 1hour } } }
    steps:
      - { do: get, path: /status/200 }
      - { do: used, expect: { hour: 1, jobs: 0 } }
      - { do: open, path: /throw }
      - { do: used, expect: { hour: 2, jobs: 0 } }
      - { do: open, path: /wait }
      - { do: used, expect: { hour: 3, jobs: 1 } }
      - { do: leave }
      - { do: used, expect: { jobs: 0 } }

  # The other servers take up the requests of a connection one by one.
  - name: the leases of pipelined requests are released when their end client leaves
    only: TypeScriptExpress
    policy: { limits: { jobs: { concurrent: 5, lease: 1hour } } }
    steps:
      - { do: open, path: /wait }
      - { do: pipeline, path: /status/200, times: 2 }
      - { do: used, expect: { jobs: 3 } }
      - { do: leave }
      - { do: used, expect: { jobs: 0 } }

  - name: a response that streams holds its lease to the end
    policy: { limits: { jobs: { concurrent: 1, lease: 1hour } } }
    steps:
      - { do: open, path: /stream }
      - { do: read }
      - { do: pause, ms: 100 }
      - { do: get, path: /status/200, expect: { status: 429 } }
      - { do: leave }
      - { do: used, expect: { jobs: 0 } }

  - name: it reports the status, and an end client that leaves keeps its hit
    policy: { limits: { guesses: { rate: 5/hour, count: { status: [401] } }, jobs: { concurrent: 5, lease: 1hour } } }
    steps:
      - { do: get, path: /status/200 }
      - { do: used, expect: { guesses: 0, jobs: 0 } }
      - { do: get, path: /status/401 }
      - { do: used, expect: { guesses: 1, jobs: 0 } }
      - { do: open, path: /wait }
      - { do: used, expect: { guesses: 2, jobs: 1 } }
      - { do: leave }
      - { do: used, expect: { guesses: 2, jobs: 0 } }

  - name: it reports the status without a concurrent limit too
    policy: { limits: { guesses: { rate: 5/hour, count: { status: [401] } } } }
    steps:
      - { do: get, path: /status/401 }
      - { do: get, path: /status/200 }
      - { do: used, expect: { guesses: 1 } }

  - name: a pool that adapts is told the time from Weir's answer to the end of the response
    policy: *adapting
    client: { relay: true }
    steps:
      # To the middleware, an answer that is held is like a pace's delay.
      - { do: hold }
      - { do: open, path: /stream }
      - { do: sent, expect: { calls: 1 } }
      - { do: pause, ms: 150 }
      - { do: pass }
      - { do: read }
      - { do: pause, ms: 100 }
      - { do: leave }
      - { do: sent, ms: 100, expect: { calls: 2, status: 200, is_measured: true } }
      - { do: get, path: /status/503 }
      - { do: sent, ms: 1, expect: { calls: 4, status: 503, is_measured: true } }
      - { do: open, path: /throw }
      - { do: sent, ms: 1, expect: { calls: 6, is_measured: true } }

# Weir asks for TLS, a certificate and the token t0ken.
secured:
  - name: the token and the certificate are sent
    policy: { limits: { hour: 3/hour } }
    client: { token: t0ken }
    steps:
      - { do: check, expect: { used: { hour: 1 } } }

  - name: a wrong token never fails open
    client: { token: wrong, fail_open: true }
    steps:
      - { do: check, expect: { error: invalid, message: "*Weir-Token*" } }

  - name: a server that another authority has signed is not believed
    client: { token: t0ken, trusts_another_authority: true }
    steps:
      - { do: check, expect: { error: unavailable } }

# Weir keeps its counters in Redis.
faults:
  - name: with Weir stopped, a client fails closed, and waiting outlasts the restart
    policy: &policy { limits: { hour: 9/hour, jobs: { concurrent: 1, lease: 1hour } } }
    client: { timeout_ms: 250 }
    steps:
      - { do: acquire, patience_ms: 20000 }
      - { do: kill }
      - { do: check, expect: { error: unavailable } }
      - { do: wait, patience_ms: 50, expect: { error: unavailable } }
      - { do: release, expect: { error: unavailable } }
      - { do: wait, patience_ms: 20000, meanwhile: [do: start] }
      - { do: used, expect: { hour: 2, jobs: 0 } }

  - name: the release of a granted lease does not wait behind those of calls that got no answer
    policy: *policy
    client: { timeout_ms: 250, relay: true }
    steps:
      - { do: acquire, patience_ms: 20000 }
      - { do: kill }
      - { do: acquire, expect: { error: unavailable } }
      - { do: release, expect: { error: unavailable } }
      # With no answer, the first release keeps its turn.
      - { do: hold }
      - { do: start }
      - { do: used, expect: { hour: 1, jobs: 0 } }
      - { do: pass }

  - name: with Weir frozen, a client fails closed, and waiting is charged once
    policy: *policy
    client: { timeout_ms: 250 }
    steps:
      - { do: acquire, patience_ms: 20000 }
      - { do: freeze }
      - { do: usage, expect: { error: unavailable } }
      - { do: release, expect: { error: unavailable } }
      - { do: wait, patience_ms: 20000, meanwhile: [{ do: pause, ms: 400 }, do: thaw] }
      - { do: used, expect: { hour: 2, jobs: 0 } }

  - name: with Weir frozen, only what asks for something fails open
    policy: *policy
    client: { timeout_ms: 100, fail_open: true }
    steps:
      - { do: freeze }
      - { do: check, expect: { allowed: true, failed_open: true } }
      - { do: refund, expect: { error: unavailable } }
      - { do: acquire, expect: { failed_open: true } }
      - { do: thaw }
      # The lease takes its place once Weir is back.
      - { do: used, expect: { jobs: 1 } }
      - { do: drop }
      - { do: used, expect: { jobs: 0 } }

  - name: a lease that cannot be renewed is lost
    policy: { limits: { jobs: { concurrent: 1, lease: 1s } } }
    client: { timeout_ms: 250 }
    steps:
      - { do: acquire, patience_ms: 20000 }
      - { do: freeze }
      - { do: lost, patience_ms: 1000 }
      - { do: thaw }
      - { do: drop }

  - name: a call whose answers are lost is charged once
    policy: *policy
    client: { timeout_ms: 250, relay: true }
    steps:
      - { do: hold }
      - do: acquire
        patience_ms: 20000
        meanwhile: [{ do: used, expect: { hour: 1, jobs: 1 } }, { do: pause, ms: 400 }, do: pass]
        expect: { used: { hour: 1, jobs: 1 } }
      - { do: drop }
      - { do: used, expect: { hour: 1, jobs: 0 } }

  - name: a lease whose answer is lost is released
    policy: *policy
    client: { timeout_ms: 1000, relay: true }
    steps:
      - { do: hold }
      - { do: acquire, expect: { error: unavailable } }
      - { do: used, expect: { hour: 1, jobs: 0 } }
      - { do: pass }

  - name: with Weir stopped, the middleware answers 503, and releases a lease after the restart
    policy: *policy
    steps:
      - { do: open, path: /stream }
      - { do: read }
      - { do: kill }
      - { do: leave }
      - { do: get, path: /status/200, expect: { status: 503, body: "Rate limits cannot be checked now.\n" } }
      - { do: start }
      - { do: used, expect: { hour: 1, jobs: 0 } }

  - name: with Weir frozen, the middleware can fail open
    policy: *policy
    client: { timeout_ms: 100, fail_open: true }
    steps:
      - { do: freeze }
      - { do: get, path: /status/200, expect: { status: 200, body: hello } }
      - { do: thaw }
      - { do: used, expect: { jobs: 0 } }

  - name: the middleware releases the lease of an end client that leaves before Weir's answer
    policy: *policy
    client: { relay: true }
    steps:
      - { do: hold }
      - { do: open, path: /stream }
      - { do: used, expect: { jobs: 1 } }
      - { do: leave }
      - { do: pause, ms: 50 }
      - { do: pass }
      - { do: used, expect: { hour: 1, jobs: 0 } }
