"""Dense features: a filter bank and a profile from the tree of shapes, on regular grids."""
