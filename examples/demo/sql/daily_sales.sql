create table if not exists daily_sales (day text, product text, revenue integer);

delete from daily_sales where day = {{ ds }};

insert into daily_sales
select {{ ds }}, column1, column2 + abs(random() % 100)
from (values ('tea', 1200), ('kettles', 3400), ('cups', 560));

select product, revenue from daily_sales where day = {{ ds }} order by revenue desc;
