"""Fills from the rows of the same group, and from those before and after in time."""
