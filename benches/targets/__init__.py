"""Benchmarks that hold upfuse to its targets, a module each."""
