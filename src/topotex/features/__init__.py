"""Texture features per image, per region and per pixel."""
