"""Joint draws of each row's holes, from Gaussians that are fitted to a bootstrap of the rows."""

from dataclasses import dataclass

import numpy as np

from kernmend._gaussian.algebra import cholesky
from kernmend._gaussian.model import RIDGE, Gaussian, fit_gaussian
from kernmend._search.neighbours import similar_groups
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import centred

_ROUNDS = 20
_ROWS_FOR_GROUPS = 2000


@dataclass(frozen=True)
class Bootstrap:
    """Standardised `rows`, and a Gaussian for each group of their columns."""

    rows: np.ndarray
    groups: list[np.ndarray]
    models: list[Gaussian]

    @classmethod
    def fit(cls, rows: np.ndarray, most_columns: int, rng: np.random.Generator) -> "Bootstrap":
        groups = [np.arange(rows.shape[1])]
        if rows.shape[1] > most_columns:
            points = centred(at_most_rows(rows, _ROWS_FOR_GROUPS)).T
            groups = similar_groups(points, most_columns, rng)
        return cls(rows, groups, [_fit(rows[:, group], None) for group in groups])

    def draw(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `data` with its holes drawn."""
        out = np.empty(data.shape)
        for group, model in zip(self.groups, self._refitted(rng), strict=True):
            out[:, group] = _drawn(model, data[:, group], rng)
        return np.where(np.isnan(data), out, data)

    def errors(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return how far a draw lies from the expected values, scaled to a variance of one."""
        out = np.empty(data.shape)
        for group, whole, model in zip(self.groups, self.models, self._refitted(rng), strict=True):
            part = data[:, group]
            expected, (mean, variance) = whole.fill(part, 1), model.conditional(part, 1)
            n_holes = np.maximum(np.isnan(part).sum(axis=0), 1)
            variance += np.sum((mean - expected) ** 2, axis=0) / n_holes
            out[:, group] = (_drawn(model, part, rng) - expected) / np.sqrt(variance + 1e-300)
        return out

    def _refitted(self, rng: np.random.Generator) -> list[Gaussian]:
        n = len(self.rows)
        rows = self.rows[at_most_rows(rng.integers(n, size=n))]
        return [_fit(rows[:, g], start) for g, start in zip(self.groups, self.models, strict=True)]


def _fit(rows: np.ndarray, start: Gaussian | None) -> Gaussian:
    """The fewer rows there are for each column, the more the columns are taken as unrelated."""
    ridge = max(RIDGE, rows.shape[1] ** 2 / len(rows))
    return fit_gaussian(rows, 1, ridge=ridge, start=start, max_iter=_ROUNDS)


def _drawn(model: Gaussian, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Matheron's rule: a free draw, corrected by what the observed cells differ from it."""
    free = rng.standard_normal(data.shape) @ np.tril(cholesky(model.covariance)).T
    return model.fill(data - free, 1) + free
