"""Defect detection, trained on good images only."""
