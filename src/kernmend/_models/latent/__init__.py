"""The latent model: factor analysis, global and local, chosen on held-out cells."""
