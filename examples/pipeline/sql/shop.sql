CREATE TABLE IF NOT EXISTS example_orders (
    id BIGINT PRIMARY KEY,
    day DATE NOT NULL,
    region VARCHAR(20) NOT NULL,
    amount DECIMAL(12, 2) NOT NULL
);

REPLACE INTO example_orders
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 300)
SELECT n, {{ ds }}, ELT(n % 3 + 1, 'north', 'south', 'west'), n * 1.25 FROM numbers;
