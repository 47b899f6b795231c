name: ingest
description: Copies the shop's tables into the warehouse.
owner: platform
schedule: "30 0 * * *"

vars:
  tables:
    - {name: orders, mode: upsert}
    - {name: refunds, mode: upsert}
    - {name: products, mode: replace}

tasks:
  copy:
    for_each: ${{ vars.tables }}
    sync:
      from:
        connection: shop
        table: ${{ item.name }}
      to:
        connection: mart
        table: raw_${{ item.name }}
        mode: ${{ item.mode }}
    pool: [shop_db, warehouse]
