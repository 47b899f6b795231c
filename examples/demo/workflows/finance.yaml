# yaml-language-server: $schema=../.schemas/workflow.json
description: Matches orders with payments, and reports the revenue.
owner: finance
schedule: ${{ vars.night }}
start: 2020-01-01

tasks:
  reconcile:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 10}
    needs: [ingest/payments, warehouse/orders]
    reads: [ods.payments, dwd.orders]
    writes: [dwd.paid_orders]
    pool: warehouse
  revenue_report:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 6}
    needs: [reconcile, warehouse/daily_sales]
    reads: [dwd.paid_orders, daily_sales]
    writes: [mart.revenue]
    sla: {within: 70s, importance: 5}
