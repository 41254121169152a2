"""The metrics: one record each, from which everything else derives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

import numpy as np

from kernmend._core.options import check_choice
from kernmend._similarity import bound_formulas
from kernmend._tables import cells
from kernmend._tables.table import Table

MetricName = Literal["cosine", "jaccard", "inner", "pearson", "rbf", "spearman", "gower"]
# What the compiled kernels can compute: first those of `pair_rule.h`, in its order.
Code = IntEnum("Code", "COSINE JACCARD INNER PEARSON RBF SPEARMAN GOWER", start=0)


@dataclass(frozen=True)
class Metric:
    """An affinity between two rows. Results and pickles hold only its key in `METRICS`."""

    code: Code
    # What the kernel computes, for complete rows: from their products and squared lengths.
    formula: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    # The same over all completions of the rows.
    bounds: Callable[..., bound_formulas.Bounds]
    range: tuple[float, float] = (-1.0, 1.0)
    # A rising function that turns those three into the affinity. It may overwrite its argument.
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray
    diagonal: float | None = 1.0  # None: the row's squared length
    is_product: bool = False  # of the rows, once they are centred and scaled as below
    is_centred: bool = False  # on the row's own mean
    is_scale_free: bool = False
    is_binary: bool = False
    has_gamma: bool = False  # a function of gamma times the squared distance
    is_ranked: bool = False  # takes each row's ranks for its values
    is_mixed: bool = False  # a mean over columns of any kind, each in units of its range

    @property
    def bounds_need_estimate(self) -> bool:
        """Whether `bounds` also takes the root of gamma and what the kernel gives."""
        return self.has_gamma or self.is_ranked or self.is_mixed


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    bottom = np.maximum(bottom, np.abs(top))
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _no_formula(xy: np.ndarray, xx: np.ndarray, yy: np.ndarray) -> np.ndarray:
    raise ValueError("This metric is no function of the rows' products")


def _decay(exponents: np.ndarray) -> np.ndarray:
    with np.errstate(under="ignore"):
        return np.exp(exponents, out=exponents)


_COSINE = Metric(
    Code.COSINE,
    lambda xy, xx, yy: _ratio(xy, np.sqrt(np.maximum(xx, 0)) * np.sqrt(np.maximum(yy, 0))),
    bound_formulas.cosine_bounds,
    is_product=True,
    is_scale_free=True,
)
RBF = Metric(
    Code.RBF,
    lambda xy, xx, yy: np.minimum(2 * xy - (xx + yy), 0),
    bound_formulas.rbf_bounds,
    (0.0, 1.0),
    _decay,
    has_gamma=True,
)
METRICS = {
    "cosine": _COSINE,
    "jaccard": Metric(
        Code.JACCARD,
        lambda xy, xx, yy: _ratio(xy, xx + yy - xy),
        bound_formulas.jaccard_bounds,
        (0.0, 1.0),
        is_binary=True,
    ),
    "inner": Metric(
        Code.INNER,
        lambda xy, xx, yy: xy,
        bound_formulas.inner_bounds,
        (-math.inf, math.inf),
        diagonal=None,
        is_product=True,
    ),
    "pearson": replace(
        _COSINE, code=Code.PEARSON, bounds=bound_formulas.pearson_bounds, is_centred=True
    ),
    "rbf": RBF,
    "spearman": replace(
        _COSINE,
        code=Code.SPEARMAN,
        bounds=bound_formulas.spearman_bounds,
        is_centred=True,
        is_ranked=True,
    ),
    "gower": Metric(
        Code.GOWER, _no_formula, bound_formulas.gower_bounds, (0.0, 1.0), is_mixed=True
    ),
}
# Minus the squared Euclidean distance. It is no affinity, so it is not among the choices.
CLOSENESS = "minus the squared distance"
_CLOSENESS = replace(
    RBF,
    formula=lambda xy, xx, yy: 2 * xy - (xx + yy),
    range=(-math.inf, 0.0),
    finish=np.asarray,
    diagonal=0.0,
)


def get_metric(name: str) -> Metric:
    if isinstance(name, str) and name == CLOSENESS:
        return _CLOSENESS
    return METRICS[check_choice("metric", name, METRICS)]


def check_values(table: Table, metric: str) -> None:
    """Refuse values that the metric cannot take."""
    if get_metric(metric).is_binary and (cell := cells.first_non_binary(table)):
        raise ValueError(
            f"metric={metric!r} needs values of 0 or 1, but {table.name_cell(*cell)} is "
            f"{table.values[cell]!s}"
        )
    if get_metric(metric).diagonal is None:
        _check_products_fit(table)


def _check_products_fit(table: Table) -> None:
    peaks, n_features = cells.row_peaks(table), table.shape[1]
    row = int(peaks.argmax())
    peak, limits = float(peaks[row]), np.finfo(table.values.dtype)
    # No estimate exceeds n_features times the largest mean product over an overlap.
    weight = float(n_features)
    if cells.absent_is_zero(table):
        least_overlap = max(1, 2 * cells.observed_counts(table).min() - n_features)
        weight *= min(1, max(1, np.diff(table.values.indptr).max()) / least_overlap)
    too_large = peak > math.sqrt(float(limits.max) / (2 * weight))
    if too_large or 0 < peak < math.sqrt(float(limits.tiny)):
        wider = " or pass dtype='float64'" if limits.bits == 32 else ""
        raise ValueError(
            f"The inner products would {'overflow' if too_large else 'underflow'} {limits.dtype}: "
            f"the largest magnitude, in {table.name_row(row)}, is {peak:.3g}; "
            f"rescale the data{wider}"
        )
