delete from daily_sales where day = {{ ds }};

insert into daily_sales (day, product_id, orders, revenue)
select ordered_on, product_id, count(*), sum(amount)
from raw_orders
where ordered_on = {{ ds }}
group by ordered_on, product_id;
