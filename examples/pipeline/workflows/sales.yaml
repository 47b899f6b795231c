name: sales
schedule: "0 1 * * *"
tasks:
  orders_are_in:
    wait:
      connection: shop
      query: SELECT count(*) FROM example_orders WHERE day = {{ ds }}
      give_up_after: 4h
  load:
    needs: orders_are_in
    sync:
      from: {connection: shop, table: example_orders, columns: [id, region, amount], where: "day = {{ ds }}"}
      to: {connection: warehouse, table: example_orders, partition: {ds: "{{ ds }}"}}
    retries: 2
  total:
    needs: load
    hive:
      connection: warehouse
      query: |
        INSERT OVERWRITE TABLE example_sales PARTITION (ds = {{ ds }})
        SELECT region, count(*), sum(amount) FROM example_orders WHERE ds = {{ ds }} GROUP BY region
  index:
    needs: total
    sync:
      from: {connection: warehouse, table: example_sales, where: "ds = {{ ds }}"}
      to: {connection: search, index: daily_sales, key: [ds, region]}
  report:
    needs: total
    email:
      via: mail
      to: sales@example.com
      subject: Sales on {{ ds }}
      connection: warehouse
      query: SELECT region, orders, revenue FROM example_sales WHERE ds = {{ ds }} ORDER BY region
      attach: sales-{{ ds }}.xlsx
    sla: {by: "07:00"}
