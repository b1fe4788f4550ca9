"""The pixel expert: a kernel classifier on dense features."""
