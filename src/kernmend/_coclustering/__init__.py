"""Convex biclustering, co-clustering with missing cells, and multi-scale distances."""
