"""From a checked table to its covariance."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmend._api.repair import nearest_correlation
from kernmend._core.errors import ConvergenceWarning, DataWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.progress import Monitor
from kernmend._core.threads import outer_team
from kernmend._gaussian.expectation import BATCH_CELLS
from kernmend._gaussian.model import Gaussian
from kernmend._gaussian.observed import PART_ENTRIES
from kernmend._models.covariance.columns import Columns, overlaps, warn_of_guesses
from kernmend._models.covariance.em import Fit, maximise
from kernmend._models.covariance.result import Covariance
from kernmend._models.covariance.selection import LEAST_SHRINKAGE, Folds
from kernmend._models.covariance.spectrum import noise_scales, with_held_out_eigenvalues
from kernmend._models.covariance.stages import Stages
from kernmend._tables.table import Table, as_table

_AUTO_TOL, _EXACT_TOL = 1e-4, 1e-7
# With this many rows per column behind every pair, the eigenvalues need no correction.
_AMPLE_ROWS = 200
# What to try in turn where the shrinkage asked for leaves the covariance singular.
_RESCUES = (1e-8, LEAST_SHRINKAGE, 1e-4, 1e-2)
# The most that is held at once: matrices, copies of the table, and copies of a batch of rows.
_MATRICES, _TABLES, _BATCHES = 32, 4, 6


@dataclass(frozen=True)
class CovarianceSettings:
    """`shrinkage` is None where held-out rows choose it."""

    n_threads: int
    seed: int = 0
    shrinkage: float | None = None
    tol: float | None = None
    max_iter: int = 1000
    memory_limit: int | None = None
    progress: bool = False


def memory_needed(n: int, p: int, n_threads: int) -> int:
    batch = min(n * p, max(BATCH_CELLS, p * p))
    inverses = min(n * p * p, PART_ENTRIES + n_threads * p * p)
    return 8 * (_MATRICES * p * p + _TABLES * n * (p + 8) + _BATCHES * batch + inverses)


def estimate(table: Table, weights: np.ndarray, settings: CovarianceSettings) -> Covariance:
    (n, p), team = table.shape, settings.n_threads
    require_memory(
        memory_needed(n, p, team),
        settings.memory_limit,
        f"The covariance of {p:,} columns and {n:,} rows",
        "raise memory_limit, or pass fewer columns or rows",
    )
    if table.is_sparse:
        table = replace(
            table, values=as_table(table.values, implicit=table.implicit, warns=False).values
        )
    columns = Columns.of(table.values, weights)
    if not columns.counts.any():
        raise ValueError(
            f"every cell of X is missing{'' if weights.all() else ' or has no weight'}"
        )
    if columns.counts.max() < 2:
        raise ValueError("a covariance needs at least 2 rows, but each column of X has 1 sample")
    columns.check_range(table)
    tol = _tolerance(settings)
    with outer_team(team), Monitor("covariance", tol=tol, progress=settings.progress) as monitor:
        counts = overlaps(table.values, weights, team)
        least_overlap = counts[np.ix_(columns.order, columns.order)].min(initial=np.inf)
        apart = counts == 0
        np.fill_diagonal(apart, False)
        del counts
        warn_of_guesses(table, columns, apart)
        fit, shrinkage = _fit(columns, least_overlap, settings, monitor.record)
    if fit.change > tol:
        remedy = "raise max_iter"
        if settings.shrinkage == 0:
            remedy += ", or use shrinkage='auto': with few rows there is no maximum"
        warn(
            f"the covariance still changed by {fit.change:.1e} after {fit.n_iter} iterations "
            f"(tol={tol:g}); {remedy}",
            ConvergenceWarning,
        )
    mean, std, correlation = columns.restored(fit.model)
    if shrinkage == 0 and apart.any():
        # The likelihood says nothing of these pairs, so take the completion that assumes least.
        correlation[apart] = np.nan
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # they are named above
            completed = nearest_correlation(correlation, unknown="maxdet", n_threads=team)
        correlation = np.asarray(completed)
    return Covariance(
        mean,
        std,
        correlation,
        labels=table.column_labels,
        shrinkage=float(shrinkage),
        n_undefined=int(np.count_nonzero(apart)) // 2,
        converged=fit.change <= tol,
        n_iter=fit.n_iter,
        _container=table.container,
    )


def _tolerance(settings: CovarianceSettings) -> float:
    return settings.tol or (_AUTO_TOL if settings.shrinkage is None else _EXACT_TOL)


def _fit(
    columns: Columns,
    least_overlap: float,
    settings: CovarianceSettings,
    report: Callable[[float], object],
) -> tuple[Fit, float]:
    """Return the standardised model of the columns that vary, and its shrinkage."""
    p, asked, start, folds = len(columns.order), settings.shrinkage, None, None
    if p < 2 or asked == 1:
        return Fit(Gaussian(np.zeros(p), np.eye(p)), 0, 0.0), asked or 0.0
    weight = columns.weights[columns.rows].sum()
    stages = Stages(columns.data, columns.weights, columns.rows, settings.n_threads)
    corrects = asked is None and least_overlap * weight / len(columns.rows) < _AMPLE_ROWS * p
    if corrects:
        columns.rescale(noise_scales(stages, report))
    if asked is None:
        folds = Folds(columns, np.random.default_rng(settings.seed), settings.n_threads, report)
        folds.choose_prior()
        asked, start = folds.prior / (folds.prior + weight), folds.models[0]
    rescues = [s for s in _RESCUES[0 if stages.is_exact else 1 :] if s > asked]
    for shrinkage in (asked, *rescues):
        prior = weight * shrinkage / (1 - shrinkage)
        try:
            fit = maximise(stages, prior, start, _tolerance(settings), settings.max_iter, report)
            break
        except np.linalg.LinAlgError:
            if shrinkage == max([asked, *rescues]):
                raise
    if folds is None and shrinkage > asked:
        warn(
            f"with shrinkage={asked:g} the covariance is singular: a column is a combination of "
            f"others, or has too few rows. A shrinkage of {shrinkage:g} was used, whose inverse is "
            "not reliable; use shrinkage='auto'",
            DataWarning,
        )
    if folds is not None and corrects:
        fit = replace(fit, model=with_held_out_eigenvalues(fit.model, folds, stages))
    return fit, shrinkage
