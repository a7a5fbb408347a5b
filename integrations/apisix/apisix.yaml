# Routes for APISIX in standalone mode. Use one of the two ways.
routes:
  # The plugin, which the config.yaml beside this file enables.
  - name: orders
    uri: /orders*
    plugins:
      sluicegate: { host: 127.0.0.1, port: 7401, on_failure: allow }
    upstream: { type: roundrobin, nodes: { "127.0.0.1:3000": 1 } }

  # Forward auth, which needs nothing installed.
  - name: app
    uri: /*
    plugins:
      forward-auth:
        uri: http://127.0.0.1:7400/v1/auth
        # Only these reach sluicegate: list each header that the rules' `attributes` name.
        request_headers: [X-Merchant-Id, X-User-Id, Cookie]
        client_headers: [Retry-After, RateLimit, RateLimit-Policy, Content-Type]
        # Milliseconds. Keep it a second above the rules' longest `max_wait`, here 10s: when it ends, a
        # queued request goes ahead before its turn. A hung sluicegate delays each request this long.
        timeout: 11000
        keepalive_pool: 64
        allow_degradation: true
    upstream: { type: roundrobin, nodes: { "127.0.0.1:3000": 1 } }
#END
