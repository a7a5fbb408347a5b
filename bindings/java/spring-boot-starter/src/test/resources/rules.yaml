attributes:
  merchant: { header: X-Merchant }

rules:
  - { name: plain, match: { path: /plain }, per: [merchant, ip], limit: 2/day }
  - { name: health, match: { path: /actuator/* }, limit: 0/s }
  - { name: slot, match: { path: /slow }, algorithm: concurrency, limit: 1, hold: 10min }
  - { name: bank, match: { path: /status/* }, breaker: { error_ratio: 40%, min_calls: 2, open_for: 1h } }
  - { name: queue, match: { path: /queue }, algorithm: leaky-bucket, limit: 4/s, max_wait: 1s }
  # Both the request and the annotated handler fit this rule, and only the handler knows the user.
  - { name: orders, match: { path: /orders/* }, per: [user], limit: 5/day }
  - { name: search, match: { api: search }, per: [user], limit: 1/day }
  - { name: suggest, match: { path: /suggest/* }, per: [user], limit: 1/day }
  - { name: account, match: { path: /account }, per: [ip], limit: 3/day }
