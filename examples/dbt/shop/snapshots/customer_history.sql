{% snapshot customer_history %}
{{ config(unique_key='id', strategy='check', check_cols=['region'], target_schema=target.schema) }}

select * from {{ ref('customers') }}
{% endsnapshot %}
