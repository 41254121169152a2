"""The cells on which every choice of the model is made."""

from dataclasses import dataclass

import numpy as np

from kernmend._ext.latent_cells import blend
from kernmend._models.latent.columns import Columns

# Averages are too timid, so the weights may sum to more than 1, but must not blow up noise.
_MOST_TOTAL_WEIGHT = 2.0


@dataclass(frozen=True)
class HeldOut:
    """Standardised cells that no model sees.

    `weights`, of sum 1, turn their errors into the data's units. `low` and `high` give the range of
    each one's column. `side` is -1 or 1 for a cell at an end of it, such as a binary one:
    overshooting it is no error, as clipping undoes that.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray
    side: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, at: np.ndarray, truth: np.ndarray, columns: Columns) -> "HeldOut":
        """Standardise the cells `truth`, which lie in `rows` and in the columns numbered `at`."""
        own = columns[at]
        values, low, high = own.standardise(np.array([truth, own.low, own.high]))
        side, weights = np.subtract(truth == own.high, truth == own.low, dtype=float), own.weights
        return cls(rows, at, values, weights / weights.sum(), low, high, side)

    def blend(self, *guesses: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the best non-negative weights for several models' guesses, and their error."""
        return blend(np.array(guesses), self.values, self.weights, self.side, _MOST_TOTAL_WEIGHT)
