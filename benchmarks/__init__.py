"""Each module prints Markdown tables: see docs/benchmarks.md."""
