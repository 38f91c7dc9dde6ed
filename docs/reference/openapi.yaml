openapi: 3.1.0
info:
  title: Weir admin API
  version: "1"
  description: >
    Served on the admin port. Every call needs a token, and any call but a GET or /search needs a full one.
    A self-service token may use only /status, this file, the GET of one tenant and of its /usage, and the routes for
    keys and overrides.
    A change is durable when it is answered, and holds on all replicas within a second.
    Its `reason` may be in the body or the query, and its query takes nothing else but `domain`.
    Wherever a client or a tenant is named, an API key or its `sha256:` means the key's tenant.
    While another region is cut off or has never been heard, an answer has the header `Weir-Missing-Regions`.
    Traffic, top lists, refusals and the audit log then lack that region's part, and /usage needs `partial`.
servers: [{ url: "http://127.0.0.1:6070/api" }]
security: [{ token: [] }]

paths:
  /status:
    get:
      summary: Who you are, the store, the region, and the names that each domain defines
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } } }
        default: { $ref: "#/components/responses/Error" }

  /doctor:
    get:
      summary: What keeps limits from holding, on all replicas
      parameters:
        - { name: domain, in: query, description: "Leaves out the findings of other domains. An unknown one gets a 404", schema: { type: string } }
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Examination" } } } }
        default: { $ref: "#/components/responses/Error" }

  /search:
    post:
      summary: The client that a name or an API key means, and the tenants with similar names. It changes nothing
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, required: [text], properties: { text: { type: string } } } } }
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Found" } } } }
        default: { $ref: "#/components/responses/Error" }

  /policy:
    get:
      summary: A domain's limits as sentences
      parameters: [$ref: "#/components/parameters/domain"]
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Policy" } } } }
        default: { $ref: "#/components/responses/Error" }

  /traffic:
    get:
      summary: Decisions over time, on all replicas
      parameters: [$ref: "#/components/parameters/domain", $ref: "#/components/parameters/window"]
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Traffic" } } } }
        default: { $ref: "#/components/responses/Error" }

  /top:
    get:
      summary: Who is refused most, would be by a limit in shadow, or is near a limit, on all replicas
      parameters:
        - $ref: "#/components/parameters/domain"
        - $ref: "#/components/parameters/window"
        - { name: list, in: query, schema: { enum: [refused, shadow, near], default: refused } }
        - $ref: "#/components/parameters/count"
      responses:
        "200": { description: Highest first, content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/TopRow" } } } } }
        default: { $ref: "#/components/responses/Error" }

  /usage:
    get:
      summary: What tenants have used on each day, in all regions
      parameters:
        - $ref: "#/components/parameters/domain"
        - $ref: "#/components/parameters/usageTenant"
        - $ref: "#/components/parameters/usageBy"
        - $ref: "#/components/parameters/usageFrom"
        - $ref: "#/components/parameters/usageTo"
        - $ref: "#/components/parameters/usagePartial"
        - { name: count, in: query, description: "The most rows to give. Default: all", schema: { type: integer } }
      responses:
        "200":
          description: OK
          headers: { Weir-Missing-Regions: { $ref: "#/components/headers/MissingRegions" } }
          content: { application/json: { schema: { $ref: "#/components/schemas/UsageHistory" } } }
        default: { $ref: "#/components/responses/Error" }

  /usage.csv:
    get:
      summary: The rows of /usage as CSV. Text that a spreadsheet would run as a formula has a ' before it
      parameters:
        - $ref: "#/components/parameters/domain"
        - $ref: "#/components/parameters/usageTenant"
        - $ref: "#/components/parameters/usageBy"
        - $ref: "#/components/parameters/usageFrom"
        - $ref: "#/components/parameters/usageTo"
        - $ref: "#/components/parameters/usagePartial"
      responses:
        "200":
          description: With `partial`, only the header says whether the rows lack a region.
          headers: { Weir-Missing-Regions: { $ref: "#/components/headers/MissingRegions" } }
          content: { text/csv: {} }
        default: { $ref: "#/components/responses/Error" }

  /clients/{client}:
    get:
      summary: Whether a client is being refused, its settings with their sources, its live usage, and its refusals of the last hour
      parameters:
        - $ref: "#/components/parameters/client"
        - $ref: "#/components/parameters/domain"
        - { name: tier, in: query, description: "Makes `limits` a preview of this tier, for a tenant whose calls bring its tier", schema: { type: string } }
        - { name: revoked_key, in: query, description: "As /search gives it. The verdict is then as if the tenant were named by that key", schema: { type: string } }
        - { name: count, in: query, description: The most values to list of each limit, schema: { type: integer, default: 50 } }
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Client" } } } }
        default: { $ref: "#/components/responses/Error" }

  /clients/{client}/refusals:
    get:
      summary: A client's refused calls of the last week, on all replicas
      parameters:
        - $ref: "#/components/parameters/client"
        - $ref: "#/components/parameters/domain"
        - { name: from, in: query, description: "A time, a date, today, yesterday, or an age like 2h. With no offset it is in UTC", schema: { type: string } }
        - { name: to, in: query, description: "The same. A day counts to its end", schema: { type: string } }
        - { name: request_id, in: query, description: Lists only the calls with this ID, schema: { type: string } }
        - $ref: "#/components/parameters/count"
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Refusals" } } } }
        default: { $ref: "#/components/responses/Error" }

  /clients/{client}/reset:
    post:
      summary: Forget what a client has used of one limit, or of all its own
      parameters: [$ref: "#/components/parameters/client", $ref: "#/components/parameters/domain"]
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, properties: { limit: { type: string }, reason: { type: string } } } } }
      responses: &changed
        "200": { $ref: "#/components/responses/Changes" }
        default: { $ref: "#/components/responses/Error" }

  /tenants:
    get:
      summary: The tenants of the policy and the directory, by name
      parameters:
        - $ref: "#/components/parameters/domain"
        - $ref: "#/components/parameters/search"
        - { name: tier, in: query, schema: { type: string } }
        - { name: after, in: query, description: The `next` of the page before, schema: { type: string } }
        - $ref: "#/components/parameters/count"
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Tenants" } } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: Add a tenant that must be new
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tenant]
              properties: { tenant: { type: string }, tier: { type: string }, reason: { type: string } }
      responses: *changed

  /tenants/{tenant}:
    parameters: [$ref: "#/components/parameters/tenant", $ref: "#/components/parameters/domain"]
    get:
      summary: The same as /clients/{client}
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Client" } } } }
        default: { $ref: "#/components/responses/Error" }
    patch:
      summary: Add or change a tenant. What is left out stays, and null gives a setting back to the policy
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                tier: { type: [string, "null"] }
                timezone: { type: [string, "null"], examples: [Europe/Berlin] }
                cycle_day: { type: [integer, "null"], minimum: 1, maximum: 31 }
                reason: { type: string }
      responses: *changed
    delete:
      summary: Remove a tenant's settings, keys and overrides from the directory. Blocks, revocations and credits stay
      parameters: [$ref: "#/components/parameters/reason"]
      responses: *changed

  /tenants/{tenant}/keys:
    post:
      summary: Give a tenant an API key. Only its SHA-256 is kept
      parameters: [$ref: "#/components/parameters/tenant", $ref: "#/components/parameters/domain"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key]
              properties:
                key: &key { type: string, description: "The key, or sha256: and its hash" }
                attributes: { $ref: "#/components/schemas/Pairs", description: They replace the key's. Without them the key's stay }
                reason: { type: string }
      responses: *changed

  /keys/revoke:
    post:
      summary: Revoke an API key, also one that the policy lists
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key]
              properties:
                key: *key
                tenant: { type: string, description: "With this, another tenant's key gets a 404" }
                reason: { type: string }
      responses: *changed

  /tenants/{tenant}/overrides/{limit}:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - { name: limit, in: path, required: true, schema: { type: string } }
      - $ref: "#/components/parameters/domain"
    put:
      summary: Change a limit's size for one tenant. One with `for` lies over those that last longer
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [value]
              properties:
                value: &newSize { type: [string, integer], examples: [1000/min, 5000, unlimited] }
                where: &onlyWhere { $ref: "#/components/schemas/Pairs", description: "Only for these values of the limit's `per`. They may hold *" }
                self_service: { type: boolean, description: "It is the tenant's own override, as it always is with a self-service token" }
                for: { $ref: "#/components/schemas/For" }
                reason: { type: string }
      responses: *changed
    delete:
      summary: End the limit's override that lies on top, so the temporary ones go first
      parameters:
        - $ref: "#/components/parameters/reason"
        - &endWhere { name: where, in: query, description: As the override has it, schema: { type: string, examples: [project=web] } }
        - { name: self_service, in: query, description: End the tenant's own override, schema: { type: boolean } }
      responses: *changed

  /pools:
    get:
      summary: The domain's shared limits, each with its present size in this region
      parameters: [$ref: "#/components/parameters/domain"]
      responses:
        "200": { description: OK, content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Pool" } } } } }
        default: { $ref: "#/components/responses/Error" }

  /pools/{limit}/override:
    parameters:
      - { name: limit, in: path, required: true, description: A shared limit, schema: { type: string } }
      - $ref: "#/components/parameters/domain"
    put:
      summary: Change a shared limit's size for all clients. A pool with `adapt` still shrinks from the new size
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [value]
              properties:
                value: *newSize
                where: *onlyWhere
                for: { $ref: "#/components/schemas/For" }
                reason: { type: string }
      responses: *changed
    delete:
      summary: End the shared limit's override that lies on top, so the temporary ones go first
      parameters:
        - $ref: "#/components/parameters/reason"
        - *endWhere
      responses: *changed

  /tenants/{tenant}/credits/{limit}:
    post:
      summary: Add to a tenant's balance. A repeat with the same ID and amount changes nothing
      parameters:
        - $ref: "#/components/parameters/tenant"
        - { name: limit, in: path, required: true, schema: { type: string } }
        - $ref: "#/components/parameters/domain"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount, id]
              properties:
                amount:
                  type: [string, number]
                  description: Money needs its symbol or its meter's name. A correction is negative.
                  examples: [$25, 25.50 usd, -$5, 1000]
                id: { type: [string, integer], examples: [invoice-1042] }
                reason: { type: string }
      responses: *changed

  /block:
    post:
      summary: Refuse a client's or a tier's calls, to one endpoint or to all. A longer block stays
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody: { $ref: "#/components/requestBodies/Block" }
      responses: *changed

  /unblock:
    post:
      summary: End the block of that endpoint, or with no endpoint all of the client's or tier's
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody: { $ref: "#/components/requestBodies/Block" }
      responses: *changed

  /exceptions:
    get:
      summary: The blocks and overrides in force, those that end soonest first
      parameters:
        - $ref: "#/components/parameters/domain"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/count"
        - $ref: "#/components/parameters/skip"
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Exceptions" } } } }
        default: { $ref: "#/components/responses/Error" }

  /audit:
    get:
      summary: Changes, newest first
      parameters:
        - $ref: "#/components/parameters/domain"
        - { name: subject, in: query, description: "A client, or tier:NAME", schema: { type: string } }
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/count"
        - $ref: "#/components/parameters/skip"
      responses:
        "200": { description: OK, content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Change" } } } } }
        default: { $ref: "#/components/responses/Error" }

  /import:
    post:
      summary: Add and change tenants from CSV or JSON Lines. With a bad row, nothing is changed
      parameters: [$ref: "#/components/parameters/domain", $ref: "#/components/parameters/reason"]
      requestBody: { required: true, content: { text/csv: {}, application/jsonl: {} } }
      responses:
        "200":
          description: A line for each step. The import has succeeded only if the last has `finished`.
          content: { application/jsonl: { schema: { $ref: "#/components/schemas/Progress" } } }
        default: { $ref: "#/components/responses/Error" }

  /export:
    get:
      summary: The directory's tenants, as /import takes them
      parameters:
        - $ref: "#/components/parameters/domain"
        - { name: format, in: query, schema: { enum: [csv, jsonl], default: csv } }
      responses:
        "200": { description: OK, content: { text/csv: {}, application/jsonl: {} } }
        default: { $ref: "#/components/responses/Error" }

  /backup:
    get:
      summary: A backup of all that is stored, for all domains. It needs a full token that is not narrowed to a domain
      responses:
        "200":
          description: The file. If the store fails meanwhile, it ends early. `weir backup` checks that it is whole.
          content: { application/octet-stream: {} }
        default: { $ref: "#/components/responses/Error" }

  /restore:
    post:
      summary: Merge a backup of up to 64 MiB into the store. It is safe to repeat, and a damaged file changes nothing
      description: It needs a full token that is not narrowed to a domain. `weir restore` takes a file of any size.
      parameters: [$ref: "#/components/parameters/reason"]
      requestBody: { required: true, content: { application/octet-stream: {} } }
      responses:
        "200":
          description: OK
          content:
            application/json:
              schema:
                type: object
                properties:
                  changed_records: { type: integer }
                  newer_records: { type: integer, description: "Left out, because the store has a newer version that differs" }
                  newer_subjects: { type: array, items: { type: string }, description: The first ten of those }
        default: { $ref: "#/components/responses/Error" }

  /openapi.yaml:
    get:
      summary: This file
      responses: { "200": { description: OK } }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }

  parameters:
    domain: { name: domain, in: query, description: "Default: the only one, or else api", schema: { type: string } }
    window: { name: window, in: query, schema: { enum: [5m, 1h, 24h, 30d], default: 1h } }
    count: { name: count, in: query, description: "At most 10,000, except for tenants", schema: { type: integer, default: 50 } }
    skip: { name: skip, in: query, schema: { type: integer, default: 0 } }
    search: { name: search, in: query, description: "Words that must all occur, whatever their letter case and accents", schema: { type: string } }
    usageTenant: { name: tenant, in: query, description: "Default: all tenants", schema: { type: string } }
    usageBy: { name: by, in: query, description: "Any of tenant, day, month and the attributes under the policy's `history`, separated by commas", schema: { type: string, default: "tenant,day" } }
    usageFrom: { name: from, in: query, description: "The first day or month. Default: 30 days up to `to`", schema: { type: string, examples: ["2027-03-01", "2027-03"] } }
    usageTo: { name: to, in: query, description: "The last day or month, which is included. Default: today", schema: { type: string } }
    usagePartial: { name: partial, in: query, description: "Leaves out the regions that cannot be read. Without it, the answer is then a 503", schema: { type: boolean, default: false } }
    reason: { name: reason, in: query, schema: { type: string } }
    tenant: { name: tenant, in: path, required: true, description: "As a client is named", schema: { type: string } }
    client:
      name: client
      in: path
      required: true
      description: As /top and the metrics name it. That is a tenant, an IP address, a network, key:HASH or anonymous.
      schema: { type: string }

  headers:
    MissingRegions:
      description: The regions that are cut off or have never been heard. It is left out if there are none.
      schema: { type: string, examples: ["ap, us"] }

  requestBodies:
    Block:
      required: true
      content:
        application/json:
          schema:
            type: object
            description: One of client and tier.
            properties:
              client: { type: string }
              tier: { type: string }
              endpoint: { type: string }
              for: { $ref: "#/components/schemas/For" }
              keep_endpoints: { type: boolean, description: "For an unblock with no endpoint: end only the block of all endpoints" }
              reason: { type: string }

  responses:
    Changes:
      description: >
        The new entries of the audit log. A call that asks for what holds already has none. A block
        that meets a longer one gets an entry with a warning and no facts, which is not logged.
      content:
        application/json:
          schema:
            type: array
            items:
              allOf:
                - $ref: "#/components/schemas/Change"
                - type: object
                  properties:
                    holds: { type: array, items: { type: string }, description: What holds afterwards }
                    warnings: { type: array, items: { type: string }, description: Why it may not do what was meant }
    Error:
      description: >
        400 for a mistake, 401 without a valid token, 403 for what the token may not do or while the API
        is off, 404 for what does not exist, 405 for another method, 408 for a body that stalls, 409 for
        a tenant that exists or a credit's ID with another amount,
        413 for too large a body, 429 for one wrong token too many, and 503 if
        the store failed or a region's usage cannot be read. After a 503 the change may still have been made.
      content: { application/json: { schema: { type: object, required: [error], properties: { error: { type: string } } } } }

  schemas:
    For: { type: string, description: How long it holds. Without it there is no end., examples: [30min, 2h, 7d] }
    Pairs:
      type: [object, string]
      description: Attributes by name. In a string, a value that holds a comma, a semicolon or = has double quotes around it.
      additionalProperties: { type: string }
      examples: [{ project: web }, "model=large,project=web"]
    Until: { type: [string, "null"], format: date-time }
    Source:
      enum: [directory, policy, default, calls]
      description: "`policy` is the tenant's entry in the YAML, `default` the domain's setting, and `calls` its latest call."

    Status:
      type: object
      properties:
        version: { type: string }
        now: { type: string, format: date-time }
        who: { type: string, description: The token's name }
        role: { enum: [read, full, self-service] }
        can_change: { type: boolean, description: It is a full token }
        store: { type: string, examples: [embedded, Redis, Redis Cluster] }
        store_up: { type: boolean }
        region: &region { type: [string, "null"], description: This region's name. Null if it has no peers }
        missing_regions: { type: array, items: { type: string }, description: The regions that are cut off or have never been heard }
        policy_problems:
          type: array
          description: Why this replica's latest policy did not load. Empty if it did, and for a self-service or narrowed token.
          items:
            type: object
            properties:
              file: { type: string }
              line: { type: [integer, "null"] }
              cause: { type: string }
              suggestion: { type: string }
        domains:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              has_descriptors:
                type: boolean
                description: In envoyproxy/ratelimit's format, for which there are only /policy, /traffic and /top
              keeps_history: { type: boolean, description: Whether /usage has anything for it }
              tiers: { type: array, items: { type: string } }
              endpoints: { type: array, items: { type: string } }
              warnings: { type: array, items: { type: string }, description: "Tiers, overrides and blocks that have no effect" }

    UsageHistory:
      type: object
      properties:
        from: { type: string, format: date }
        to: { type: string, format: date }
        timezone: { type: string, description: "The tenant's, or for all tenants the policy's. A tenant's days are always in its own" }
        by: { type: array, items: { type: string } }
        missing_regions: { type: array, items: { type: string }, description: The regions whose usage the rows lack. Empty without `partial` }
        columns:
          type: array
          description: "The numbers that each row has: requests, refusals, each meter, and NAME_overage for what went over a soft limit"
          items:
            type: object
            properties:
              name: { type: string }
              symbol: { type: string, description: Empty unless it is money }
              decimals: { type: integer, description: "With 6, its numbers are millionths" }
        rows:
          type: array
          description: Sorted by the values under `by`. An attribute that the calls lacked is null.
          items: { type: object, additionalProperties: { type: [string, integer, "null"] } }

    Examination:
      type: object
      properties:
        has_fault: { type: boolean }
        store: { type: string }
        findings:
          type: array
          description: Faults first.
          items:
            type: object
            properties:
              severity: { enum: [fault, warning] }
              check:
                enum: [policy-not-loaded, policies-differ, tokens-not-loaded, lease-missing, attribute-missing, unknown-domain, unknown-meter,
                  unknown-endpoint, unknown-tier, method-missing, identity-missing, caller-token, invalid-calls, overloaded,
                  replicas-unchecked, no-traffic, lost-tier, idle-override, idle-block, redis-down, redis-slow, redis-evicts, redis-persistence,
                  history-waiting, history-lost, region-unheard, region-cut-off, region-directory, region-joining, region-backlog]
              domain: { type: [string, "null"] }
              summary: { type: string }
              remedy: { type: string, description: What to do }
        replicas:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              version: { type: string }
              policy: { type: [string, "null"], description: A fingerprint of the policy in force }
        unchecked_replicas: { type: integer, description: Those that are running and have published no report }
        region: *region
        peers:
          type: array
          description: The other regions, by name.
          items:
            type: object
            properties:
              name: { type: string }
              is_heard: { type: boolean, description: False if it is cut off or has never been heard }
              lag_ms: { type: [integer, "null"], description: How far this region is behind its charges. Null if it has never been heard }
              backlog_ms: { type: integer, description: The age of the oldest charge that it has yet to read from this region }
              backlog_bytes: { type: integer, description: What waits for it in this region's Redis. 0 while it keeps up }

    Found:
      type: object
      properties:
        client: { type: [string, "null"], description: "Null for a tenant that is not listed and has left no trace" }
        is_key: { type: boolean }
        revoked_key: &revoked { type: [string, "null"], description: "The start of the hash of the key that named the tenant, if it is revoked" }
        similar: { type: array, items: { $ref: "#/components/schemas/Tenant" } }

    Sentences:
      type: array
      items:
        type: object
        properties:
          name: { type: string }
          sentence: { type: string }
          note: { type: [string, "null"], description: How it meets the limits of the same name elsewhere }

    Policy:
      type: object
      properties:
        default_tier: { type: [string, "null"] }
        shadow: { type: [string, "null"], description: "What is not enforced, if the whole policy is in shadow" }
        sections:
          type: array
          items:
            type: object
            properties:
              kind: { enum: [limits, tier, shared, descriptors] }
              tier: { type: [string, "null"] }
              limits: { $ref: "#/components/schemas/Sentences" }
        tenants:
          type: array
          description: Those with limits or settings of their own, each titled with its name.
          items: &group
            type: object
            properties: { title: { type: string }, rows: { $ref: "#/components/schemas/Sentences" } }
        others: { type: array, items: *group, description: "The endpoints, the prices, the allow and deny lists, and the settings" }
        omitted: { type: integer, description: "Limits, endpoints and tenants past the first 2,000" }

    Traffic:
      type: object
      properties:
        step_seconds: { type: integer }
        points:
          type: array
          description: Oldest first, with no gaps, from where the lists of /top begin. The last is still filling.
          items:
            type: object
            properties:
              at: { type: string, format: date-time }
              allowed: { type: integer }
              limited: { type: integer }
              shadow: { type: integer, description: "Allowed, but a limit in shadow would have refused them" }

    Refusals:
      type: object
      properties:
        client: { type: string }
        calls: { type: integer, description: "The refused calls in that time, with all of each sum whose hour reaches into it" }
        total: { type: integer, description: How many rows there are without `count` }
        is_complete: { type: boolean, description: False if calls may have been dropped and not even summed }
        notes: { type: array, items: { type: string }, description: Sentences on what was summed or dropped }
        refusals:
          type: array
          description: Newest first. A sum comes before the listed calls of its hour, and does not count them.
          items:
            type: object
            required: [at, calls, limit]
            properties:
              at: { type: string, format: date-time }
              until: { type: string, format: date-time, description: Only a sum has it }
              calls: { type: integer }
              limit: { type: string }
              endpoint: { type: string }
              usage: { type: object, properties: { used: { type: integer }, size: { type: integer }, text: { type: string } } }
              per: { type: object, additionalProperties: { type: string } }
              request_id: { type: string }

    TopRow:
      type: object
      properties:
        client: { type: string }
        endpoint: { type: [string, "null"] }
        limit: { type: string }
        value: { type: integer, description: "Calls, or for `near` the highest percentage used" }

    Client:
      type: object
      description: A self-service token gets only client, is_listed, tier, timezone, cycle_day, keys, limits, overrides and unreadable.
      properties:
        client: { type: string }
        is_tenant: { type: boolean, description: "Only a tenant has settings, keys and overrides" }
        is_listed: { type: boolean, description: The policy or the directory has it as a tenant }
        is_removable: { type: boolean, description: "The directory has settings, keys or overrides for it" }
        verdict: { $ref: "#/components/schemas/Verdict" }
        revoked_key: *revoked
        similar: { type: array, items: { $ref: "#/components/schemas/Tenant" }, description: Only where the verdict is `unseen` }
        calls_bring_tier: { type: boolean }
        preview_tier: { type: [string, "null"], description: "The tier that `limits` is of, if not its own" }
        tier: &setting
          type: object
          properties: { value: { type: [string, "null"] }, from: { $ref: "#/components/schemas/Source" } }
        timezone: *setting
        cycle_day:
          type: object
          properties: { value: { type: integer }, from: { $ref: "#/components/schemas/Source" } }
        keys:
          type: array
          items:
            type: object
            properties:
              key: { type: string, description: "sha256: and the hash" }
              from: { $ref: "#/components/schemas/Source" }
              revoked: { type: boolean }
              attributes: &attributes { type: object, additionalProperties: { type: string }, description: A secret is given as its hash }
              self_service: { type: boolean, description: The tenant has chosen its attributes }
        limits:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              sentence: { type: string }
              from: { type: string, examples: [limits, tier pro, tenant acme, shared, override, self-service, credits] }
              shared: { type: boolean }
              can_reset: { type: boolean, description: A reset of this client clears it }
              shadow: { type: boolean }
              soft: { type: boolean }
              is_balance: { type: boolean }
              size: &size { type: [integer, "null"], description: "Null where it is unlimited. For a balance, the sum of its credits." }
              written: &written
                type: [object, "null"]
                description: The amounts as text, such as $12.50, for a meter that has a symbol or decimals.
                properties:
                  symbol: { type: string }
                  decimals: { type: integer, description: "With 6, the limit's numbers are millionths" }
                  size: { type: string }
                  used: { type: [string, "null"] }
                  remaining: { type: [string, "null"] }
                  overage: { type: [string, "null"] }
              usage: &usage
                type: [object, "null"]
                description: For a shared limit, that of all clients. Null for a limit that is listed by value, for what is not counted, and while the store is away.
                properties:
                  used: { type: integer, description: It can be above the size }
                  overage: { type: integer, description: How far it is above the size }
                  reset_after_ms: { type: integer, description: Until nothing is used. 0 for a balance }
                  exceeded: { type: boolean, description: The next call would be refused }
                  shrunk_to: { type: [string, "null"], description: The present size of a pool that has shrunk, examples: [350/second] }
                  in_cooldown: { type: boolean }
                  retry_after_ms: { type: [integer, "null"] }
              per: { type: array, items: { type: string } }
              total_values: { type: integer, description: "The values that were read, of which `values` has the fullest" }
              values:
                type: array
                items:
                  type: object
                  properties:
                    where: { type: [string, "null"], description: As an override takes it. Null for the calls that lack an attribute under `per` }
                    attributes: *attributes
                    sentence: { type: string }
                    from: { type: string }
                    size: *size
                    written: *written
                    usage: *usage
        overrides: { type: array, items: { $ref: "#/components/schemas/Override" } }
        blocks: { type: array, items: { $ref: "#/components/schemas/Block" }, description: "Its own, its networks' and its tier's" }
        refusals: { type: array, items: { $ref: "#/components/schemas/TopRow" } }
        unreadable: { type: array, items: { enum: [usage, refusals] }, description: What is missing because the store did not answer }
        notes: { type: array, items: { type: string } }

    Verdict:
      type: object
      properties:
        state:
          enum: [refused, was_refused, revoked, allowed, unseen, unknown]
          description: >
            `was_refused` has only causes that are history. `revoked` is for a tenant that was named by a key
            which it has revoked. `unseen` is allowed, for a tenant that is not listed and has left no trace.
        headline: { type: string, description: It follows the client's name }
        detail: { type: string }
        causes:
          type: array
          items:
            type: object
            properties:
              limit: { type: string, description: "A limit, or block, deny, conflicting-identity, no-price or revoked-key" }
              last_refused_at: { type: [string, "null"], format: date-time, description: Only for a cause that is history }
              where: { type: [string, "null"], description: "The values whose size refuses the call, if that is not the whole limit's" }
              all_calls: { type: boolean, description: It refuses even a request with no endpoint and no other attribute }
              retry_after_ms: { type: [integer, "null"] }
              headline: { type: string }
              detail: { type: string }
              remedies: { type: array, items: { enum: [reset, override, credit, tier, unblock] } }
              block:
                type: [object, "null"]
                properties: { subject: { type: string }, endpoint: { type: [string, "null"] } }

    Pool:
      type: object
      properties:
        name: { type: string }
        sentence: { type: string }
        per: { type: array, items: { type: string } }
        adapts: { type: boolean, description: It has `adapt` }
        is_overridden: { type: boolean, description: An override gives its full size }
        size: { type: [integer, "null"], description: "Below `full_size` while it has shrunk. With `per`, always the full size. Null where it is unlimited" }
        full_size: { type: [integer, "null"], description: "The policy's size, or the override's. Null where it is unlimited" }
        used: { type: [integer, "null"], description: "Null with `per`, and where it is unlimited" }
        written:
          type: object
          description: The amounts as text, such as 1000/second.
          properties:
            size: { type: string }
            full_size: { type: string }
            in_policy: { type: string, description: The size without any override }
            used: { type: [string, "null"] }

    Override:
      type: object
      properties:
        subject: { type: string, description: "A tenant, or empty for a shared limit" }
        shared: { type: boolean, description: "It resizes a shared limit, and is ended at /pools/{limit}/override" }
        limit: { type: string }
        where: { type: [string, "null"], description: Null for all values }
        self_service: { type: boolean }
        value: { type: string }
        until: { $ref: "#/components/schemas/Until" }
        reason: { type: string }
        is_covered: { type: boolean, description: A temporary one lies over it }
        no_effect: &idle { type: [string, "null"], description: "Why it has no effect, if it has none" }

    Block:
      type: object
      properties:
        subject: { type: string, description: "A client, or tier:NAME" }
        endpoint: { type: [string, "null"] }
        until: { $ref: "#/components/schemas/Until" }
        reason: { type: string }
        no_effect: *idle

    Exceptions:
      type: object
      properties:
        overrides: { type: array, items: { $ref: "#/components/schemas/Override" } }
        blocks: { type: array, items: { $ref: "#/components/schemas/Block" } }
        total_overrides: { type: integer }
        total_blocks: { type: integer }

    Tenants:
      type: object
      properties:
        total: { type: integer, description: "Of those that match, on all pages" }
        next: { type: [string, "null"] }
        tenants: { type: array, items: { $ref: "#/components/schemas/Tenant" } }

    Tenant:
      type: object
      properties:
        tenant: { type: string }
        tier: { type: [string, "null"] }
        from: { $ref: "#/components/schemas/Source" }

    Change:
      type: object
      properties:
        at: { type: string, format: date-time }
        who: { type: string }
        action:
          enum: [tenant set, tenant remove, key add, key revoke, override, override end, credit, block, unblock, reset, import, restore]
        subject: { type: string, description: "A client, tier:NAME, or empty for a shared limit or the directory as a whole" }
        reason: { type: string }
        before: &facts
          type: object
          description: What differs, in words. What is in only one of the two was added or removed.
          additionalProperties: { type: string }
          examples: [{ tier: free, "temporary override minute": "1000/minute until 2027-01-01T12:00:00Z" }]
        after: *facts

    Progress:
      type: object
      properties:
        rows: { type: integer }
        done: { type: integer }
        changed: { type: integer, description: Tenants so far }
        ignored_columns: { type: array, items: { type: string } }
        revoked_keys: { type: integer, description: Keys left out because they are revoked }
        keys_of_others: { type: integer, description: Keys not revoked because another tenant has them }
        ended_overrides: { type: integer, description: Overrides that ended because a new tier gives more }
        idle_overrides: { type: integer, description: The file's overrides that have no effect in their tenants' tiers }
        lowering_overrides: { type: integer, description: The file's overrides that can keep a tenant below its tier }
        balances_already_open: { type: integer, description: Opening balances left out because there are credits }
        finished: { type: boolean }
        error: { type: [string, "null"] }
