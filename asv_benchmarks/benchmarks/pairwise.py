"""The pairwise estimate and the bounds per pair."""

import tracemalloc
import warnings

import numpy as np
from scipy import sparse

import kernmend as km
import workloads
from kernmend._ext.runtime import PATHS, use_path
from kernmend._similarity import METRICS, pairwise_estimate
from kernmend._tables.table import as_table

from .common import reads, slow, timed

TILE = 2048


def estimate(X, metric):
    with warnings.catch_warnings(action="ignore", category=km.DataWarning):
        return km.affinity(X, metric, estimator="pairwise").matrix


def random_rows(n, kind):
    """784 float32 features, 30% observed; binary ones are 13% ones, as in the digits."""
    rng = np.random.default_rng(0)
    shape = n, 784
    full = rng.random(shape) < 0.13 if kind == "binary" else rng.standard_normal(shape)
    return np.where(rng.random(shape) < 0.3, full, np.nan).astype(np.float32)


@reads("mnist")
class AgainstNumPy:
    """10,000 rows, from the table to the whole matrix."""

    params = ["binary cosine", "binary jaccard", "real cosine"]
    param_names = ["case"]

    def setup(self, case):
        kind, self.metric = case.split()
        binary = kind == "binary"
        self.X = workloads.mnist(10_000, 0.3)[0] if binary else random_rows(10_000, kind)

    @slow
    def track_speedup(self, case):
        theirs = timed(lambda: workloads.shared_feature_affinity(self.X, self.metric), 2)[0]
        return theirs / timed(lambda: estimate(self.X, self.metric), 2)[0]

    @slow
    def track_peak_memory_over_output(self, case):
        tracemalloc.start()  # sees the kernels too, whose scratch belongs to NumPy
        matrix = estimate(self.X, self.metric)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / matrix.nbytes

    track_speedup.unit = track_peak_memory_over_output.unit = "ratio"


def nanoseconds_per_pair(source, edge):
    tile = np.zeros((edge, edge), source.dtype)
    seconds = timed(lambda: source.fill(slice(0, edge), slice(edge, 2 * edge), tile, 1), 2)[0]
    return 1e9 * seconds / tile.size


class Tile:
    """One tile off the diagonal, on one thread."""

    params = [f"binary {metric}" for metric in METRICS]
    params += [f"real {metric}" for metric in METRICS if metric != "jaccard"]
    param_names = ["case"]

    @slow
    def track_pair(self, case):
        kind, metric = case.split()
        table = as_table(random_rows(2 * TILE, kind))
        return nanoseconds_per_pair(pairwise_estimate(table, metric, n_threads=1), TILE)

    track_pair.unit = "ns"


class InstructionSets:
    params = list(PATHS)
    param_names = ["level"]

    def track_binary_cosine_pair(self, level):
        source = pairwise_estimate(as_table(random_rows(2 * TILE, "binary")), "cosine", n_threads=1)
        use_path(level)
        return nanoseconds_per_pair(source, TILE)

    track_binary_cosine_pair.unit = "ns"


class WideSparse:
    """2,000 rows of WEBSPAM's shape: 16 million columns, 4,000 stored cells a row.

    30% of those are NaN. As in text, a few columns are common: two rows share about 500.
    """

    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    def setup(self):
        rng = np.random.default_rng(0)
        n, width = 2000, 16_000_000
        rows = [np.unique((width ** rng.random(5950)).astype(np.int32)) for _ in range(n)]
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        values = np.where(rng.random(starts[-1]) < 0.7, rng.random(starts[-1]), np.nan)
        self.X = sparse.csr_array((values.astype("f4"), np.concatenate(rows), starts), (n, width))

    @slow
    def time_cosine(self):
        estimate(self.X, "cosine")

    @slow
    def peakmem_cosine(self):
        estimate(self.X, "cosine")


class Bounds:
    params = ["jaccard", "cosine"]
    param_names = ["metric"]
    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    def setup(self, metric):
        self.X = random_rows(2000, "binary")

    def time_2000_rows(self, metric):
        km.affinity_bounds(self.X, metric)
