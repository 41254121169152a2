"""From a checked table to its covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kernmend._core.errors import ConvergenceWarning, DataWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.options import check_integer, check_number
from kernmend._core.progress import Monitor
from kernmend._core.resources import Resources
from kernmend._core.threads import outer_team
from kernmend._gaussian.model import Gaussian
from kernmend._models.covariance.columns import Columns, checked_weights, overlaps, warn_of_guesses
from kernmend._models.covariance.moderation import Peers, even_out_rows
from kernmend._models.covariance.result import Covariance
from kernmend._models.covariance.selection import LEAST_SHRINKAGE, Folds
from kernmend._models.covariance.spectrum import noise_scales, with_held_out_eigenvalues
from kernmend._models.covariance.stages import Stages
from kernmend._models.outliers import Outliers
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.structured.barrier import maximise_determinant
from kernmend._tables.cells import dense_rows
from kernmend._tables.table import Table

Shrinkage = Literal["auto"] | float
Report = Callable[[float], object]

_AUTO_TOL, _EXACT_TOL, _COMPLETION_TOL, _ROUGH_STEPS = 1e-4, 1e-7, 1e-9, 3
# With this many rows per column behind every pair, the eigenvalues need no correction.
_AMPLE_ROWS = 200
# What to try in turn where the shrinkage asked for leaves the covariance singular.
_RESCUES = (1e-8, LEAST_SHRINKAGE, 1e-4, 1e-2)
# The most that is held at once: matrices, further ones for each thread, and copies of the table.
_MATRICES, _MATRICES_PER_THREAD, _TABLES = 32, 4, 7


@dataclass(frozen=True)
class _Fit:
    """A model of the standardised columns that vary."""

    model: Gaussian
    n_iter: int = 0
    change: float = 0.0
    shrinkage: float = 0.0
    heavy_tails: bool = False


def estimate_covariance(
    table: Table,
    resources: Resources,
    *,
    sample_weight: ArrayLike | None = None,
    shrinkage: Shrinkage = "auto",
    tol: float | None = None,
    max_iter: int = 1000,
) -> Covariance:
    """Check the options of `covariance`, and compute it."""
    asked, weights = _checked_shrinkage(shrinkage), checked_weights(sample_weight, table)
    if tol is None:
        tol = _AUTO_TOL if asked is None else _EXACT_TOL
    tol, max_iter = check_number("tol", tol, 0, exclusive=True), check_integer("max_iter", max_iter)
    team = resources.n_threads
    _require_room(table.shape, resources)
    table = replace(table, values=dense_rows(table, slice(None)))
    values, outliers = table.values, np.empty((0, 2), np.intp)
    if asked is None:
        values, outliers = _without_outliers(values, weights)
    columns = Columns.of(values, weights)
    columns.check(table)
    constant, moderated = columns.spread == 0, np.zeros(table.shape[1], bool)
    if peers := Peers.of(columns):
        constant |= peers.nearly_constant(columns)
        moderated = peers.short(columns) & (asked is None)
    constant &= (columns.counts > 1) & ~moderated
    with outer_team(team), Monitor("covariance", tol=tol, progress=resources.progress) as monitor:
        apart, is_ample = _overlap(values, weights, columns, team)
        warn_of_guesses(table, columns, apart, constant)
        fit = _fit(columns, is_ample, asked, tol, max_iter, resources, monitor.record)
        mean, std, correlation = columns.restored(fit.model)
        if peers and moderated.any():
            peers.moderate(columns, std, correlation)
        if fit.shrinkage == 0 and apart.any():
            # The likelihood says nothing of these pairs: take the completion that assumes least.
            run = SolverRun(_COMPLETION_TOL, 1000, Monitor("completion"), n_threads=team)
            if completed := maximise_determinant(correlation, ~apart, None, run, np.inf):
                correlation = completed[0]
    if fit.change > tol:
        warn(
            f"the covariance still changed by {fit.change:.1e} after {fit.n_iter} iterations "
            f"(tol={tol:g}); raise max_iter"
            + ", or use shrinkage='auto': with few rows there is no maximum"
            * (asked == 0),
            ConvergenceWarning,
        )
    return Covariance(
        mean,
        std,
        correlation,
        labels=table.column_labels,
        shrinkage=float(fit.shrinkage),
        n_undefined=int(np.count_nonzero(apart)) // 2,
        converged=fit.change <= tol,
        n_iter=fit.n_iter,
        _container=table.container,
        outliers=outliers,
        constant=_labels(table, constant),
        moderated=_labels(table, moderated),
        heavy_tails=fit.heavy_tails,
    )


def correlations(values: np.ndarray, resources: Resources) -> np.ndarray:
    """Return those of "auto" without a refusal or a warning. An empty column is uncorrelated."""
    _require_room(values.shape, resources)
    weights = np.ones(len(values))
    columns = Columns.of(values := _without_outliers(values, weights)[0], weights)
    with outer_team(resources.n_threads):
        is_ample = _overlap(values, weights, columns, resources.n_threads)[1]
        fit = _fit(columns, is_ample, None, _AUTO_TOL, 1000, resources, lambda change: None)
    _, std, correlation = columns.restored(fit.model)
    if peers := Peers.of(columns):
        peers.moderate(columns, std, correlation)
    return correlation


def _checked_shrinkage(shrinkage: Any) -> float | None:
    is_word = isinstance(shrinkage, str)
    if shrinkage != "auto" if is_word else not 0 <= check_number("shrinkage", shrinkage) <= 1:
        raise ValueError(f"shrinkage must be 'auto' or a number from 0 to 1; got {shrinkage!r}")
    return None if is_word else float(shrinkage)


def _require_room(shape: tuple[int, ...], resources: Resources) -> None:
    (n, p), matrices = shape, _MATRICES + _MATRICES_PER_THREAD * resources.n_threads
    require_memory(
        8 * (matrices * p * p + _TABLES * n * (p + 8)),
        resources.memory_limit,
        f"The covariance of {p:,} columns and {n:,} rows",
        "raise memory_limit, or pass fewer columns or rows",
    )


def _labels(table: Table, chosen: np.ndarray) -> tuple[Any, ...]:
    labels = range(len(chosen)) if table.column_labels is None else table.column_labels
    return tuple(label for label, is_chosen in zip(labels, chosen, strict=True) if is_chosen)


def _without_outliers(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the table with holes for its outliers, and their positions."""
    marked = Outliers.fit(values if weights.all() else values[weights > 0]).mask(values)
    marked[weights == 0] = False
    return np.where(marked, np.nan, values) if marked.any() else values, np.argwhere(marked)


