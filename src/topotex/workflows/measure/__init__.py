"""Measure objects and count points in label files."""
