{{ config(materialized='table') }}
select land, sum(amount) as total from {{ ref('large') }} group by land
