{{ config(materialized='incremental', unique_key='id') }}
select id, amount, changed_at from {{ ref('placed') }}
{% if is_incremental() %}
where changed_at > (select max(changed_at) from {{ this }})
{% endif %}
