select id, name, ssn as tax_id from {{ source('raw', 'customers') }}
