"""The pairwise estimate and the bounds per pair."""

import tracemalloc
import warnings

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import kernmend as km
import workloads
from kernmend._ext import rounded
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


def grey_digits(n, observed, dtype=np.float32):
    grey = (workloads.load("mnist")["pixels"][:n] / 255).astype(dtype)
    return workloads.hide(grey, observed, np.random.default_rng(0))


@reads("mnist")
class AgainstNumPy:
    """10,000 rows, from the table to the whole matrix."""

    params = ["binary cosine", "binary jaccard", "real cosine", "grey cosine"]
    param_names = ["case"]

    def setup(self, case):
        kind, self.metric = case.split()
        self.X = {
            "binary": lambda: workloads.mnist(10_000, 0.3)[0],
            "real": lambda: random_rows(10_000, kind),
            "grey": lambda: grey_digits(10_000, 0.95),
        }[kind]()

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


@reads("mnist")
class GreyTile:
    """One tile of grey digits, four fifths of whose cells are zero."""

    params = [["cosine", "inner", "pearson", "rbf"], [0.5, 0.95], ["float32", "float64"]]
    param_names = ["metric", "observed", "dtype"]

    @slow
    def track_pair(self, metric, observed, dtype):
        table = as_table(grey_digits(2 * TILE, observed, dtype))
        return nanoseconds_per_pair(pairwise_estimate(table, metric, n_threads=1), TILE)

    track_pair.unit = "ns"


class InstructionSets:
    params = list(PATHS)
    param_names = ["path"]

    def setup(self, path):
        use_path(path)

    def teardown(self, path):
        use_path(PATHS[-1])

    def track_binary_cosine_pair(self, path):
        source = pairwise_estimate(as_table(random_rows(2 * TILE, "binary")), "cosine", n_threads=1)
        return nanoseconds_per_pair(source, TILE)

    def track_real_cosine_pair(self, path):
        source = pairwise_estimate(as_table(random_rows(1024, "real")), "cosine", n_threads=1)
        return nanoseconds_per_pair(source, 512)

    def track_rounded_product_speedup(self, path):
        """Against BLAS in float32, without the rounding."""
        left, right = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
        packed, out = (rounded.pack_left(left, 1), rounded.pack_right(right, 1)), left @ right
        with threadpool_limits(1):
            theirs = timed(lambda: np.matmul(left, right, out=out), 2)[0]
        return theirs / timed(lambda: rounded.add_product(*packed, out, 1), 2)[0]

    track_binary_cosine_pair.unit = track_real_cosine_pair.unit = "ns"
    track_rounded_product_speedup.unit = "ratio"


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
