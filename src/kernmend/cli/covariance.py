"""The command `covariance`."""

from dataclasses import replace
from typing import Any

import numpy as np

import kernmend as km
from kernmend._core.options import check_number
from kernmend._core.wording import counted, listing, quote
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.io.dataset import Dataset, find_column
from kernmend.io.output import matrix_output


def covariance(arguments: dict[str, Any], console: Console) -> None:
    """Write the covariance of a table's columns, its correlations or its inverse."""
    job = Job(arguments, console)
    wanted = [name for name in ("correlation", "precision") if job.options.pop(name, False)]
    if len(wanted) > 1:
        raise ValueError("--correlation does not go with --precision")
    column = job.options.pop("sample_weight", None)
    if column is not None and job.reading.columns:  # which need not list the weights
        job.reading = replace(job.reading, number_columns=(*job.reading.number_columns, column))
    table = job.read_dense_table()
    weights = np.ones(len(table.values)) if column is None else _take_weights(table, column)
    if "half_life" in job.options:
        half_life = check_number("--half-life", job.options.pop("half_life"), 0, exclusive=True)
        weights = weights * 0.5 ** (np.arange(len(weights))[::-1] / half_life)
    p, labels = table.values.shape[1], None if job.format == ".npy" else table.labels("columns")
    job.expect_pairs(p, labels)
    job.show_progress()
    result = km.covariance(table.labelled(), sample_weight=weights, **job.options)
    matrix = getattr(result, wanted[0]) if wanted else result.matrix
    job.write(matrix_output(p, lambda start, stop: matrix[start:stop], labels))
    ending = "converged in" if result.converged else "NOT converged after"
    facts = [f"{counted(len(result.outliers), 'cell')} left out as far out"] * bool(
        len(result.outliers)
    )
    for what, names in (("constant", result.constant), ("variance shrunk in", result.moderated)):
        facts += [f"{what} {listing([quote(name) for name in names])}"] if names else []
    console.say(
        f"Result: {p:,} x {p:,} {wanted[0] if wanted else 'covariance'}; shrinkage "
        f"{result.shrinkage:.3g}; {ending} {counted(result.n_iter, 'iteration')}"
        + "".join(f"; {fact}" for fact in facts)
    )


def _take_weights(table: Dataset, wanted: str) -> np.ndarray:
    """Return the numbers of a column, which is no longer data afterwards."""
    names = table.all_names(table.column_names or [""] * table.values.shape[1])
    if (position := find_column(wanted, names)) not in table.data_positions():
        raise ValueError(f"--sample-weight needs a column of data, but {wanted} holds text or IDs")
    index = table.data_positions().index(position)
    weights, table.values = table.values[:, index], np.delete(table.values, index, axis=1)
    if table.column_names:
        del table.column_names[index]
    return weights
