"""Compares upfuse's answers, embedded and over the wire, with those of MySQL and DuckDB.

`forms`, `scripts` and `queries` make the questions, `batches` and `engines` ask them, and `judge`
compares each answer. A difference fails the run unless `allowed` lists its kind.
"""
