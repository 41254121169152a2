"""A weighted sum of one global model and several mixtures of local ones."""

from dataclasses import dataclass, field, replace

import numpy as np

from kernmend._models.latent.cells import Cells
from kernmend._models.latent.factors import FactorModel, NoiseRule, Scores, improve
from kernmend._models.latent.mixture import Mixture


@dataclass(frozen=True)
class Ensemble:
    """`weights[0]` belongs to the global model, the others to the mixtures.

    `axes` turns the global model's scores into the embedding in which rows are grouped.
    """

    model: FactorModel
    axes: np.ndarray
    rule: NoiseRule
    mixtures: list[Mixture] = field(default_factory=list)
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))

    @property
    def nbytes(self) -> int:
        models = [self.model, *(model for mixture in self.mixtures for model in mixture.models)]
        return sum(model.scaled_moments.nbytes + model.loadings.nbytes for model in models)

    def embed(self, scores: Scores) -> np.ndarray:
        return scores.means[:, :-1] @ self.axes

    def predict(self, cells: Cells, scores: Scores) -> np.ndarray:
        """Predict every cell, given the global model's scores."""
        predicted = (np.float32(self.weights[0]) * scores.means) @ self.model.loadings.T
        embedding = self.embed(scores)
        for mixture, weight in zip(self.mixtures, self.weights[1:], strict=True):
            mixture.add_prediction(mixture.place(cells, embedding), weight, predicted)
        return predicted

    def refitted(self, cells: Cells, scores: Scores) -> "Ensemble":
        """Let the models learn from all `cells`. `scores` are those that formed the groups."""
        embedding = self.embed(scores)
        model = next(improve(cells, self.model.infer(cells), self.rule, self.model))[0]
        mixtures = [mixture.refitted(cells, embedding) for mixture in self.mixtures]
        return replace(self, model=model, mixtures=mixtures)
