"""Rebuilds the weights of the learned metric: `python -m training`."""
