"""The same blend for rows that were not in the table: each on its own, and without a refit."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.tasks import TaskPool
from kernmend._models.blending import blended
from kernmend._models.refinement.kriging import RowKriging
from kernmend._models.refinement.local import local_means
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
    kriging: RowKriging | None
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
            RowKriging.of(rows, size) if "kriging" in ways else None,
            "local" in ways,
            Trees.of(rows, observed, owners) if "trees" in ways else None,
            tree_seeds(rows.size, rng),
        )

    def fill(self, data: np.ndarray, linear: np.ndarray, n_threads: int) -> np.ndarray:
        """Improve the `linear` fill of standardised rows, in two rounds."""
        holes, guide = np.isnan(data), linear
        tiles = row_chunks(len(data), len(self.rows), budget=_PAIRS_PER_TILE, least=16)
        plain, local = [linear, np.where(holes, 0, data)], []
        with TaskPool(n_threads if len(tiles) > 1 else 1) as pool:
            for rows in tiles if self.uses_local else ():
                pool.submit(local_means, data[rows], self.rows)
            local += list(np.concatenate(pool.results(), axis=1)) if self.uses_local else []
        for seeds in (self.seeds[:0], self.seeds):
            kriged = guide.copy()
            # In the first round the guide stands in for the trees.
            grown = np.array([guide, guide])

            def krige(rows: slice, guide: np.ndarray = guide, out: np.ndarray = kriged) -> None:
                assert self.kriging is not None
                out[rows] = self.kriging.fill(guide[rows], holes[rows])

            with TaskPool(n_threads if len(tiles) > 1 else 1) as pool:
                for rows in tiles if self.kriging else ():
                    pool.submit(krige, rows)
                if self.trees and len(seeds):
                    for k in range(len(self.trees.targets)):
                        pool.submit(self.trees.fill_target, k, guide, holes, seeds, grown)
                pool.results()
            fills = [*plain, *[kriged] * bool(self.kriging), *local, *(grown if self.trees else ())]
            guide = np.where(holes, blended(self.weights, fills), data)
        return guide
