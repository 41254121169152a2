"""The entry point: `compare`."""

import time
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from kernmend._api.compare import neighbours
from kernmend._api.compare.imputers import ImputeTask
from kernmend._api.compare.result import Comparison, Run
from kernmend._api.compare.tasks import AffinityTask, Method, Methods, Split, resolve_methods
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.options import (
    RandomState,
    as_seed,
    check_choice,
    check_flag,
    check_integer,
    check_number,
)
from kernmend._core.threads import blas_threads, resolve_threads
from kernmend._core.types import Between, Implicit, TableLike
from kernmend._core.wording import counted, listing
from kernmend._similarity.metrics import METRICS, MetricName
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.preparation import prepared
from kernmend._tables.cells import dense_rows, observed_counts
from kernmend._tables.holdout import hide_by_chance
from kernmend._tables.kinds import as_typed_table
from kernmend._tables.table import Table, as_table


def compare(
    X: TableLike,
    task: Literal["affinity", "impute"] = "affinity",
    *,
    methods: Methods = None,
    metric: MetricName = "cosine",
    between: Between = "rows",
    gamma: float | None = None,
    standardize: bool = True,
    labels: Any = None,
    hide: float = 0.2,
    n_repeats: int = 3,
    n_neighbors: int = 10,
    max_rows: int | None = 2000,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
) -> Comparison:
    """Rank affinity estimators or imputers on a table, by hiding more of its cells.

    The ranking holds for holes that fall by chance, at rates that may differ between rows and
    between columns. Hiding cells cannot show what happens where holes depend on their values.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN is a missing cell. It may also be complete.
    task : {"affinity", "impute"}, default "affinity"
        Whether to rank the estimators of `affinity` or the methods of `impute`.
    methods : list or dict, optional
        Names of estimators and calibration methods, or of imputers. Or a dict from names of your
        choice to options for `affinity` or `impute`, or to a function that takes an array with
        NaN and returns the affinity matrix between its rows, or the filled array.
    metric : str, default "cosine"
        The metric of `affinity`, for that task.
    between : {"rows", "columns"}, default "rows"
        What that task compares.
    gamma : float, optional
        For rbf; by default 1 / the median squared distance.
    standardize : bool, default True
        For the task "impute" only. Errors are then in standard deviations of each column.
    labels : sequence, optional
        A class for each row (each column, between columns), for the nearest-neighbour accuracy.
        Missing ones are skipped, and a pandas Series is aligned by its index.
    hide : float, default 0.2
        The share of the observed cells to hide in each repeat.
    n_repeats : int, default 3
        How often to hide cells and score the methods.
    n_neighbors : int, default 10
        How many neighbours the recall looks at.
    max_rows : int or None, default 2000
        Longer tables are compared on a random sample of this many rows, which is made dense.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        None is seed 0.
    n_threads : int, optional
        By default all that are available.

    Returns
    -------
    Comparison
        Print it to see the ranking. `best` names the winner.

    See Also
    --------
    affinity, impute : Run the winner.

    Notes
    -----
    The true affinity is unknown, so the estimators are scored against a noisy stand-in that is
    built from the hidden cells. Its noise adds the same amount to every estimator's error.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 20))
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> km.compare(X, methods=["pairwise", "model"]).best
    'model'
    """
    check_choice("task", task, ("affinity", "impute"))
    if check_choice("between", between, ("rows", "columns")) == "columns" and task == "impute":
        raise ValueError("between='columns' applies to task='affinity' only")
    if not 0 < (hide := check_number("hide", hide)) < 1:
        raise ValueError(f"hide must be between 0 and 1, both excluded; got {hide:g}")
    n_repeats, k = check_integer("n_repeats", n_repeats), check_integer("n_neighbors", n_neighbors)
    standardize = check_flag("standardize", standardize)
    # A stream of its own: whoever made the holes may have drawn them from the same seed.
    rng = np.random.default_rng([as_seed(random_state), *b"compare"])
    n_threads = resolve_threads(n_threads)
    record = METRICS[check_choice("metric", metric, METRICS)]
    reading: dict[str, Any] = {"implicit": implicit, "check_input": check_input}
    if task == "impute":
        typed = as_typed_table(X, keep_sparse=True, **reading)
        table = typed.table
    elif record.is_mixed:
        table = prepared(X, record, between, False, **reading)
    else:
        table = as_table(X, keep_sparse=True, **reading)
        table = table.transposed() if between == "columns" else table
    gamma = checked_gamma(table, metric, gamma, n_threads)
    rows, columns, values = _sample(table, max_rows, rng)
    classes = None if labels is None else neighbours.class_numbers(labels, table)[rows]
    if classes is not None and np.count_nonzero(classes >= 0) < 2:
        raise ValueError("labels must give a class to at least two of the compared rows")
    job: AffinityTask | ImputeTask
    if task == "impute":
        job = ImputeTask(typed, rows, columns, values, standardize)
        chosen = job.prepare(resolve_methods(methods, job))
    else:
        job = AffinityTask(values, metric, gamma)
        chosen = resolve_methods(methods, job)
    repeats = [
        _repeat(job, chosen, _split(values, hide, rng), classes, k, rng, n_threads)
        for _ in range(n_repeats)
    ]
    title = (
        f"{'Imputers' if task == 'impute' else f'Estimators of {metric} affinity'} on "
        f"{len(rows):,} of {table.shape[0]:,} {between}, hiding {100 * hide:g}% of the observed "
        f"cells, {counted(n_repeats, 'repeat')}"
    )
    runs = {name: [repeat[name] for repeat in repeats] for name in chosen}
    return Comparison(task, title, runs, rows, _labels_at(table, rows), table.container)


