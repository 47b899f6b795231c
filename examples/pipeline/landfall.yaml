# Orders go from MySQL to Hive, and their daily totals to Elasticsearch and by email.
# Put your own servers here, and run `setup` and then `sales` with the same `--ds`. Or see try.sh.
timezone: Asia/Shanghai
connections:
  shop:
    url: mysql://etl@mysql.example.com:3306/shop
    password: {env: SHOP_PASSWORD}
  warehouse:
    url: hive2://etl@hive.example.com:10000/default
    staging: staging
  staging:
    url: webhdfs://etl@namenode.example.com:9870/tmp/landfall
  search:
    url: elasticsearch://search.example.com:9200
  mail:
    url: smtp://reports@mail.example.com:587
    password: {env: MAIL_PASSWORD}
    from: Reports <reports@example.com>
