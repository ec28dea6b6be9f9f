{{ config(materialized='view') }}
select o.id, o.amount, o.changed_at, l.land
from {{ source('raw', 'orders') }} o join {{ ref('lands') }} l on l.city = o.city
