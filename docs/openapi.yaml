openapi: 3.1.0
info:
  title: Weir admin API
  version: "1"
  description: >
    Served on the admin port. Every call needs a token, and any call but a GET needs a full one.
    A change is durable when it is answered, and holds on all replicas within a second.
    Its `reason` may be in the body or the query, and its query takes nothing else but `domain`.
servers: [{ url: "http://127.0.0.1:6070/api" }]
security: [{ token: [] }]

paths:
  /status:
    get:
      summary: Who you are, the store, and the names that each domain defines
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } } }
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

  /clients/{client}:
    get:
      summary: A client's settings with their sources, its live usage, and its refusals of the last hour
      parameters:
        - $ref: "#/components/parameters/client"
        - $ref: "#/components/parameters/domain"
        - { name: tier, in: query, description: For a tenant whose tier comes with its calls, schema: { type: string } }
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Client" } } } }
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
        - { name: search, in: query, description: Part of a name, schema: { type: string } }
        - { name: tier, in: query, schema: { type: string } }
        - { name: after, in: query, description: The `next` of the page before, schema: { type: string } }
        - $ref: "#/components/parameters/count"
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Tenants" } } } }
        default: { $ref: "#/components/responses/Error" }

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
      summary: Remove a tenant's settings, keys and overrides from the directory. Blocks and revocations stay
      parameters: [$ref: "#/components/parameters/reason"]
      responses: *changed

  /tenants/{tenant}/keys:
    post:
      summary: Give a tenant an API key. Only its SHA-256 is kept
      parameters: [$ref: "#/components/parameters/tenant", $ref: "#/components/parameters/domain"]
      requestBody: { $ref: "#/components/requestBodies/Key" }
      responses: *changed

  /keys/revoke:
    post:
      summary: Revoke an API key, also one that the policy lists
      parameters: [$ref: "#/components/parameters/domain"]
      requestBody: { $ref: "#/components/requestBodies/Key" }
      responses: *changed

  /tenants/{tenant}/overrides/{limit}:
    parameters:
      - $ref: "#/components/parameters/tenant"
      - { name: limit, in: path, required: true, schema: { type: string } }
      - $ref: "#/components/parameters/domain"
    put:
      summary: Change a limit's size for one tenant. One with `for` lies over one without
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [value]
              properties:
                value: { type: [string, integer], examples: [1000/min, 5000, unlimited] }
                for: { $ref: "#/components/schemas/For" }
                reason: { type: string }
      responses: *changed
    delete:
      summary: End a limit's temporary override, or if it has none its lasting one
      parameters: [$ref: "#/components/parameters/reason"]
      responses: *changed

  /block:
    post:
      summary: Refuse a client's or a tier's calls, to one endpoint or to all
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
      parameters: [$ref: "#/components/parameters/domain", $ref: "#/components/parameters/count"]
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Exceptions" } } } }
        default: { $ref: "#/components/responses/Error" }

  /audit:
    get:
      summary: Changes, newest first
      parameters:
        - $ref: "#/components/parameters/domain"
        - { name: subject, in: query, description: "A client, or tier:NAME", schema: { type: string } }
        - $ref: "#/components/parameters/count"
        - { name: skip, in: query, schema: { type: integer, default: 0 } }
      responses: *changed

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
    reason: { name: reason, in: query, schema: { type: string } }
    tenant: { name: tenant, in: path, required: true, description: "As a client is named", schema: { type: string } }
    client:
      name: client
      in: path
      required: true
      description: As /top and the metrics name it. That is a tenant, an IP address, key:HASH or anonymous.
      schema: { type: string }

  requestBodies:
    Key:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [key]
            properties:
              key: { type: string, description: "The key, or sha256: and its hash" }
              reason: { type: string }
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
              reason: { type: string }

  responses:
    Changes:
      description: Entries of the audit log. A call that changed nothing has none.
      content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Change" } } } }
    Error:
      description: >
        400 for a mistake, 401 without a valid token, 403 with a read-only one or while the API is
        off, 404 for what does not exist, 405 for another method, 413 for too large a body, and 503 if
        the store failed. After a 503 the change may still have been made.
      content: { application/json: { schema: { type: object, required: [error], properties: { error: { type: string } } } } }

  schemas:
    For: { type: string, description: How long it holds. Without it there is no end., examples: [30min, 2h, 7d] }
    Until: { type: [string, "null"], format: date-time }
    Source:
      enum: [directory, policy, default]
      description: "`policy` is the tenant's entry in the YAML, and `default` is the domain's setting."

    Status:
      type: object
      properties:
        version: { type: string }
        who: { type: string, description: The token's name }
        can_change: { type: boolean }
        store: { type: string, examples: [embedded, Redis, Redis Cluster] }
        store_up: { type: boolean }
        domains:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              has_descriptors:
                type: boolean
                description: In envoyproxy/ratelimit's format, for which there are only /policy, /traffic and /top
              tiers: { type: array, items: { type: string } }
              endpoints: { type: array, items: { type: string } }
              warnings: { type: array, items: { type: string }, description: Such as tenants whose tier is gone }

    Policy:
      type: object
      properties:
        default_tier: { type: [string, "null"] }
        sections:
          type: array
          description: At most 2,000 limits in all. Those of single tenants are under /clients.
          items:
            type: object
            properties:
              kind: { enum: [limits, tier, shared, descriptors] }
              tier: { type: [string, "null"] }
              limits:
                type: array
                items: { type: object, properties: { name: { type: string }, sentence: { type: string } } }
        omitted: { type: integer }

    Traffic:
      type: object
      properties:
        step_seconds: { type: integer }
        points:
          type: array
          description: Oldest first, with no gaps. The last is still filling.
          items:
            type: object
            properties:
              at: { type: string, format: date-time }
              allowed: { type: integer }
              limited: { type: integer }
              shadow: { type: integer, description: "Allowed, but a limit in shadow would have refused them" }

    TopRow:
      type: object
      properties:
        client: { type: string }
        endpoint: { type: [string, "null"] }
        limit: { type: string }
        value: { type: integer, description: "Calls, or for `near` the highest percentage used" }

    Client:
      type: object
      properties:
        client: { type: string }
        is_tenant: { type: boolean, description: "Only a tenant has settings, keys and overrides" }
        is_listed: { type: boolean, description: The policy or the directory has it as a tenant }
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
        limits:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              sentence: { type: string }
              from: { type: string, examples: [limits, tier pro, tenant acme, shared, override] }
              shared: { type: boolean }
              shadow: { type: boolean }
              size: { type: integer }
              usage:
                type: [object, "null"]
                description: Null for a pool, for a limit with `per`, and while the store is away.
                properties:
                  used: { type: integer, description: It can be above the size }
                  reset_after_ms: { type: integer, description: Until nothing is used }
                  exceeded: { type: boolean, description: The next call would be refused }
                  retry_after_ms: { type: [integer, "null"] }
        overrides: { type: array, items: { $ref: "#/components/schemas/Override" } }
        blocks: { type: array, items: { $ref: "#/components/schemas/Block" }, description: Its own and its tier's }
        refusals: { type: array, items: { $ref: "#/components/schemas/TopRow" } }
        notes: { type: array, items: { type: string } }

    Override:
      type: object
      properties:
        subject: { type: string }
        limit: { type: string }
        value: { type: string }
        until: { $ref: "#/components/schemas/Until" }
        reason: { type: string }

    Block:
      type: object
      properties:
        subject: { type: string, description: "A client, or tier:NAME" }
        endpoint: { type: [string, "null"] }
        until: { $ref: "#/components/schemas/Until" }
        reason: { type: string }

    Exceptions:
      type: object
      properties:
        overrides: { type: array, items: { $ref: "#/components/schemas/Override" } }
        blocks: { type: array, items: { $ref: "#/components/schemas/Block" } }

    Tenants:
      type: object
      properties:
        total: { type: integer, description: "Of those that match, on all pages" }
        next: { type: [string, "null"] }
        tenants:
          type: array
          items:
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
          enum: [tenant set, tenant remove, key add, key revoke, override, override end, block, unblock, reset, import, restore]
        subject: { type: string, description: "A client, tier:NAME, or empty for the directory as a whole" }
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
        finished: { type: boolean }
        error: { type: [string, "null"] }
