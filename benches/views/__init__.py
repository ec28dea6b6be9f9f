"""A small upsert and a read of a materialized view, against DuckDB."""
