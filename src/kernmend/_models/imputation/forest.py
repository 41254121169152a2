"""Predict each column from a fill of the others, by extremely randomised trees."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.tasks import TaskPool, check_cancelled
from kernmend._ext.forest import FEATURE_MULTIPLE, Forest

_SMALLEST_LEAF = 2
_CAUTION = 50
_MOST_FEATURES = 48
_CELLS_PER_THREAD = 2000


@dataclass(frozen=True)
class Trees:
    """The trees learn from the rows of `filled`, and aim only at its `observed` cells."""

    filled: np.ndarray
    observed: np.ndarray
    owners: np.ndarray | None
    seed: int

    def fill(
        self, guide: np.ndarray, wanted: np.ndarray, n_trees: int, n_threads: int
    ) -> list[np.ndarray]:
        """Predict the `wanted` cells of `guide` from their rows: boldly, and with caution."""
        owners = np.arange(guide.shape[1]) if self.owners is None else self.owners
        centred = self.filled - self.filled.mean(axis=0)
        strengths = np.abs(centred.T @ centred) / (np.linalg.norm(centred, axis=0) + 1e-9)
        known, queries = self.filled.astype(np.float32), guide.astype(np.float32)
        out = np.array([guide, guide])

        def fill_column(owner: int) -> None:
            own, others = np.flatnonzero(owners == owner), np.flatnonzero(owners != owner)
            rows, asked = (np.flatnonzero(x[:, own[0]]) for x in (self.observed, wanted))
            if not (len(rows) and len(asked) and len(others)):
                return
            order = np.argsort(-strengths[own].max(axis=0)[others].round(6), kind="stable")
            features = np.sort(others[order[:_MOST_FEATURES]])
            sums, targets = np.zeros((2, len(asked), len(own))), known[np.ix_(rows, own)]
            left, right = _padded(known, rows, features), _padded(queries, asked, features)
            forest = Forest(left, targets, right, sums, _SMALLEST_LEAF, _CAUTION)
            for seed in np.random.default_rng([self.seed, owner]).integers(2**63, size=n_trees):
                check_cancelled()
                forest.add_tree(seed)
            out[:, asked[:, None], own] = sums / n_trees

        with TaskPool(n_threads if guide.size > _CELLS_PER_THREAD else 1) as pool:
            for owner in np.unique(owners):
                pool.submit(fill_column, owner)
            pool.results()
        return list(out)


def _padded(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = np.zeros((len(rows), len(columns) + -len(columns) % FEATURE_MULTIPLE), np.float32)
    out[:, : len(columns)] = table[rows].take(columns, axis=1)
    return out
