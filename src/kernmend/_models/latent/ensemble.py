"""A weighted sum of one global model and several mixtures of local ones."""

from dataclasses import dataclass, field, replace

import numpy as np

from kernmend._models.latent.cells import Cells
from kernmend._models.latent.factors import Factors, Groups, NoiseRule, Scores
from kernmend._models.latent.mixture import Mixture


@dataclass(frozen=True)
class Ensemble:
    """`weights[0]` belongs to the global model, the others to the mixtures.

    `axes` turns the global model's scores into the embedding in which rows are grouped.
    """

    model: Factors
    rule: NoiseRule
    weights: np.ndarray
    axes: np.ndarray | None = None
    mixtures: list[Mixture] = field(default_factory=list)

    def embed(self, scores: Scores) -> np.ndarray:
        return scores.means[:, : self.model.rank] @ self.axes

    def predict(self, cells: Cells, scores: Scores) -> np.ndarray:
        """Predict every cell, given the global model's scores."""
        predicted = (np.float32(self.weights[0]) * scores.means) @ self.model.loadings[0].T
        for mixture, weight in zip(self.mixtures, self.weights[1:], strict=True):
            mixture.add_prediction(mixture.place(cells, self.embed(scores)), weight, predicted)
        return predicted

    def refitted(self, cells: Cells, scores: Scores) -> "Ensemble":
        """Let the models learn from all `cells`. `scores` are those that formed the groups."""
        model = self.model.refitted(cells, Groups.whole(len(cells.values)), self.rule)
        mixtures = [mixture.refitted(cells, self.embed(scores)) for mixture in self.mixtures]
        return replace(self, model=model, mixtures=mixtures)
