"""What all benchmarks share: seeded inputs, running upfuse, and printing figures."""
