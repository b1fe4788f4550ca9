"""The jobs of each view: they call the workflows, and track whether the outputs are current."""
