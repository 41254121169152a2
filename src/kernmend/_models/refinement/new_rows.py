"""The same blend for rows that were not in the table: each on its own, and without a refit."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.tasks import TaskPool
from kernmend._models.blending import blended
from kernmend._models.refinement.kriging import SHARPNESS, RowKriging
from kernmend._models.refinement.local import COUNTS, local_means
from kernmend._models.refinement.rounds import Refined, tree_seeds
from kernmend._models.refinement.trees import Trees
from kernmend._tables.cells import row_chunks

_MOST_REFERENCE_ROWS = 8000
_PAIRS_PER_TILE = 2**19


@dataclass(frozen=True)
class Reference:
    """Filled rows of the table, from which each way of the blend fills others."""

    rows: np.ndarray
    weights: np.ndarray
    krigings: tuple[RowKriging, ...]
    uses_local: bool
    trees: Trees | None
    seeds: np.ndarray

    @classmethod
    def of(
        cls,
        data: np.ndarray,
        refined: Refined,
        owners: np.ndarray,
        size: int,
        rng: np.random.Generator,
    ) -> "Reference":
        chosen, ways = rng.permutation(len(data))[:_MOST_REFERENCE_ROWS], refined.ways
        observed = ~np.isnan(data[chosen])
        rows = np.where(observed, data[chosen], refined.mean[chosen])
        return cls(
            rows,
            refined.weights,
            tuple(RowKriging.of(rows, SHARPNESS[way], size) for way in ways if way in SHARPNESS),
            "local" in ways,
            Trees.of(rows, observed, owners) if "trees" in ways else None,
            tree_seeds(rows.size, rng),
        )

    def fill(self, data: np.ndarray, linear: np.ndarray, n_threads: int) -> np.ndarray:
        """Improve the `linear` fill of standardised rows, in two rounds."""
        holes, guide = np.isnan(data), linear
        tiles = row_chunks(len(data), len(self.rows), budget=_PAIRS_PER_TILE, least=16)
        plain, n_threads = [linear, np.where(holes, 0, data)], n_threads if len(tiles) > 1 else 1
        kriged = np.empty((len(self.krigings), *data.shape), np.float32)
        local = np.empty((len(COUNTS) * self.uses_local, *data.shape), np.float32)

        def fill_tile(rows: slice, guide: np.ndarray, is_first: bool) -> None:
            for kriging, out in zip(self.krigings, kriged, strict=True):
                out[rows] = kriging.fill(guide[rows], holes[rows])
            if is_first and self.uses_local:
                local[:, rows] = local_means(data[rows], self.rows)

        for is_first in (True, False):
            # In the first round the guide stands in for the trees.
            grown = np.array([guide, guide] if self.trees else [])
            with TaskPool(n_threads) as pool:
                for rows in tiles:
                    pool.submit(fill_tile, rows, guide, is_first)
                if self.trees and not is_first:
                    for k in range(len(self.trees.targets)):
                        pool.submit(self.trees.fill_target, k, guide, holes, self.seeds, grown)
                pool.results()
            guide = np.where(holes, blended(self.weights, [*plain, *kriged, *local, *grown]), data)
        return guide
