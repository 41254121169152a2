"""The commands that compare the rows of a table, or of two: neighbors and distances."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._api.neighbors.index import EUCLIDEAN, affinity_behind
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.cli.models import load_model, read_like
from kernmend.cli.parser import library_default
from kernmend.io import Dataset
from kernmend.io.dataset import TextColumn
from kernmend.io.output import Output, Part, columns_output, matrix_output
from kernmend.io.pairing import with_same_features

Side = tuple[int, TextColumn | None]  # how many rows, and their labels


def neighbors(arguments: dict[str, Any], console: Console) -> None:
    """Write each row's nearest rows as an edge list."""
    job = Job(arguments, console)
    bare_formats = ".npy", ".npz"
    search: Callable[..., km.Neighbors] = km.neighbors
    if "model" in job.options:
        model = load_model(job, allowed=["k", "metric", "standardize", "implicit", "exact"])
        table, framing = read_like(job, model)
        X, search = framing.frame(table), lambda new, **how: model.neighbors(new=new, **how)
        fitted = model._fitted.typed.table
        n, m, down, labels = len(X), fitted.shape[0], table.id_column, fitted.row_labels
        across = None if labels is None else TextColumn("", 0, pd.Series(labels))
        down, across = (None, None) if job.format in bare_formats else (down, across)
    else:
        X, (n, down), (m, across) = _read(job, bare_formats)
        job.show_progress()
    job.expect_pairs(n, down, min(job.options.get("k", library_default("neighbors", "k") or 10), m))
    found = search(X, **job.options)
    k = found.indices.shape[1]
    ends = _nodes(down, np.repeat(np.arange(n), k)), _nodes(across, found.indices.ravel())
    job.write(
        columns_output(["source", "target", "distance"], [*ends, found.distances.reshape(-1, 1)])
    )
    search_note = "" if found.is_exact else "; approximate search (see --exact)"
    console.say(f"Result: {n:,} x {k:,} neighbours; estimator {found.estimator}{search_note}")


def distances(arguments: dict[str, Any], console: Console) -> None:
    """Write the matrix of distances."""
    job = Job(arguments, console)
    X, (n, down), (m, across) = _read(job, (".npy",))
    job.expect(n, m + (down is not None))
    job.show_progress()
    matrix = np.asarray(km.distances(X, **job.options))
    job.write(_matrix_output(matrix, down, across))
    console.say(f"Result: {n:,} x {m:,} distances")


def _read(job: Job, bare_formats: tuple[str, ...]) -> tuple[Any, Side, Side]:
    """Return the table, and what is compared in it and with it. Some formats get no labels."""
    options = job.options
    is_mixed = affinity_behind(options.get("metric", EUCLIDEAN))[1].is_mixed
    between = options.get("between", "rows")

    def side(table: Dataset) -> Side:
        labels = None if job.format in bare_formats else table.labels(between)
        return table.values.shape[between == "columns"], labels

    if "reference" not in options:
        table = others = job.read_table(with_text=is_mixed)
    else:
        others = job.read_table(options["reference"], with_text=is_mixed)
        table = job.read_table(with_text=is_mixed, like=others if between == "rows" else None)
        table, others = with_same_features(table, others, between)
        options["reference"] = others.frame() if is_mixed else others.labelled()
    return table.frame() if is_mixed else table.labelled(), side(table), side(others)


def _nodes(labels: TextColumn | None, positions: np.ndarray) -> Part:
    return positions[:, None] if labels is None else labels.take(positions)


def _matrix_output(
    matrix: np.ndarray, down: TextColumn | None, across: TextColumn | None
) -> Output:
    if down is across:
        return matrix_output(len(matrix), lambda start, stop: matrix[start:stop], down)
    names = [str(j) for j in range(matrix.shape[1])] if across is None else across.text()
    if down is None:
        return columns_output(names, [matrix])
    return columns_output([down.name, *names], [down, matrix])
