"""The record of what `estimator="auto"` chose."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Choice:
    """What `estimator="auto"` chose for a table.

    Attributes
    ----------
    shares : dict
        The weight of each source of the fill: "gaussian", "model" (latent factors) and "imputer"
        (similar rows). Or just "covariance", or "ratings" where few cells are observed.
        It is empty if no cell was missing.
    near_duplicates : ndarray of shape (m, 2)
        The pairs of rows that were found to be near-duplicates or relatives.
    uses_logs : bool
        Whether heavily skewed columns were modelled as logarithms.
    notes : tuple of str
        What else decided the result, such as a tight `memory_limit`.
    """

    shares: dict[str, float]
    near_duplicates: np.ndarray
    uses_logs: bool = False
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "+".join(self.shares) or "exact"
