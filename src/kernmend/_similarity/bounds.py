"""Bounds on the true affinity of each pair, whatever the missing cells hold."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.matrices.base import mirror_upper
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads, resolve_threads
from kernmend._core.types import Between, Implicit, TableLike
from kernmend._similarity import bound_formulas
from kernmend._similarity.bound_formulas import Bounds, Span
from kernmend._similarity.metrics import Metric, MetricName, get_metric
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.planes import Rows, in_units, power_of_two_above, rounding
from kernmend._similarity.preparation import prepared
from kernmend._similarity.rule import Rule
from kernmend._similarity.tiles import fill_tile, kernel_for
from kernmend._tables import cells
from kernmend._tables.containers import build_container
from kernmend._tables.table import Table

_MOST_TILE_ROWS = 512
_MOST_TILE_CELLS = 2**21
# About as many float64 arrays as a formula holds at once, of a tile's size and of its rows'.
_TEMPORARIES = 24


def affinity_bounds(
    X: TableLike,
    metric: MetricName,
    *,
    between: Between = "rows",
    standardize: bool = False,
    gamma: float | None = None,
    value_range: tuple[float, float] | None = None,
    implicit: Implicit = "zero",
    dtype: DTypeLike | None = None,
    check_input: bool = True,
    n_threads: int | None = None,
) -> tuple[Any, Any]:
    """Bound the affinity that each pair would have if no cell were missing.

    Parameters
    ----------
    X : array, sparse matrix or data frame
        The data. NaN is a missing cell.
    metric : {"cosine", "jaccard", "inner", "pearson", "rbf", "spearman", "gower"}
        Gower's bounds take the columns' observed ranges for the true ones. Spearman's are the
        whole range, unless both rows are complete.
    between : {"rows", "columns"}, default "rows"
        What to compare.
    standardize : bool, default False
        Scale the columns by the means and standard deviations of their observed cells first.
    gamma : float, optional
        For rbf; by default the same as in `affinity`.
    value_range : (low, high), optional
        The interval that holds every cell, missing or not; either end may be infinite. By default
        it is (0, 1) for a table of zeros and ones, and unbounded otherwise.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    dtype : float32 or float64, optional
        By default float32 input stays float32, and anything else gives float64.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -99.99 for a missing cell.
    n_threads : int, optional
        By default all that are available.

    Returns
    -------
    lower, upper : symmetric arrays, or data frames if X is one
        They hold for every completion under which the metric is defined. None could be tighter
        for Jaccard, the inner product and rbf.

    See Also
    --------
    affinity : Calibrates within these bounds, with `bounds="tight"`.

    Notes
    -----
    Each missing cell takes the value in its range that makes the affinity lowest, or highest. For
    Jaccard, the missing bits all disagree or all agree. Where that extreme has no closed form, as
    for the cosine, the bounds are wider than they need be.

    References
    ----------
    Wenye Li, "Scalable Calibration of Affinity Matrices from Incomplete Observations".

    Examples
    --------
    >>> import kernmend as km
    >>> lower, upper = km.affinity_bounds([[1, 1, 0, None], [1, 0, 0, 1]], "jaccard")
    >>> print(lower[0, 1].round(2), upper[0, 1].round(2))
    0.33 0.67
    """
    reading = {"dtype": dtype, "implicit": implicit, "check_input": check_input}
    table = prepared(X, get_metric(metric), between, standardize, **reading)
    lower, upper = pair_bounds(
        table, metric, gamma=gamma, value_range=value_range, n_threads=resolve_threads(n_threads)
    )
    labels = table.row_labels
    kind = "array" if labels is None else table.container
    lower, upper = (build_container(kind, bound, labels, labels) for bound in (lower, upper))
    return lower, upper


def pair_bounds(
    table: Table,
    metric: str,
    *,
    gamma: float | None = None,
    value_range: tuple[float, float] | None = None,
    n_threads: int,
    memory_limit: int | None = None,
) -> Bounds:
    """Return symmetric lower and upper bounds between a table's rows, rounded outwards."""
    gamma, record = checked_gamma(table, metric, gamma, n_threads), get_metric(metric)
    n, dtype = table.shape[0], table.values.dtype
    row_length = max(1, cells.stored_cells(table).size // n)
    edge = min(n, max(16, min(_MOST_TILE_ROWS, _MOST_TILE_CELLS // row_length)))
    require_memory(
        2 * n * n * dtype.itemsize + 8 * _TEMPORARIES * edge * (edge + row_length),
        memory_limit,
        f"Bounding each of the {n:,} x {n:,} pairs",
        "use bounds='range', or fewer rows",
    )
    bound_tile = _tile_formula(table, record, gamma, _span_of(table, value_range), n_threads)
    lower, upper = np.empty((n, n), dtype), np.empty((n, n), dtype)
    least, most = record.range
    with blas_threads(n_threads), np.errstate(all="ignore"):
        for i in range(0, n, edge):
            for j in range(i, n, edge):
                tile = slice(i, i + edge), slice(j, j + edge)
                low, high = bound_tile(*tile)
                lower[tile] = _rounded(np.fmin(np.fmax(low, least), most), dtype, -np.inf)
                upper[tile] = _rounded(np.fmax(np.fmin(high, most), least), dtype, np.inf)
    for bound in (lower, upper):
        mirror_upper(bound, n_threads)
        if record.diagonal is not None:
            np.fill_diagonal(bound, record.diagonal)
    return lower, upper


def _tile_formula(
    table: Table, metric: Metric, gamma: float | None, span: Span, n_threads: int
) -> Callable[[slice, slice], Bounds]:
    n_features, slack = table.shape[1], rounding(0)
    compact = table
    if table.is_sparse:
        compact = replace(table, values=cells.without_empty_columns(table.values))
    # In units of the largest value, no product overflows.
    unit = 1.0 if metric.is_binary or metric.bounds_need_estimate else _unit_of(table, span)
    scaled = tuple(in_units(np.array(span), unit))
    if metric.bounds_need_estimate:
        wide = replace(table, values=table.values.astype(np.float64, copy=False))
        kernel = kernel_for(wide, Rule(metric, 1, math.sqrt(gamma or 1)))

    def bound_tile(rows: slice, columns: slice) -> Bounds:
        a, b = (Rows.of(compact, each, n_features, unit) for each in (rows, columns))
        known: tuple[Any, ...] = ()
        if metric.bounds_need_estimate:
            known = math.sqrt(gamma or 1), np.empty((len(a.absent), len(b.absent)))
            fill_tile(kernel, rows.start, columns.start, known[1], n_threads)
        lower, upper = map(metric.finish, metric.bounds(a, b, scaled, *known))
        if metric.is_binary:  # counts are exact
            return lower, upper
        if metric.diagonal is None:
            if rows == columns:
                own = np.diag_indices_from(lower)
                lower[own], upper[own] = bound_formulas.squared_norm_bounds(a, scaled)
            return _unscaled(lower, unit, -np.inf), _unscaled(upper, unit, np.inf)
        return np.where(lower == 0, 0, lower - slack), upper + slack

    return bound_tile


def _span_of(table: Table, value_range: Any) -> Span:
    if value_range is None:
        is_binary = cells.first_non_binary(table) is None and cells.row_peaks(table).any()
        return (0.0, 1.0) if is_binary else (-math.inf, math.inf)
    low, high = _check_range(value_range)
    with np.errstate(over="ignore"):  # the limits may have been rounded with the cells
        rounded = np.array([low, high]).astype(table.values.dtype)
    low, high = (
        limit if np.isinf(near) else choose(limit, float(near))
        for limit, near, choose in zip((low, high), rounded, (min, max), strict=True)
    )
    limits = np.array([low, high])
    if cell := cells.first_cell(table, lambda x: (x < limits[:1]) | (x > limits[1:])):
        raise ValueError(
            f"{table.name_cell(*cell)} is {table.values[cell]!s}, outside value_range={value_range}"
        )
    has_zeros = cells.absent_is_zero(table) and table.values.nnz < math.prod(table.shape)
    if has_zeros and not low <= 0 <= high:
        raise ValueError(
            f"The absent cells of the sparse matrix are 0, outside value_range={value_range}; "
            "pass implicit='missing' if they are unknown"
        )
    return low, high


def _check_range(value_range: Any) -> Span:
    limits = list(value_range) if np.iterable(value_range) else []
    if len(limits) != 2 or not all(isinstance(limit, Real) for limit in limits):
        raise TypeError(f"value_range must be two numbers, (low, high); got {value_range!r}")
    low, high = map(float, limits)
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"value_range must go from low to high; got {value_range!r}")
    return low, high


def _unit_of(table: Table, span: Span) -> float:
    largest = max([cells.row_peaks(table).max(), *(abs(x) for x in span if math.isfinite(x))])
    return power_of_two_above(largest)


def _unscaled(bound: np.ndarray, unit: float, outwards: float) -> np.ndarray:
    # The step outwards covers underflow, and takes a bound that overflowed inwards back.
    return np.where((bound == 0) & (outwards < 0), 0, np.nextafter(bound * unit * unit, outwards))


def _rounded(bound: np.ndarray, dtype: np.dtype, outwards: float) -> np.ndarray:
    nearest = bound.astype(dtype, copy=False)
    inside = nearest < bound if outwards > 0 else nearest > bound
    return np.nextafter(nearest, dtype.type(outwards), out=nearest, where=inside)
