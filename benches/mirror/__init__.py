"""The mirror against real MySQL and PostgreSQL servers."""
