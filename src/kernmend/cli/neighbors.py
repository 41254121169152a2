"""The commands that compare the rows of a table, or of two: neighbors and distances."""

from collections.abc import Callable
from typing import Any

import numpy as np

import kernmend as km
from kernmend._api.neighbors.index import EUCLIDEAN, affinity_behind
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.cli.models import load_model, read_like
from kernmend.cli.parser import library_default
from kernmend.io import Dataset
from kernmend.io.dataset import TextColumn, as_labels
from kernmend.io.output import matrix_output, neighbors_output
from kernmend.io.pairing import with_same_features

Side = tuple[int, TextColumn | None]  # how many rows, and their labels


def neighbors(arguments: dict[str, Any], console: Console) -> None:
    """Write each row's nearest rows as an edge list."""
    job = Job(arguments, console)
    bare_formats = ".npy", ".npz"
    search: Callable[..., km.Neighbors] = km.neighbors
    if "model" in job.options:
        model = load_model(job, allowed=["k", "metric", "standardize", "implicit", "exact"])
        given = read_like(job, model)
        X, search = given.frame, lambda new, **how: model.neighbors(new=new, **how)
        fitted = model._fitted.typed.table
        n, m, down, labels = len(X), fitted.shape[0], given.table.id_column, fitted.row_labels
        across = None if labels is None else as_labels(labels)
        down, across = (None, None) if job.format in bare_formats else (down, across)
    else:
        X, (n, down), (m, across) = _read(job, bare_formats)
        job.show_progress()
    job.expect_pairs(n, down, min(job.options.get("k", library_default("neighbors", "k") or 10), m))
    found = search(X, **job.options)
    k = found.indices.shape[1]
    job.write(neighbors_output(found.indices, found.distances, "distance", down, across))
    search_note = "" if found.is_exact else "; approximate search (see --exact)"
    console.say(f"Result: {n:,} x {k:,} neighbours; estimator {found.estimator}{search_note}")


def distances(arguments: dict[str, Any], console: Console) -> None:
    """Write the matrix of distances."""
    job = Job(arguments, console)
    X, (n, down), (m, across) = _read(job, (".npy",))
    job.expect(n, m + (down is not None))
    job.show_progress()
    job.write(matrix_output(np.asarray(km.distances(X, **job.options)), down, across))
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
