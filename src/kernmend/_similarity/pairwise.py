"""The pairwise estimate: each pair of rows is compared on the features that both observe."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from kernmend._core.matrices.base import SMALLEST_TILE, Span, bands, diagonal_cells, listed
from kernmend._core.options import check_integer, check_number
from kernmend._similarity.binary_kernel import BinaryKernel
from kernmend._similarity.metrics import RBF, check_values, get_metric
from kernmend._similarity.planes import power_of_two_above
from kernmend._similarity.rule import Rule
from kernmend._similarity.tiles import Kernel, fill_tile, kernel_for
from kernmend._tables import cells
from kernmend._tables.table import Table

# The default gamma looks at all pairs among this many rows at most.
_MEDIAN_ROWS = 1024
_COPIED_BYTES = 2**22


class PairwiseEstimate:
    """Computes any tile of the estimate on demand. Undefined pairs are NaN."""

    def __init__(self, table: Table, metric: str, gamma: float | None, min_overlap: int) -> None:
        self.metric, self.gamma, self.min_overlap = metric, gamma, min_overlap
        self.n, self.dtype, record = table.shape[0], table.values.dtype, get_metric(metric)
        self.kernel = kernel_for(table, self._rule())
        own = _squared_norms(table) if record.diagonal is None else record.diagonal
        self.diagonal = np.full(self.n, own, self.dtype)

    @property
    def nbytes(self) -> int:
        return self.kernel.nbytes + self.diagonal.nbytes

    @property
    def cycles_per_pair(self) -> float:
        return self.kernel.cycles_per_pair

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
        down, across = range(self.n)[rows], range(self.n)[columns]
        self._check_tile(down, across, out)
        if out.size == 0:
            return
        fill_tile(self.kernel, down.start, across.start, out, n_threads)
        out[...] = get_metric(self.metric).finish(out)  # no copy if it works in place
        own = np.arange(max(down.start, across.start), min(down.stop, across.stop))
        out[own - down.start, own - across.start] = self.diagonal[own]

    def gather(self, rows: Span, columns: Span, n_threads: int) -> np.ndarray:
        """Return the entries of any rows against any columns, in time that n does not affect."""
        down, across = listed(rows), listed(columns)
        if rows is not columns and not isinstance(self.kernel, BinaryKernel):
            # Their rows of the table are copied, so take a bounded number at a time.
            cost = cells.table_bytes(self.kernel.table) / self.n
            chunks = cells.row_chunks(len(down), cost, budget=_COPIED_BYTES, least=len(across))
            if len(chunks) > 1:
                return np.vstack([self.gather(down[chunk], columns, n_threads) for chunk in chunks])
        index = down if rows is columns else np.concatenate([across, down])
        kernel: Kernel
        top = len(index) - len(down)
        if isinstance(self.kernel, BinaryKernel) and isinstance(rows, slice):
            kernel, top = self.kernel.of_rows(across, rows)
        elif isinstance(self.kernel, BinaryKernel):
            kernel = self.kernel.of_rows(index)[0]
        else:
            table = self.kernel.table
            kernel = kernel_for(replace(table, values=table.values[index]), self._rule())
        out = np.empty((len(down), len(across)), self.dtype)
        fill_tile(kernel, top, 0, out, n_threads)
        out = get_metric(self.metric).finish(out)
        shared, places = diagonal_cells(rows, columns)
        out[places] = self.diagonal[shared]
        return out

    def _rule(self) -> Rule:
        return Rule(get_metric(self.metric), self.min_overlap, math.sqrt(self.gamma or 1))

    def _check_tile(self, down: range, across: range, out: np.ndarray) -> None:
        shape = len(down), len(across)
        if down.step != 1 or across.step != 1:
            raise ValueError("A tile's rows and columns must be consecutive")
        if out.shape != shape or out.dtype != self.dtype:
            raise ValueError(f"out must be {self.dtype} {shape}; got {out.dtype} {out.shape}")
        if out.size and shape[1] > 1 and out.strides[1] != out.itemsize:
            raise ValueError("out must have unit column stride")

    def joined(self, new: Table) -> "PairwiseEstimate":
        """Return the estimate with new rows after the fitted ones."""
        both = stacked(self.kernel.table, new)
        return PairwiseEstimate(both, self.metric, self.gamma, self.min_overlap)


def stacked(fitted: Table, new: Table) -> Table:
    """Append new rows to the fitted ones, in the same form and type."""
    dtype = fitted.values.dtype
    if not fitted.is_sparse:
        return Table(
            np.concatenate([fitted.values, cells.dense_rows(new, slice(None))], dtype=dtype)
        )
    if new.is_sparse and new.implicit != fitted.implicit:
        raise ValueError(f"The new rows must have implicit={fitted.implicit!r}, as when fitted")
    added = new.values if new.is_sparse else cells.sparse_rows(new.values, fitted.implicit)
    return replace(fitted, values=sparse.vstack([fitted.values, added], "csr", dtype))


def _squared_norms(table: Table) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        means = cells.reduce_rows(table, np.add, np.square) / cells.observed_counts(table)
    return (means * table.shape[1]).astype(table.values.dtype)


def default_gamma(table: Table, min_overlap: int, n_threads: int) -> float:
    """Return 1 / the median of the positive estimated squared distances, or 1 without any."""
    n = table.shape[0]
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, _MEDIAN_ROWS), replace=False))
    sample = Table(table.values[rows].astype(np.float64), implicit=table.implicit)
    peaks = cells.row_peaks(sample)
    if not peaks.any():
        return 1.0
    # In units of a typical value, the squares stay in range.
    typical = np.quantile(peaks[peaks > 0], 0.5, method="lower")
    unit = power_of_two_above(typical)
    kernel, parts = kernel_for(sample, Rule(RBF, min_overlap, 1 / unit)), []
    for band in bands(len(rows), SMALLEST_TILE):
        tile = np.empty((band.stop - band.start, len(rows) - band.start))
        fill_tile(kernel, band.start, band.start, tile, n_threads)
        parts.append(tile[np.triu(tile < 0, 1)])
    exponents = np.concatenate(parts)
    if exponents.size == 0:
        return 1.0
    gamma = -1 / float(np.median(exponents, overwrite_input=True)) / unit / unit
    if not np.finfo(np.float64).tiny <= gamma < math.inf:
        raise ValueError(
            f"The default gamma does not fit a float for values near {typical:.3g}; "
            "rescale the data"
        )
    return gamma


def checked_gamma(
    table: Table, metric: str, gamma: float | None, n_threads: int, min_overlap: int = 1
) -> float | None:
    """Check the table for the metric, and return the gamma that applies: None if it has none."""
    gamma = None if gamma is None else check_number("gamma", gamma, 0, exclusive=True)
    check_values(table, metric)
    if not get_metric(metric).has_gamma:
        return None
    return gamma or default_gamma(table, min_overlap, n_threads)


def pairwise_estimate(
    table: Table, metric: str, *, gamma: float | None = None, min_overlap: int = 1, n_threads: int
) -> PairwiseEstimate:
    """Prepare the estimate between a table's rows. It may keep a reference to the values."""
    min_overlap = check_integer("min_overlap", min_overlap)
    gamma = checked_gamma(table, metric, gamma, n_threads, min_overlap)
    return PairwiseEstimate(table, metric, gamma, min_overlap)
