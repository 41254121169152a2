"""Errors, resources, linear algebra and the symmetric matrix."""
