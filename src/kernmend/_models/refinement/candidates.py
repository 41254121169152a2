"""One round of fills from similar rows, each guided by the best fill so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmend._core.progress import Progress
from kernmend._core.tasks import TaskPool
from kernmend._models.refinement.kriging import SHARPNESS, column_windows, kriged
from kernmend._models.refinement.local import local_means
from kernmend._models.refinement.trees import Trees
from kernmend._models.refinement.windows import Window, windows

# The ways to fill, in the order of their fills, and how many each gives.
WAYS = dict.fromkeys(SHARPNESS, 1) | {"local": 2, "trees": 2}
_CELLS_PER_THREAD = 2000

Fills = dict[str, np.ndarray]


@dataclass(frozen=True)
class Candidates:
    """Kernels work in windows of `size` rows and columns, `n_windows` of them at once."""

    owners: np.ndarray
    size: int
    n_windows: int
    n_threads: int

    def fills(
        self,
        data: np.ndarray,
        guide: np.ndarray,
        ways: Sequence[str],
        tree_seeds: np.ndarray,
        progress: Progress,
        most_tree_targets: int | None = None,
    ) -> Fills:
        """Return the fills of each way, stacked. `guide` is a fill of `data`."""
        holes, found = np.isnan(data), {way: np.array([guide] * WAYS[way]) for way in ways}
        across = column_windows(guide, self.size) if SHARPNESS.keys() & ways else ()

        def fill_window(window: Window, way: str) -> None:
            rows, core = window.rows, window.core
            if way == "local":
                found[way][:, core] = local_means(data[core], guide[rows], same_rows=True)
            else:
                fill = kriged(guide[rows], holes[rows], SHARPNESS[way], across)
                found[way][0, core] = fill[: len(core)]

        in_windows, in_columns = [], []
        if kernels := [way for way in ways if way != "trees"]:
            parts = [window for window in windows(guide, self.size) if holes[window.core].any()]
            in_windows = [partial(fill_window, window, way) for way in kernels for window in parts]
        if "trees" in ways:
            trees = Trees.of(guide, ~holes, self.owners, most_tree_targets)
            fill = partial(trees.fill_target, guide=guide, wanted=holes, seeds=tree_seeds)
            in_columns = [partial(fill, k, out=found["trees"]) for k in range(len(trees.targets))]
        lanes = [in_windows[k :: self.n_windows] for k in range(self.n_windows)]
        share = 1 / max(bool(in_windows) + bool(in_columns), 1)
        with TaskPool(self.n_threads if data.size > _CELLS_PER_THREAD else 1) as pool:
            for lane in filter(None, lanes):
                pool.submit(_run, lane, progress, share / len(in_windows))
            for job in in_columns:
                pool.submit(_run, [job], progress, share / len(in_columns))
            pool.results()
        return found


def _run(jobs: Sequence[Callable[[], None]], progress: Progress, share_of_each: float) -> None:
    for job in jobs:
        job()
        progress.advance(share_of_each)
