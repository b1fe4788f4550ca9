"""Area fractions, and scores against ground truth."""
