"""Predict each column from a fill of the others, by extremely randomised trees."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.tasks import check_cancelled
from kernmend._ext.forest import FEATURE_MULTIPLE, Forest
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows

_SMALLEST_LEAF = 2
_CAUTION = 50
# An indicator says less than a column of numbers, so a table with categories needs more.
_MOST_FEATURES, _MOST_CODED_FEATURES = 24, 48
_ROWS_FOR_CORRELATIONS = 2000


@dataclass(frozen=True)
class Trees:
    """They learn from the rows of `filled`, and aim only at its `observed` cells.

    Each set of `targets`, a column or the indicators of a category, has its own `features`.
    """

    filled: np.ndarray
    observed: np.ndarray
    targets: tuple[np.ndarray, ...]
    features: tuple[np.ndarray, ...]

    @classmethod
    def of(
        cls, filled: np.ndarray, observed: np.ndarray, owners: np.ndarray, most: int | None = None
    ) -> "Trees":
        """Prepare for all columns, or for at `most` so many, evenly spread."""
        sample = at_most_rows(filled, _ROWS_FOR_CORRELATIONS).astype(float)
        sample -= sample.mean(axis=0)
        sample /= np.linalg.norm(sample, axis=0) + 1e-9
        targets = np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)
        count = _MOST_FEATURES if len(targets) == len(owners) else _MOST_CODED_FEATURES
        targets, features = targets[:: -(-len(targets) // (most or len(targets)))], []
        for part in row_chunks(len(targets), len(owners)):
            starts = np.cumsum([0, *map(len, targets[part])])[:-1]
            strengths = np.abs(sample[:, np.concatenate(targets[part])].T @ sample).round(6)
            for own, row in zip(targets[part], np.maximum.reduceat(strengths, starts), strict=True):
                row[own] = -1
                order = np.argsort(-row, kind="stable")
                features.append(np.sort(order[: min(count, len(row) - len(own))]))
        return cls(filled, observed, tuple(targets), tuple(features))

    def fill_target(
        self, k: int, guide: np.ndarray, wanted: np.ndarray, seeds: np.ndarray, out: np.ndarray
    ) -> None:
        """Predict the `wanted` cells of one target into `out`: boldly, and with caution."""
        own, features = self.targets[k], self.features[k]
        rows, asked = (np.flatnonzero(x[:, own[0]]) for x in (self.observed, wanted))
        if not (len(rows) and len(asked) and len(features)):
            return
        sums, targets = np.zeros((2, len(asked), len(own))), self.filled[rows[:, None], own]
        left, right = _padded(self.filled, rows, features), _padded(guide, asked, features)
        forest = Forest(left, targets, right, sums, _SMALLEST_LEAF, _CAUTION)
        for seed in seeds + k:
            check_cancelled()
            forest.add_tree(seed)
        out[:, asked[:, None], own] = sums / len(seeds)


def _padded(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = np.zeros((len(rows), len(columns) + -len(columns) % FEATURE_MULTIPLE), np.float32)
    out[:, : len(columns)] = table.take(columns, axis=1)[rows]
    return out
