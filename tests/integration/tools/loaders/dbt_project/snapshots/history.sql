{% snapshot by_time %}
{{ config(target_schema='models', unique_key='id', strategy='timestamp', updated_at='changed_at') }}
select * from {{ source('raw', 'orders') }}
{% endsnapshot %}

{% snapshot by_value %}
{{ config(target_schema='models', unique_key='id', strategy='check', check_cols=['amount']) }}
select id, amount from {{ source('raw', 'orders') }}
{% endsnapshot %}
