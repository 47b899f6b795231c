select id, region from {{ ref('raw_customers') }}
