"""The affinities that a model of the cells expects."""
