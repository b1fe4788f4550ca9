"""Input and output: images, annotations, label files, tables and model files."""
