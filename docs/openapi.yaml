openapi: 3.1.0
info:
  title: sluicegate
  version: 0.2.0
  description: The HTTP API of `sluicegate serve`. A token is needed only if the server was started with one.
  license: { name: MIT OR Apache-2.0, identifier: MIT OR Apache-2.0 }
servers:
  - url: http://127.0.0.1:7400
security:
  - adminToken: []
  - {}

paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide a request
      security: [{ token: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Question" }
            example: { attributes: { api: order, user: u1 }, cost: 1 }
      responses:
        "200": { $ref: "#/components/responses/Decision" }
        "429": { $ref: "#/components/responses/Decision" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/settle:
    post:
      operationId: settle
      summary: Set the final cost of the request that had this id
      security: [{ token: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Settle" }
            example: { id: order-1, cost: 0 }
      responses:
        "200": { $ref: "#/components/responses/Accepted" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/done:
    post:
      operationId: done
      summary: End a ticket
      security: [{ token: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Done" }
            example: { ticket: TICKET, outcome: ok, latency_ms: 12 }
      responses:
        "200": { $ref: "#/components/responses/Accepted" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/load:
    post:
      operationId: postLoad
      summary: Report the backend's load to adaptive rules
      security: [{ token: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Load" }
            example: { load: 0.7 }
      responses:
        "200": { $ref: "#/components/responses/Accepted" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/auth:
    get:
      operationId: auth
      summary: Forward auth, by this or any other method
      security: [{ gatewayToken: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Method" }
        - { $ref: "#/components/parameters/Uri" }
        - { $ref: "#/components/parameters/Host" }
        - { $ref: "#/components/parameters/For" }
      responses:
        "200": { $ref: "#/components/responses/Admitted" }
        "429": { $ref: "#/components/responses/Decision" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/auth/nginx:
    get:
      operationId: authNginx
      summary: Forward auth that refuses with 403
      security: [{ gatewayToken: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Method" }
        - { $ref: "#/components/parameters/Uri" }
        - { $ref: "#/components/parameters/Host" }
        - { $ref: "#/components/parameters/For" }
      responses:
        "200": { $ref: "#/components/responses/Admitted" }
        "403": { $ref: "#/components/responses/Refused" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/explain:
    post:
      operationId: explain
      summary: Show what each rule makes of a request, charging it only if asked to
      parameters:
        - { name: charge, in: query, schema: { type: boolean } }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Question" }
            example: { attributes: { api: order, user: u1 }, cost: 1 }
      responses:
        "200": { $ref: "#/components/responses/Explanation" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/keys/inspect:
    post:
      operationId: inspectKey
      summary: Look at one key
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Key" }
            example: { rule: orders, attributes: { user: u1 } }
      responses:
        "200": { $ref: "#/components/responses/KeyState" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/keys/reset:
    post:
      operationId: resetKey
      summary: Forget one key's usage
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Key" }
            example: { rule: orders, attributes: { user: u1 } }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/keys/limit:
    post:
      operationId: limitKey
      summary: Give a key a temporary limit, or a list of keys, all or none
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/KeyLimits" }
            example: { rule: orders, attributes: { user: u1 }, limit: 50/min, for: 2h }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/keys/unlimit:
    post:
      operationId: unlimitKey
      summary: End a key's temporary limit
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Key" }
            example: { rule: orders, attributes: { user: u1 } }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules:
    get:
      operationId: getRules
      summary: Read the rules in force, or an earlier version
      parameters:
        - { $ref: "#/components/parameters/Set" }
        - { name: version, in: query, schema: { type: integer } }
      responses:
        "200": { $ref: "#/components/responses/Rules" }
        default: { $ref: "#/components/responses/Failure" }
    put:
      operationId: putRules
      summary: Replace the rules, if the version in If-Match is still the latest
      parameters:
        - { $ref: "#/components/parameters/Set" }
        - { name: dry_run, in: query, schema: { type: boolean } }
        - { name: base, in: query, schema: { type: integer }, description: "With dry_run, the version to merge from." }
        - { name: note, in: query, schema: { type: string } }
        - { name: If-Match, in: header, schema: { type: string } }
      requestBody:
        required: true
        content:
          application/yaml:
            schema: { type: string }
            example: "rules: [{ name: orders, per: [user], limit: 10/min }]"
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules/history:
    get:
      operationId: history
      summary: List the versions of the rules, the latest first
      parameters:
        - { $ref: "#/components/parameters/Set" }
      responses:
        "200": { $ref: "#/components/responses/History" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules/diff:
    get:
      operationId: diff
      summary: Show how one version of the rules differs from another
      parameters:
        - { $ref: "#/components/parameters/Set" }
        - { name: from, in: query, required: true, description: 0 stands for no rules., schema: { type: integer }, example: 0 }
        - { name: to, in: query, required: true, schema: { type: integer }, example: 1 }
      responses:
        "200": { $ref: "#/components/responses/Diff" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules/rollback:
    post:
      operationId: rollback
      summary: Push an earlier version as a new one
      parameters:
        - { $ref: "#/components/parameters/Set" }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Rollback" }
            example: { to: 1 }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules/undo:
    post:
      operationId: undo
      summary: Take back what one version changed, and keep the later changes
      parameters:
        - { $ref: "#/components/parameters/Set" }
        - { name: dry_run, in: query, schema: { type: boolean } }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Undo" }
            example: { version: 2 }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rules/hand-over:
    post:
      operationId: handOver
      summary: Make the fleet follow this server's own rules
      parameters:
        - { $ref: "#/components/parameters/Set" }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/whoami:
    get:
      operationId: whoami
      summary: What the caller may do
      security: [{ token: [] }, {}]
      responses:
        "200": { $ref: "#/components/responses/Grant" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/usage:
    get:
      operationId: usage
      summary: One page of what each key has used in a period
      parameters:
        - { name: rule, in: query, required: true, schema: { type: string }, example: monthly }
        - { name: period, in: query, schema: { type: string } }
        - { name: cursor, in: query, schema: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/Usage" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/audit:
    get:
      operationId: audit
      summary: List the changes made on any node, the latest first
      parameters:
        - { name: limit, in: query, schema: { type: integer, default: 100 } }
      responses:
        "200": { $ref: "#/components/responses/Audit" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/denials:
    get:
      operationId: denials
      summary: List the requests that any node has denied, the latest first
      description: Any other parameter is the name of an attribute in the rule's key, with its value as sent or as shown.
      parameters:
        - { name: id, in: query, schema: { type: string } }
        - { name: trace_id, in: query, schema: { type: string } }
        - { name: rule, in: query, schema: { type: string } }
        - { name: limit, in: query, schema: { type: integer, default: 100, maximum: 10000 } }
      responses:
        "200": { $ref: "#/components/responses/Denials" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/tables/{name}:
    put:
      operationId: loadTable
      summary: Replace a table, whole or not at all
      parameters:
        - { $ref: "#/components/parameters/Table" }
      requestBody:
        required: true
        content:
          text/csv:
            schema: { type: string }
            example: "merchant,plan\nm1,gold\n"
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/tables/{name}/{key}:
    get:
      operationId: getRow
      summary: Read one row
      parameters:
        - { $ref: "#/components/parameters/Table" }
        - { $ref: "#/components/parameters/Row" }
      responses:
        "200": { $ref: "#/components/responses/Row" }
        default: { $ref: "#/components/responses/Failure" }
    put:
      operationId: setRow
      summary: Set one row on every node
      parameters:
        - { $ref: "#/components/parameters/Table" }
        - { $ref: "#/components/parameters/Row" }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Row" }
            example: { value: gold }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
    delete:
      operationId: removeRow
      summary: Remove one row on every node
      parameters:
        - { $ref: "#/components/parameters/Table" }
        - { $ref: "#/components/parameters/Row" }
      responses:
        "200": { $ref: "#/components/responses/Change" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/emergency:
    get:
      operationId: getEmergency
      summary: Read the emergency switch
      responses:
        "200": { $ref: "#/components/responses/Switch" }
        default: { $ref: "#/components/responses/Failure" }
    put:
      operationId: putEmergency
      summary: Set the emergency switch on every node
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SetSwitch" }
            example: { mode: fail-open, for: 10min }
      responses:
        "200": { $ref: "#/components/responses/Switch" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/status:
    get:
      operationId: status
      summary: What the dashboard shows
      responses:
        "200": { $ref: "#/components/responses/Status" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/status/keys:
    get:
      operationId: topKeys
      summary: A rule's busiest, most denied and fullest keys of the last minute
      parameters:
        - { name: rule, in: query, required: true, schema: { type: string }, example: orders }
      responses:
        "200": { $ref: "#/components/responses/Status" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/status/history:
    get:
      operationId: trafficHistory
      summary: The recent traffic of one rule or of all requests
      parameters:
        - { name: rule, in: query, schema: { type: string }, example: orders }
        - { name: range, in: query, schema: { enum: [5min, 1h, 24h] }, example: 5min }
      responses:
        "200": { $ref: "#/components/responses/Status" }
        default: { $ref: "#/components/responses/Failure" }
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      security: [{ token: [] }, {}]
      responses:
        "200": { $ref: "#/components/responses/Text" }
        default: { $ref: "#/components/responses/Failure" }
  /healthz:
    get:
      operationId: health
      summary: Whether the process serves
      security: []
      responses:
        "200": { $ref: "#/components/responses/Text" }
        default: { $ref: "#/components/responses/Failure" }
  /readyz:
    get:
      operationId: readiness
      summary: Whether rules are loaded and the store has answered or timed out
      security: []
      responses:
        "200": { $ref: "#/components/responses/Text" }
        default: { $ref: "#/components/responses/Failure" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: "--token, --admin-token, or a named token with the role check." }
    adminToken: { type: http, scheme: bearer, description: "--admin-token, or a named token with the operation's role." }
    gatewayToken: { type: apiKey, in: header, name: X-Sluicegate-Token }

  parameters:
    Set: { name: set, in: query, schema: { type: string, default: default } }
    Table: { name: name, in: path, required: true, schema: { type: string } }
    Row: { name: key, in: path, required: true, schema: { type: string } }
    Method: { name: X-Forwarded-Method, in: header, schema: { type: string } }
    Uri: { name: X-Forwarded-Uri, in: header, schema: { type: string } }
    Host: { name: X-Forwarded-Host, in: header, schema: { type: string } }
    For: { name: X-Forwarded-For, in: header, schema: { type: string } }

  responses:
    Decision:
      description: The decision. Times in headers are seconds from now.
      headers:
        Retry-After: { schema: { type: integer } }
        RateLimit: { schema: { type: string } }
        RateLimit-Policy: { schema: { type: string } }
        X-RateLimit-Limit: { schema: { type: integer } }
        X-RateLimit-Remaining: { schema: { type: integer } }
        X-RateLimit-Reset: { schema: { type: integer } }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Decision" }
    Admitted:
      description: The request may go ahead now. The quota headers are those of a decision.
    Refused:
      description: The decision of a denied request, or the failure of one that cannot be judged.
      content:
        application/json:
          schema: { type: object }
    Accepted:
      description: It has been taken.
      content:
        application/json:
          schema: { type: object, additionalProperties: false }
    Explanation:
      description: The decision, and each matching rule's part in it.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Explanation" }
    KeyState:
      description: How the key stands.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/KeyState" }
    Change:
      description: What changed.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Change" }
    History:
      description: The versions that are kept.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/History" }
    Usage:
      description: A page. While next is not null, ask again with it as the cursor.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Usage" }
    Diff:
      description: The difference, as a unified diff.
      content:
        application/json:
          schema: { type: object, additionalProperties: false, required: [diff], properties: { diff: { type: string } } }
    Audit:
      description: The changes.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Audit" }
    Denials:
      description: The denials.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Denials" }
    Grant:
      description: The token's name, its roles, and the rule sets that it is confined to.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Grant" }
    Row:
      description: The row.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Row" }
    Switch:
      description: The position of the switch.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Switch" }
    Failure:
      description: Why the request was not served.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Failure" }
    Rules:
      description: The rules file. The ETag is its version.
      headers:
        ETag: { schema: { type: string } }
      content:
        application/yaml:
          schema: { type: string }
    Status:
      description: Figures for people and dashboards, described in metrics.md.
      content:
        application/json:
          schema: { type: object }
    Text:
      description: Plain text.
      content:
        text/*:
          schema: { type: string }

  schemas:
    Reason:
      enum: [limit, too-large, blocked, breaker-open, store-unavailable, emergency, locked, invalid, null]
    Mode:
      enum: [allow-all, deny-all, fail-open, fail-closed, "off"]
    Question:
      type: object
      additionalProperties: false
      properties:
        attributes: { type: object, maxProperties: 64, additionalProperties: { type: [string, integer, boolean, "null"] } }
        cost: { type: integer, minimum: 0, maximum: 9007199254740992, default: 1 }
        trace_id: { type: [string, "null"], description: For the denial log. It outranks a traceparent header. }
        id: { type: [string, integer], maxLength: 128, description: Not for /v1/explain. }
    Decision:
      type: object
      additionalProperties: false
      required: [allowed, rule, limit, remaining, retry_after_ms, reset_ms, wait_ms]
      properties:
        allowed: { type: boolean }
        reason: { $ref: "#/components/schemas/Reason" }
        rule: { type: [string, "null"] }
        limit: { type: [integer, "null"] }
        remaining: { type: [integer, "null"] }
        retry_after_ms: { type: [integer, "null"] }
        reset_ms: { type: integer }
        wait_ms: { type: integer }
        degraded: { type: boolean }
        replayed: { type: boolean }
        would_deny: { type: array, items: { type: string } }
        ticket: { type: string }
    Settle:
      type: object
      additionalProperties: false
      required: [id, cost]
      properties:
        id: { type: [string, integer], maxLength: 128 }
        cost: { type: integer, minimum: 0, maximum: 9007199254740992 }
    Done:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: { type: string }
        outcome: { enum: [ok, error, abandoned, unstated], default: ok }
        latency_ms: { type: number, minimum: 0 }
    Load:
      type: object
      additionalProperties: false
      required: [load]
      properties:
        load: { type: number, minimum: 0, maximum: 2 }
        rule: { type: string }
    Explanation:
      type: object
      additionalProperties: false
      required: [decision, rules]
      properties:
        decision: { $ref: "#/components/schemas/Decision" }
        rules: { type: array, items: { $ref: "#/components/schemas/RulePart" } }
    RulePart:
      type: object
      additionalProperties: false
      required: [rule, key, quota, mode, allowed, reason, limit, remaining, retry_after_ms, reset_ms, wait_ms]
      properties:
        rule: { type: string }
        key: { type: string }
        quota: { type: string }
        mode: { enum: [enforce, shadow] }
        allowed: { type: boolean }
        reason: { $ref: "#/components/schemas/Reason" }
        limit: { type: [integer, "null"] }
        remaining: { type: [integer, "null"] }
        retry_after_ms: { type: [integer, "null"] }
        reset_ms: { type: integer }
        wait_ms: { type: integer }
        retry_is_estimate: { type: boolean, description: "Present if `retry_after_ms` is an estimate, as it is for a request that is shed." }
        shedding: { type: string, description: "While the bucket sheds requests: which priority, and the fair level." }
    Key:
      type: object
      additionalProperties: false
      required: [rule]
      properties:
        rule: { type: string }
        attributes: { type: object, additionalProperties: { type: string } }
    KeyLimits:
      oneOf:
        - { $ref: "#/components/schemas/KeyLimit" }
        - { type: array, items: { $ref: "#/components/schemas/KeyLimit" } }
    KeyLimit:
      description: It needs either for or until.
      type: object
      additionalProperties: false
      required: [rule, limit]
      properties:
        rule: { type: string }
        attributes: { type: object, additionalProperties: { type: string } }
        limit: { type: string }
        burst: { type: integer }
        for: { type: string, description: A time such as 10min. }
        until: { type: string, format: date-time }
    KeyState:
      type: object
      additionalProperties: false
      required: [rule, key, quota, limit, remaining, retry_after_ms, reset_ms, degraded, temporary_until]
      properties:
        rule: { type: string }
        key: { type: string }
        quota: { type: string }
        limit: { type: [integer, "null"] }
        remaining: { type: [integer, "null"] }
        retry_after_ms: { type: [integer, "null"] }
        reset_ms: { type: integer }
        degraded: { type: boolean }
        reason: { $ref: "#/components/schemas/Reason" }
        looked_up: { type: object, additionalProperties: { type: string }, description: What tables give this key. }
        used: { type: [integer, "null"], description: "The total for this period under a rule with usage; otherwise the limit less what remains." }
        set: { type: string, description: The rule set that has the rule. }
        temporary_until: { type: [string, "null"], format: date-time }
    Change:
      type: object
      additionalProperties: false
      required: [version, diff, warnings]
      properties:
        version: { type: integer }
        diff: { type: string }
        merged: { type: string, description: "The text to push, if a dry run had to merge or to conceal a secret value." }
        rows: { type: integer, description: How many rows a table was loaded with. }
        warnings: { type: array, items: { type: string } }
    History:
      type: object
      additionalProperties: false
      required: [versions]
      properties:
        versions: { type: array, items: { $ref: "#/components/schemas/Version" } }
    Version:
      type: object
      additionalProperties: false
      required: [version, at, by, note]
      properties:
        version: { type: integer }
        at: { type: string, format: date-time }
        by: { type: string }
        note: { type: string }
    Rollback:
      type: object
      additionalProperties: false
      properties:
        to: { type: integer }
        seen: { type: integer }
    Undo:
      type: object
      additionalProperties: false
      required: [version]
      properties:
        version: { type: integer }
        seen: { type: integer }
    Grant:
      type: object
      additionalProperties: false
      required: [name, roles, sets]
      properties:
        name: { type: [string, "null"] }
        roles: { type: array, items: { enum: [check, read, rules, keys, admin] } }
        sets: { type: [array, "null"], items: { type: string } }
    Row:
      type: object
      additionalProperties: false
      required: [value]
      properties:
        value: { type: string }
    Usage:
      type: object
      additionalProperties: false
      required: [period, keys, next]
      properties:
        period: { type: string }
        keys: { type: array, items: { $ref: "#/components/schemas/KeyUsage" } }
        next: { type: [string, "null"] }
    KeyUsage:
      type: object
      additionalProperties: false
      required: [attributes, used, limit]
      properties:
        attributes: { type: object, additionalProperties: { type: string } }
        used: { type: integer }
        limit: { type: [integer, "null"] }
    Audit:
      type: object
      additionalProperties: false
      required: [entries]
      properties:
        entries: { type: array, items: { $ref: "#/components/schemas/AuditEntry" } }
    AuditEntry:
      type: object
      additionalProperties: false
      required: [at, by, node, action, details]
      properties:
        at: { type: string, format: date-time }
        by: { type: string }
        node: { type: string }
        action: { type: string }
        details: { description: "What was changed, with secret values concealed." }
    Denials:
      type: object
      additionalProperties: false
      required: [denials, unlisted]
      properties:
        denials: { type: array, items: { $ref: "#/components/schemas/Denial" } }
        unlisted: { type: integer, description: The denials that came too fast to be listed. }
    Denial:
      type: object
      additionalProperties: false
      required: [time, first_time, count, id, trace_id, rule, key, attributes, reason, shadow, node]
      properties:
        time: { type: string, format: date-time }
        first_time: { type: string, format: date-time }
        count: { type: integer }
        id: { type: [string, "null"] }
        trace_id: { type: [string, "null"] }
        rule: { type: [string, "null"] }
        key: { type: [string, "null"] }
        attributes: { type: object, additionalProperties: { type: string } }
        reason: { $ref: "#/components/schemas/Reason" }
        shadow: { type: boolean }
        node: { type: string }
    SetSwitch:
      type: object
      additionalProperties: false
      required: [mode]
      properties:
        mode: { $ref: "#/components/schemas/Mode" }
        for: { type: string, description: A time such as 10min. }
    Switch:
      type: object
      additionalProperties: false
      required: [mode, until, warnings]
      properties:
        mode: { $ref: "#/components/schemas/Mode" }
        until: { type: [string, "null"], format: date-time }
        warnings: { type: array, items: { type: string } }
    Failure:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: { type: string }
