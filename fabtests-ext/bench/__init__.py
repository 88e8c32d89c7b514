"""Benchmark drivers. docs/performance.md has their commands, method and results."""
