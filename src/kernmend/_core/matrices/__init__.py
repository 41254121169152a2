"""Symmetric matrices that can be multiplied and read by tiles."""
