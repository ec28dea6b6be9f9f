"""Days of use in minutes, on a clock that the benchmark moves."""
