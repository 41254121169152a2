"""Clusters of complete points: their coordinates, their number and their centres."""
