"""Region features: pooled filter responses, and covariances with their geometry."""
