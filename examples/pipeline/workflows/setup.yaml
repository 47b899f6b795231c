name: setup
description: Makes the tables, and 300 synthetic orders for the business date.
tasks:
  shop:
    sql: {connection: shop, file: sql/shop.sql}
  warehouse:
    hive: {connection: warehouse, file: sql/warehouse.sql}
