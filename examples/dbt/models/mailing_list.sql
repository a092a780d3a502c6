select
    name,
    upper(tax_id) as customer_key
from {{ ref('stg_customers') }}
