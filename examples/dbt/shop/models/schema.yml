version: 2

models:
  - name: orders
    columns:
      - name: id
        data_tests: [unique]
  - name: daily_sales
    description: Paid orders by day and region.
    config:
      meta:
        owner: finance
        sla: {by: "07:00", importance: 4}
