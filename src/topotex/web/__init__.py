"""The local web UI."""
