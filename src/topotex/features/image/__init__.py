"""Image descriptors: feature blocks, and the metrics that compare them."""
