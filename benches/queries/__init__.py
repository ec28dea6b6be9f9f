"""Suites of queries, warm, against DuckDB."""
