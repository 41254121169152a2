"""Local factor models, one for each group of similar rows."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import special

from kernmend._models.latent.cells import Cells
from kernmend._models.latent.factors import FactorModel, NoiseRule, Scores, improve
from kernmend._search.kmeans import k_means, nearest_centres

_EM_STEPS = 3
_LLOYD_STEPS = 10
_SMALLEST_GROUP = 4
# A row also consults this many groups beyond those that it would have helped to fit.
_EXTRA_CANDIDATES = 1


@dataclass(frozen=True)
class Placement:
    """For each row and each of its candidate groups: the group, the scores and the evidence."""

    groups: np.ndarray
    scores: np.ndarray
    log_evidence: np.ndarray


@dataclass(frozen=True)
class Mixture:
    """Groups are found by their centres in the global model's embedding, and overlap.

    A row's prediction averages its candidate groups by their evidence. That evidence is far
    too sure of itself, so it is raised to the power `sharpness`.
    """

    models: list[FactorModel]
    centres: np.ndarray
    overlap: int
    rule: NoiseRule
    sharpness: float = 1.0

    def place(self, cells: Cells, embedding: np.ndarray) -> Placement:
        groups = nearest_centres(embedding, self.centres, self.overlap + _EXTRA_CANDIDATES)
        scores = np.empty((*groups.shape, self.models[0].rank + 1), np.float32)
        log_evidence = np.empty(groups.shape)
        for group in np.unique(groups):
            rows, slots = np.nonzero(groups == group)
            inferred = self.models[group].infer(cells.take(rows), evidence=True)
            scores[rows, slots], log_evidence[rows, slots] = inferred.means, inferred.log_evidence
        return Placement(groups, scores, log_evidence)

    def add_prediction(self, placement: Placement, weight: float, out: np.ndarray) -> None:
        """Add `weight` times the prediction of every cell to `out`."""
        shares = (weight * self.shares(placement)).astype(np.float32)
        for group in np.unique(placement.groups):
            rows, slots = np.nonzero(placement.groups == group)
            scores = placement.scores[rows, slots] * shares[rows, slots, None]
            out[rows] += scores @ self.models[group].loadings.T

    def predict_by_group(
        self, placement: Placement, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return what each candidate group predicts for the given cells."""
        loadings = np.stack([model.loadings for model in self.models])
        picked = loadings[placement.groups[rows], columns[:, None]]
        return np.einsum("cgk,cgk->cg", placement.scores[rows], picked)

    def refitted(self, cells: Cells, embedding: np.ndarray) -> "Mixture":
        """Return the mixture after one more EM step, on `cells`."""
        models = []
        members = _members(embedding, self.centres, self.overlap)
        for model, rows in zip(self.models, members, strict=True):
            own = cells.take(rows)
            models.append(next(improve(own, model.infer(own), self.rule, model))[0])
        return replace(self, models=models)

    def shares(self, placement: Placement) -> np.ndarray:
        return special.softmax(self.sharpness * placement.log_evidence, axis=1)


def fit_mixture(
    cells: Cells,
    embedding: np.ndarray,
    centres: np.ndarray,
    overlap: int,
    rank: int,
    rule: NoiseRule,
) -> Mixture:
    models = []
    for rows in _members(embedding, centres, overlap):
        local = embedding[rows] - embedding[rows].mean(axis=0)
        variances, axes = np.linalg.eigh(local.T @ local / len(rows))
        deviations = np.sqrt(np.maximum(variances[-rank:], 1e-6 * variances[-1] + 1e-12))
        steps = improve(
            cells.take(rows), Scores.certain(local @ axes[:, -rank:] / deviations), rule
        )
        models.append(next(islice(steps, _EM_STEPS - 1, None))[0])
    return Mixture(models, centres, overlap, rule)


def find_centres(embedding: np.ndarray, n_groups: int, rng: np.random.Generator) -> np.ndarray:
    """Run a few steps of k-means, dropping the groups that become too small to model."""
    centres = embedding[rng.choice(len(embedding), n_groups, replace=False)]
    centres = k_means(embedding, centres, _LLOYD_STEPS, drop_empty=True)
    return centres[[len(rows) >= _SMALLEST_GROUP for rows in _members(embedding, centres, 1)]]


def _members(embedding: np.ndarray, centres: np.ndarray, overlap: int) -> list[np.ndarray]:
    nearest = nearest_centres(embedding, centres, overlap)
    return [np.nonzero(nearest == group)[0] for group in range(len(centres))]