def _overlap(
    values: np.ndarray, weights: np.ndarray, columns: Columns, n_threads: int
) -> tuple[np.ndarray, bool]:
    """Mark the pairs that no row observes together, and say whether every pair has ample rows."""
    counts = overlaps(values, weights, n_threads)
    least = counts[np.ix_(columns.order, columns.order)].min(initial=len(values))
    needed = _AMPLE_ROWS * len(columns.order) * len(columns.rows)
    return counts == 0, bool(least * columns.weights[columns.rows].sum() >= needed)


def _fit(
    columns: Columns,
    is_ample: bool,
    asked: float | None,
    tol: float,
    max_iter: int,
    resources: Resources,
    report: Report,
) -> _Fit:
    p, team = len(columns.order), resources.n_threads
    if p < 2 or asked == 1:
        return _Fit(Gaussian(np.zeros(p), np.eye(p)), shrinkage=asked or 0.0)
    stages = Stages(columns.data, columns.weights, columns.rows, team)
    if asked is not None:
        fit = _rescued_fit(stages, asked, None, tol, max_iter, report)
        if fit.shrinkage > asked:
            warn(
                f"with shrinkage={asked:g} the covariance is singular: a column is a combination "
                f"of others, or has too few rows. A shrinkage of {fit.shrinkage:g} was used, whose "
                "inverse is not reliable; use shrinkage='auto'",
                DataWarning,
            )
        return fit

    def roughly(start: Gaussian | None) -> Gaussian:
        return stages.fit(p, start, 0.0, _ROUGH_STEPS, report)[0]

    scales = even_out_rows(columns, stages, rough := roughly(None), roughly)
    if not is_ample:
        columns.rescale(noise_scales(stages, rough if scales is None else roughly(None)))
    del rough
    folds = Folds(columns, np.random.default_rng(resources.seed), team, report)
    folds.choose_prior()
    share = folds.prior / (folds.prior + stages.weight)
    fit = _rescued_fit(stages, share, folds.models[0], tol, max_iter, report)
    if not is_ample:
        fit = replace(fit, model=with_held_out_eigenvalues(fit.model, folds, stages))
    if scales is None:
        return fit
    return replace(fit, model=_with_row_scales(fit.model, columns, scales, team), heavy_tails=True)


def _rescued_fit(
    stages: Stages, asked: float, start: Gaussian | None, tol: float, max_iter: int, report: Report
) -> _Fit:
    """Fit with this shrinkage, or with the least further one that is not singular."""
    shares = [asked, *(s for s in _RESCUES[0 if stages.is_exact else 1 :] if s > asked)]
    while True:
        prior = stages.weight * shares[0] / (1 - shares[0])
        try:
            return _Fit(*stages.fit(prior, start, tol, max_iter, report), shares[0])
        except np.linalg.LinAlgError:
            if not (shares := shares[1:]):
                raise


def _with_row_scales(
    model: Gaussian, columns: Columns, scales: np.ndarray, n_threads: int
) -> Gaussian:
    """Return the mean and the overall variance that the rows had before they were evened out."""
    shares = columns.weights[columns.rows] / columns.weights[columns.rows].sum()
    filled, scales = model.fill(columns.data[columns.rows], n_threads), scales[columns.rows]
    sizes = shares * np.einsum("ij,ij->i", filled, filled)
    return Gaussian(shares * scales @ filled, model.covariance * (sizes @ scales**2 / sizes.sum()))
