"""Segmentation from scribbles: of one image, and with a trained model."""
