{{ config(materialized='incremental', unique_key=['day', 'region']) }}

select date '{{ var("day") }}' as day, region, sum(amount) as amount
from {{ ref('orders') }}
group by region
