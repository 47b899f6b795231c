name: sales
description: Yesterday's sales, for the morning meeting.
owner: trade
schedule: "0 1 * * *"
max_active_runs: 1

defaults:
  pool: warehouse

tasks:
  daily_sales:
    sql: {connection: mart, file: sql/daily_sales.sql, transaction: true}
    needs: [ingest/copy]
    pool: {warehouse: 4}
  check:
    sql:
      connection: mart
      query: select 1 from daily_sales where day = {{ ds }}
      check: rows > 0
    needs: [daily_sales]
    retries: 0
  report:
    shell: echo "the report for $LANDFALL_DS is ready"
    needs: [check, visits/load]
    sla: {by: "07:00", importance: 5}
    rerun: confirm
