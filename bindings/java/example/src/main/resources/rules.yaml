rules:
  - name: orders
    match: { path: /orders }
    limit: 8/s
    unit: requests

  - name: merchant-items
    match: { api: create }
    per: [merchant]
    limit: 1000/s

  - name: bank
    match: { api: charge }
    scope: node
    algorithm: concurrency
    limit: 50
