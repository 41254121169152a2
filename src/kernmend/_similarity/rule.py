"""What the kernels compute, and how values are normalised before they are summed."""

from dataclasses import dataclass

import numpy as np

from kernmend._similarity.metrics import Code, Metric
from kernmend._tables import cells
from kernmend._tables.table import Table

# Roughly what one thread may spend in a kernel before it returns to Python.
CYCLES_PER_CALL = 5e8
# Normalised values below the first number are raised to it, so that their squares stay normal.
# Pairs that lose more than the second number's share to cancellation are recomputed.
_SAFEGUARDS = {4: (2.0**-60, 2.0**-4), 8: (2.0**-250, 2.0**-7)}


@dataclass(frozen=True)
class Rule:
    """A metric with its options. For rbf, the kernels give `-(root_gamma * distance)**2`."""

    metric: Metric
    min_overlap: int = 1
    root_gamma: float = 1.0

    def for_kernel(self, table: Table) -> dict[str, float]:
        """Return the fields of the kernels' `km_rule`."""
        tiny, cancellation = _SAFEGUARDS[table.values.dtype.itemsize]
        return {
            "metric": Code(self.metric.code).value,
            "n_features": table.shape[1],
            "min_overlap": min(self.min_overlap, table.shape[1] + 1),
            "root_gamma": self.root_gamma,
            "tiny": tiny if self.metric.is_scale_free else 0.0,
            "cancellation": cancellation,
        }

    def normalisation(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return a scale and a shift per row, under which sums neither overflow nor cancel."""
        n, dtype = table.shape[0], table.values.dtype
        scales, shifts = np.full(n, self.root_gamma), np.zeros(n)
        if self.metric.is_scale_free:
            limit = np.finfo(dtype).maxexp - 4
            exponents = np.frexp(cells.row_peaks(table))[1]
            scales = np.ldexp(1.0, -exponents.clip(-limit, limit))
        if self.metric.is_centred and not cells.absent_is_zero(table):
            counts = np.maximum(cells.observed_counts(table), 1)
            means = cells.reduce_rows(table, np.add, np.positive, scales) / counts
            mean_squares = cells.reduce_rows(table, np.add, np.square, scales) / counts
            # A small mean does no harm, and unshifted zeros are known to be constant at no cost.
            shifts = np.where(means**2 > mean_squares / 2, means, 0)
        with np.errstate(over="ignore"):  # the kernels recompute what overflows
            return scales.astype(dtype), shifts.astype(dtype)
