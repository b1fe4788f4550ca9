"""Errors, array validation, the JIT policy and parallel execution."""
