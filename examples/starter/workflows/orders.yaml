# yaml-language-server: $schema=../.schemas/workflow.json
description: Loads yesterday's orders, checks them and reports on them.
schedule: "0 1 * * *"

tasks:
  load:
    sql: {connection: mart, file: sql/load_orders.sql, transaction: true}
    pool: mart

  check:
    sql:
      connection: mart
      query: select count(*) as orders, sum(amount) as revenue from orders where day = {{ ds }}
      check: row.orders > 0
    needs: [load]

  report:
    shell: ./scripts/report.sh {{ outputs.check.orders }} {{ outputs.check.revenue }}
    needs: [check]
    sla: {by: "07:00", importance: 3}
