"""The tree of shapes with its attributes, and superpixels."""
