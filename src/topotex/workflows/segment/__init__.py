"""Train and apply segmentation models on files."""
