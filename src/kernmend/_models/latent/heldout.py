"""The cells on which every choice of the model is judged."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.blending import free_weights
from kernmend._models.latent.factors import FactorModel

# Averages are too timid, so the weights may sum to more than 1, but must not blow up noise.
_MOST_TOTAL_WEIGHT = 2.0


@dataclass(frozen=True)
class HeldOut:
    """Standardised cells that no model sees.

    `weights` turn their errors into the data's units. `side` is -1 or 1 for a cell at an end of
    its column's range, such as a binary one: overshooting it is no error, as clipping undoes that.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    side: np.ndarray

    def error(self, predicted: np.ndarray) -> float:
        return float(self._counted(predicted) @ (predicted - self.values) ** 2)

    def _counted(self, predicted: np.ndarray) -> np.ndarray:
        return self.weights * (self.side * (predicted - self.values) <= 0)

    def predict(self, model: FactorModel, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ck,ck->c", scores[self.rows], model.loadings[self.columns])

    def blend(self, predictions: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the best non-negative weights, and the prediction that they give."""
        stacked, counted = np.column_stack(predictions).astype(np.float64), self.weights
        for _ in range(3):
            root = np.sqrt(counted)
            weights = free_weights(stacked * root[:, None], self.values * root)
            counted = self._counted(stacked @ weights)
        weights /= max(1.0, weights.sum() / _MOST_TOTAL_WEIGHT)
        return weights, stacked @ weights
