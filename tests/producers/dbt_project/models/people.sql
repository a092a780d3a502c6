{{ config(materialized='table') }}
-- PLANTED_COMMENT
select id, ssn as tax_id from {{ source('node', 'customers') }}
where name not in ('PLANTED_CONSTANT', '{{ env_var("PLANTED") }}')
