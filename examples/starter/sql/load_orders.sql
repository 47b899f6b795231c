create table if not exists orders (day text, product text, amount integer);

-- Deleting the day first makes the task safe to run again.
delete from orders where day = {{ ds }};

insert into orders values
    ({{ ds }}, 'tea', 12),
    ({{ ds }}, 'kettle', 30);
