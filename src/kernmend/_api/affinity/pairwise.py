"""The affinity matrix of the cells that each pair shares, as it is or calibrated."""

from functools import partial
from typing import Any

import numpy as np

from kernmend._core.matrices.base import SMALL_TILE, TILE, SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.survey import Survey, survey
from kernmend._repair.pipeline import Calibration
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.solving import storage
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import DataOrigin, Estimate, array_digest
from kernmend._repair.statement.problem import warn_of_unknown
from kernmend._search.ranking import blank_rows
from kernmend._similarity import METRICS, PairwiseEstimate, pair_bounds, pairwise_estimate
from kernmend._tables.coverage import Coverage
from kernmend._tables.table import Table

_DEFAULT_TOL = 1e-4
_SCAN_COPIES = 2.5


def pairwise_affinity(
    table: Table, metric: str, settings: SolverSettings, gamma: float | None, min_overlap: int
) -> Affinity:
    source = pairwise_estimate(
        table, metric, gamma=gamma, min_overlap=min_overlap, n_threads=settings.threads
    )
    matrix: SymmetricMatrix = ComputedMatrix(source, settings.threads, tile_size=SMALL_TILE)
    # The scan of a dense matrix takes copies of its tiles.
    needed = (source.n**2 + _SCAN_COPIES * min(source.n, TILE) ** 2) * source.dtype.itemsize
    if needed + source.nbytes <= storage.memory_limit_of(settings, source.n):
        matrix = DenseMatrix(ComputedMatrix(source, settings.threads).to_dense(), settings.threads)
    found = survey(matrix)
    warn_of_unknown(_estimate(table, source), found, "left as NaN")
    return Affinity(
        matrix,
        method="pairwise",
        labels=table.row_labels,
        container=table.container,
        gamma=source.gamma,
        n_undefined=found.n_unknown_pairs,
        gain=0.0,
        gain_certified=True,
        is_psd=False if found.n_unknown else None,
        start=source,
        no_evidence=blank_rows(found),
    )


def calibrated_affinity(
    table: Table,
    metric: str,
    settings: SolverSettings,
    gamma: float | None = None,
    min_overlap: int = 1,
    bounds: Any = "range",
    value_range: tuple[float, float] | None = None,
    given: dict[str, Any] | None = None,
) -> Affinity:
    """Calibrate the pairwise estimate of a prepared table. `given` are further constraints."""
    is_plain = set(given or ()) <= {"unknown"} and isinstance(bounds, str)
    source = pairwise_estimate(
        table, metric, gamma=gamma, min_overlap=min_overlap, n_threads=settings.threads
    )
    estimate = _estimate(table, source, is_plain)
    if isinstance(bounds, str) and bounds == "tight":
        bounds = pair_bounds(
            table,
            metric,
            gamma=source.gamma,
            value_range=value_range,
            n_threads=settings.threads,
            memory_limit=settings.limit,
        )
    return Calibration(estimate, _constraints(metric, bounds, given or {}), settings).result()


def _estimate(table: Table, source: PairwiseEstimate, is_plain: bool = True) -> Estimate:
    coverage = Coverage.of(table)
    origin = DataOrigin(
        partial(_caveat, table, coverage),
        _DEFAULT_TOL,
        is_unit_scale=METRICS[source.metric].diagonal is not None,
        is_valid_if_known=coverage.is_complete and is_plain,
        gamma=source.gamma,
    )
    digest = partial(_digest, table, source.metric, source.gamma, source.min_overlap)
    return Estimate(source, digest, table.row_labels, table.container, origin=origin)


def _constraints(metric: str, bounds: Any, given: dict[str, Any]) -> Constraints:
    # The inner product's diagonal is only an estimate for an incomplete row.
    options: dict[str, Any] = {"diagonal": METRICS[metric].diagonal and "keep", **given}
    own = (None, None) if isinstance(bounds, str) else bounds
    for name, bound, widest in zip(("lower", "upper"), own, METRICS[metric].range, strict=True):
        if bound is not None and name in given:
            raise ValueError(f"give either bounds or {name}, not both")
        options.setdefault(name, widest if bound is None else bound)
    return Constraints(**options)


def _digest(table: Table, *options: Any) -> str:
    values = table.values
    arrays = (values.data, values.indices, values.indptr) if table.is_sparse else (values,)
    return repr((array_digest(*arrays), table.shape, table.implicit, options))


def _caveat(table: Table, coverage: Coverage, estimate: Estimate, found: Survey) -> str:
    """Name the rows and columns that have nothing observed, or no defined pair."""
    n = table.shape[0]
    cut_off = np.setdiff1d(np.flatnonzero(found.unknown_per_row == n - 1), coverage.empty_rows)
    sentences = [coverage.describe(table)]
    if n > 2 and cut_off.size:
        names = ", ".join(table.name_row(i) for i in cut_off[:5])
        sentences.append(f"No pair is defined for {names}{', ...' if cut_off.size > 5 else ''}.")
    return " ".join(filter(None, sentences))
