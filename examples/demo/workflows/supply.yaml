# yaml-language-server: $schema=../.schemas/workflow.json
description: Works out what to order from suppliers.
owner: supply
schedule: ${{ vars.night }}
start: 2020-01-01

tasks:
  demand:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 11}
    needs: [ingest/copy_stock, warehouse/daily_sales]
    reads: [ods.stock, daily_sales]
    writes: [dws.demand]
    pool: warehouse
  reorder_list:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 4}
    needs: [demand]
    reads: [dws.demand]
    writes: [mart.reorder_list]
