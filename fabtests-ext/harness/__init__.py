"""What the tests, the benchmarks and the demo share. It needs only the standard library."""
