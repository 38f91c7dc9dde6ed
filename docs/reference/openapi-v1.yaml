openapi: 3.1.0
info:
  title: Weir service API
  version: "1"
  description: >
    Served on the HTTP port, for services that ask before they do costly work. These are the methods of
    weir.v1.Limiter in proto3 JSON. A field of a request may also be spelled as in weir.proto, like `dry_run`.
    An unknown field in a request is an error. Answers may gain fields, so ignore those that you do not know.
servers: [{ url: "http://127.0.0.1:8080" }]
security: [{}, { token: [] }]

paths:
  /v1/check:
    post:
      operationId: check
      summary: Ask for a request, and for amounts of meters. A paced call returns at its turn
      parameters: &parameters [$ref: "#/components/parameters/timeout"]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/CheckRequest" }
            example: { domain: api, attributes: { tenant: globex }, hits: 2 }
      responses: &decided
        "200": { $ref: "#/components/responses/Allowed" }
        "429": { $ref: "#/components/responses/Refused" }
        "400": { $ref: "#/components/responses/Invalid" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/UnknownDomain" }
        default: { $ref: "#/components/responses/Error" }

  /v1/reserve:
    post:
      operationId: reserve
      summary: Check, and charge the amounts of `meters` as estimates. The answer has the reservation
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/CheckRequest" }
            example: { domain: llm, attributes: { tenant: globex }, meters: { tokens: 500 } }
      responses: *decided

  /v1/settle:
    post:
      operationId: settle
      summary: Record what was really used, even into debt, in place of a reservation's estimates
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SettleRequest" }
            example: { domain: llm, attributes: { tenant: globex }, reservation: 01253134de0c4d9881e2cd25baa2bdf8, meters: { tokens: 320 } }
      responses: &reported
        "200": { $ref: "#/components/responses/Allowed" }
        "400": { $ref: "#/components/responses/Invalid" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/UnknownDomain" }
        default: { $ref: "#/components/responses/Error" }

  /v1/refund:
    post:
      operationId: refund
      summary: Give hits or amounts back, but never more than were used
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/RefundRequest" }
            example: { domain: api, attributes: { tenant: globex }, hits: 1, idempotencyKey: refund-1042 }
      responses: *reported

  /v1/acquire:
    post:
      operationId: acquire
      summary: Check, and take a place under `concurrent` limits and a hit that can come back under limits with `count`
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/AcquireRequest" }
            example: { domain: jobs, attributes: { tenant: globex, endpoint: export }, lease: job-17 }
      responses: *decided

  /v1/renew:
    post:
      operationId: renew
      summary: Extend a lease. One that has ended is taken again if there is room
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/LeaseRequest" }
            example: { domain: jobs, attributes: { tenant: globex, endpoint: export }, lease: job-17 }
      responses: *decided

  /v1/release:
    post:
      operationId: release
      summary: End a lease. Under a limit with `count`, a status that does not count gives the hit back
      description: A pool with `adapt` learns from the status and the duration.
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/LeaseRequest" }
            example: { domain: jobs, attributes: { tenant: globex, endpoint: export }, lease: job-17, status: 200, durationMs: 420 }
      responses: *reported

  /v1/usage:
    post:
      operationId: getUsage
      summary: Read a client's limits on all endpoints. It charges nothing
      parameters: *parameters
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/UsageRequest" }
            example: { domain: api, attributes: { tenant: globex } }
      responses:
        "200": { description: OK, content: { application/json: { schema: { $ref: "#/components/schemas/Usage" } } } }
        "400": { $ref: "#/components/responses/Invalid" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/UnknownDomain" }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    token: { type: apiKey, in: header, name: Weir-Token, description: Needed if Weir was started with --caller-token. }

  parameters:
    timeout:
      name: Weir-Timeout
      in: header
      description: How long the caller waits. Weir answers within nine tenths of it, also for a paced call.
      schema: { type: string, examples: [500ms, 2s] }

  responses:
    Allowed:
      description: The call is allowed. The response also has the decision's `headers`.
      content: { application/json: { schema: { $ref: "#/components/schemas/Decision" } } }
    Refused:
      description: The call is refused, and nothing is charged. The response also has the decision's `headers`.
      content: { application/json: { schema: { $ref: "#/components/schemas/Decision" } } }
    Invalid:
      description: The request is not valid, and nothing is charged.
      content: &cause { text/plain: { schema: { type: string } } }
    Unauthenticated: { description: The token is missing or wrong., content: *cause }
    UnknownDomain: { description: No policy has the domain., content: *cause }
    Error: { description: "503 if Weir is overloaded or not ready, and 413 if the request is over 4 MiB.", content: *cause }

  schemas:
    Attributes:
      type: object
      description: Who makes the call and what it is for, such as `tenant`, `api_key`, `remote_address` or `endpoint`.
      additionalProperties: { type: string }
    Amount:
      description: A whole number up to 2^53, which may be in quotes.
      oneOf: [{ type: integer, minimum: 0, maximum: 9007199254740992 }, $ref: "#/components/schemas/Number"]
    Meters:
      type: object
      description: Amounts by the name of their meter.
      additionalProperties: { $ref: "#/components/schemas/Amount" }
    IdempotencyKey:
      type: string
      description: The same call with the same key is charged once, however often it is sent within ten minutes.
    Number: { type: string, format: uint64, pattern: "^[0-9]+$", description: A 64-bit number in quotes. }

    CheckRequest:
      type: object
      required: [domain]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes" }
        hits: { $ref: "#/components/schemas/Amount", description: "How many requests it counts as. Unset means 1, and 0 asks whether one would pass." }
        meters: { $ref: "#/components/schemas/Meters" }
        dryRun: { type: boolean, description: "Answer at once, and change nothing." }
        idempotencyKey: { $ref: "#/components/schemas/IdempotencyKey" }
    SettleRequest:
      type: object
      required: [domain, meters]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes" }
        reservation: { type: string, description: "Without one, the amounts are simply added. With one, it is its own idempotency key." }
        meters: { $ref: "#/components/schemas/Meters" }
        idempotencyKey: { $ref: "#/components/schemas/IdempotencyKey" }
    RefundRequest:
      type: object
      description: It needs `hits` or `meters`.
      required: [domain]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes" }
        hits: { $ref: "#/components/schemas/Amount" }
        meters: { $ref: "#/components/schemas/Meters" }
        idempotencyKey: { $ref: "#/components/schemas/IdempotencyKey" }
    AcquireRequest:
      type: object
      required: [domain]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes" }
        hits: { $ref: "#/components/schemas/Amount", description: As in a check. }
        meters: { $ref: "#/components/schemas/Meters" }
        lease: { type: string, description: "An ID of the caller's own. Without one, Weir makes it." }
        idempotencyKey: { $ref: "#/components/schemas/IdempotencyKey" }
    LeaseRequest:
      type: object
      required: [domain, lease]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes", description: The same as when the lease was acquired. }
        lease: { type: string }
        status: { type: integer, minimum: 0, description: "For a release: the HTTP status of the response. 0 means unknown, which leaves the hit." }
        durationMs: { type: integer, minimum: 0, maximum: 4294967295, description: "For a release: how long the response took, for pools with `adapt`. 0 means unknown." }
    UsageRequest:
      type: object
      required: [domain]
      properties:
        domain: { type: string }
        attributes: { $ref: "#/components/schemas/Attributes" }

    Decision:
      type: object
      required: [allowed, client, tier, limits, refusedBy, detail, delayMs, reservation, lease, leaseMs, headers, problem, degraded, expectsRelease]
      properties:
        allowed: { type: boolean }
        client: { type: string }
        tier: { type: string }
        limits: { type: array, items: { $ref: "#/components/schemas/Limit" }, description: "Every limit that the call met, as the call left it." }
        refusedBy: { type: string, description: "On a refusal, the limit's name." }
        detail: { type: string, description: "On a refusal, a sentence for people." }
        retryAfterMs: { $ref: "#/components/schemas/Number", description: After this long a refused call passes. It is missing if waiting will not help. }
        delayMs: { $ref: "#/components/schemas/Number", description: "How long the call was held for its turn, or in a dry run would be." }
        reservation: { type: string }
        lease: { type: string }
        leaseMs: { $ref: "#/components/schemas/Number", description: The lease ends after this long unless it is renewed. It is 0 if no `concurrent` limit applies. }
        headers: { type: object, additionalProperties: { type: string }, description: The HTTP headers for the end client. }
        problem: { type: string, description: "On a refusal, a body in application/problem+json for the end client." }
        degraded: { type: boolean, description: "Redis was slow or away, so the replica decided by its own share of the limits." }
        expectsRelease: { type: boolean, description: "The call took a place, or a hit under a limit with `count` or `adapt`. Only then need you release the lease." }
    Usage:
      type: object
      required: [client, tier, limits, degraded]
      properties:
        client: { type: string }
        tier: { type: string }
        limits: { type: array, items: { $ref: "#/components/schemas/Limit" } }
        degraded: { type: boolean, description: "Redis was slow or away, so the usage is the replica's estimate." }
    Limit:
      type: object
      required: [name, kind, meter, description, size, used, remaining, resetAfterMs, exceeded, shadow, shared]
      properties:
        name: { type: string }
        kind: { type: string, enum: [SLIDING_WINDOW, TOKEN_BUCKET, QUOTA, PACE, CONCURRENT, BALANCE] }
        meter: { type: string, description: It is empty for a limit on requests. }
        description: { type: string, examples: [60 in any minute] }
        size: { $ref: "#/components/schemas/Number" }
        used: { $ref: "#/components/schemas/Number", description: It is above the size when the client is in debt. }
        remaining: { $ref: "#/components/schemas/Number" }
        resetAfterMs: { $ref: "#/components/schemas/Number", description: The time until nothing is used. }
        exceeded: { type: boolean, description: "The limit has no room for this call. In shadow, that refuses nothing." }
        retryAfterMs: { $ref: "#/components/schemas/Number", description: The time until it has room. }
        shadow: { type: boolean }
        shared: { type: boolean }
        overage: { $ref: "#/components/schemas/Number", description: How far the usage is above the size. Only a soft limit has it. }
        written:
          type: object
          description: The amounts as people read them. Only a limit whose meter has a symbol or decimals has it.
          required: [symbol, decimals, size, used, remaining, overage]
          properties:
            symbol: { type: string }
            decimals: { type: integer, description: "With 6, the numbers of the limit are millionths." }
            size: { type: string, examples: [$100] }
            used: { type: string, examples: [$12.50] }
            remaining: { type: string }
            overage: { type: string }
