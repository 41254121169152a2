"""Least squares inside a sphere: the equation that each row of a calibrated factor meets."""

import numpy as np


def sphere_shifts(
    weights: np.ndarray, eigenvalues: np.ndarray, accuracy: float = 1e-12
) -> np.ndarray:
    """Return for each row the least mu >= 0 with sum(weights / (eigenvalues + mu)^2) <= 1."""
    shifts = np.zeros((len(weights), 1), weights.dtype)
    rows = np.arange(len(weights))
    for _ in range(60):
        inverse = 1 / (eigenvalues + shifts[rows])
        terms = weights[rows] * inverse**2
        squares = terms.sum(axis=1)
        is_long = squares > 1 + accuracy
        if not is_long.any():
            break
        slopes = np.einsum("ij,ij->i", terms, inverse)[is_long]
        rows, squares = rows[is_long], squares[is_long]
        # Newton's method on 1 / |v|, which is concave in mu: the steps never overshoot.
        shifts[rows, 0] += squares / slopes * (np.sqrt(squares) - 1)
    return shifts
