"""Repairs that are no plain projection: few factors, the largest determinant, and shrinking."""
