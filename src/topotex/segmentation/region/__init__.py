"""The region expert: unary and pairwise terms on the superpixel graph."""
