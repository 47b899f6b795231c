CREATE TABLE IF NOT EXISTS example_orders (id bigint, region string, amount decimal(12, 2))
PARTITIONED BY (ds string) STORED AS ORC;

CREATE TABLE IF NOT EXISTS example_sales (region string, orders bigint, revenue decimal(22, 2))
PARTITIONED BY (ds string) STORED AS ORC;
