{{ config(materialized='ephemeral') }}
select * from {{ ref('placed') }} where amount >= 1
