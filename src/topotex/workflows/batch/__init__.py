"""The batch runner, and the results directories that it writes."""