def _sample(
    table: Table, max_rows: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows and columns to compare on, none of them empty, and their values."""
    counts = observed_counts(table)
    rows = np.flatnonzero(counts)
    if len(rows) < 3:
        raise ValueError(f"compare needs at least 3 rows with an observed cell; got {len(rows)}")
    if max_rows is not None and len(rows) > check_integer("max_rows", max_rows, 3):
        rows = np.sort(rng.choice(rows, max_rows, replace=False))
    n, p = len(rows), table.shape[1]
    require_memory(
        80 * n * (n + 2 * p), None, f"Comparing on {n:,} x {p:,} cells", "lower max_rows"
    )
    values = dense_rows(Table(table.values[rows], implicit=table.implicit), slice(None))
    empty = np.isnan(values).all(axis=0)
    names = [table.name_row(i) for i in np.flatnonzero(counts == 0)[:3]]
    names += [table.name_column(j) for j in np.flatnonzero(empty)[:3]]
    if names:
        total = np.count_nonzero(counts == 0) + np.count_nonzero(empty)
        listed = listing(names, len(names), int(total))
        warn(f"Left out, with no observed cell to compare on: {listed}", DataWarning)
    return rows, np.flatnonzero(~empty), np.ascontiguousarray(values[:, ~empty])


def _labels_at(table: Table, rows: np.ndarray) -> Any:
    labels: Any = table.row_labels
    if labels is None:
        return None
    return labels[rows] if table.container == "pandas" else [labels[i] for i in rows]


def _split(values: np.ndarray, share: float, rng: np.random.Generator) -> Split:
    held = hide_by_chance(values, share, rng)
    if not len(held.cells):
        raise ValueError(
            f"hide={share:g} hid none of the {np.sum(~np.isnan(values))} observed cells; "
            "raise it, or pass more data"
        )
    return Split(values, held.cells, share)


def _repeat(
    task: AffinityTask | ImputeTask,
    methods: dict[str, Mapping[str, Any] | Method],
    split: Split,
    classes: np.ndarray | None,
    k: int,
    rng: np.random.Generator,
    n_threads: int,
) -> dict[str, Run]:
    """Run and evaluate every method on the same hidden cells."""
    reference_seed, seed = map(int, rng.integers(2**31, size=2))
    with blas_threads(n_threads):
        reference = task.reference(split, reference_seed, n_threads)
    runs = {}
    for name, method in methods.items():
        training, start = split.training(), time.perf_counter()
        with warnings.catch_warnings():
            # These would speak of holes that we made, and of positions in the sample.
            warnings.simplefilter("ignore", DataWarning)
            if callable(method):
                result = np.asarray(method(training))
            else:
                result = np.asarray(task.run(training, method, seed, n_threads))
        seconds = time.perf_counter() - start
        found = task.evaluate(_checked(name, result, task), split, reference)
        recall = neighbours.recall(found.similarities, reference, min(k, len(reference) - 2))
        accuracy = None if classes is None else neighbours.accuracy(found.similarities, classes)
        runs[name] = Run(found.error, found.row_errors, recall, seconds, accuracy)
    return runs


def _checked(name: str, result: np.ndarray, task: AffinityTask | ImputeTask) -> np.ndarray:
    """Return a float64 copy of what a method returned."""
    if result.shape != task.shape:
        raise ValueError(f"Method {name!r} returned shape {result.shape}, not {task.shape}")
    result = result.astype(np.float64)
    if np.isinf(result).any() or (isinstance(task, ImputeTask) and np.isnan(result).any()):
        raise ValueError(f"Method {name!r} returned values that are not finite")
    return result
