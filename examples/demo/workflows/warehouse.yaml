# yaml-language-server: $schema=../.schemas/workflow.json
description: Builds the tables that every report reads.
owner: platform
schedule: ${{ vars.night }}
start: 2020-01-01

defaults:
  pool: warehouse

tasks:
  dimension:
    for_each: [customers, products]
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 5}
    needs: ingest/copy_${{ item }}
    reads: ["ods.${{ item }}"]
    writes: ["dim.${{ item }}"]
  orders:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 9}
    needs: [dimension, ingest/copy_orders, ingest/copy_refunds]
    reads: [dim.customers, dim.products, ods.orders, ods.refunds]
    writes: [dwd.orders]
  daily_sales:
    sql: {connection: mart, file: sql/daily_sales.sql, check: rows > 0, transaction: true}
    needs: [orders]
    reads: [dwd.orders]
    writes: [daily_sales]
