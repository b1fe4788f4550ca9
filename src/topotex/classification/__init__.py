"""Classifiers of descriptor rows."""
