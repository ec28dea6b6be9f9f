version: 2
sources:
  - name: raw
    schema: raw_orders
    tables:
      - name: orders
        loaded_at_field: changed_at
        freshness:
          error_after: {count: 100000, period: day}
models:
  - name: latest
    columns:
      - name: id
        tests:
          - unique
          - not_null
          - relationships: {to: "source('raw', 'orders')", field: id, store_failures: true}
  - name: totals
    columns:
      - name: land
        tests:
          - accepted_values: {values: ["NO", "IT"]}
