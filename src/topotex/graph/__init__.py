"""Region adjacency, max-flow, alpha-expansion, diffusion and geodesic distance."""
