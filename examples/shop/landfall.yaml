# A small shop's nightly warehouse. Try `landfall plan examples/shop`.
timezone: Asia/Shanghai

pools:
  shop_db: 2
  warehouse: 8

connections:
  shop: {url: "mysql://etl@shop-db:3306/shop", password: {env: SHOP_PASSWORD}}
  mart: {url: "postgres://etl@mart-db/mart", password: {env: MART_PASSWORD}}

test_connections:
  mart: {url: "postgres://etl@mart-db/scratch", password: {env: MART_PASSWORD}}

calendars:
  office:
    holidays: [2026-01-01, 2026-10-01..2026-10-07]
    make_up_days: [2026-10-10]

defaults:
  retries: 2
  retry_delay: 5m
  timeout: 1h

alerting:
  receivers:
    on_call: {webhook: {url: "http://127.0.0.1:9000/hook"}}
  route: {receiver: on_call, group_wait: 30s}
