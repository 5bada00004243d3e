"""Benchmarks, which write their tables to results/speed/ and docs/performance.md."""
