select orders.id, customers.region, orders.amount
from {{ ref('paid_orders') }} as orders
join {{ ref('customers') }} as customers on customers.id = orders.customer_id
