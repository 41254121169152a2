"""Biases and factors for tables in which few cells are observed, such as ratings."""
