"""Channel planes, intensity normalization, filters, the pyramid and tiling."""
