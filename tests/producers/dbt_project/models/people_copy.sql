{{ config(materialized='table', database='node') }}
select * from {{ ref('people') }}
