attributes:
  merchant: { header: X-Merchant }

rules:
  - { name: total, limit: 5/day }
  - { name: merchant, per: [merchant], limit: 1/day }
  - { name: bank, match: { api: charge }, limit: 3/day }
