"""The commands that work on a data table: impute, cocluster, multiscale, cluster and compare."""

from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.io import Dataset
from kernmend.io.dataset import TextColumn, find_column
from kernmend.io.output import (
    Output,
    columns_output,
    edges_output,
    matrix_output,
    neighbors_output,
    table_output,
)
from kernmend.io.wording import counted, listing

_SCALE_FIELDS = ["gamma_rows", "gamma_columns", "n_row_clusters", "n_column_clusters"]


def impute(arguments: dict[str, Any], console: Console) -> None:
    """Fill the holes of a table, and keep its text columns."""
    job = Job(arguments, console)
    table = _read_with_graphs(job)
    job.show_progress()
    filled = km.impute(table.labelled(), **job.options)
    job.write(table_output(table, np.asarray(filled)))
    n_missing = int(np.isnan(table.values).sum())
    console.say(f"Filled {counted(n_missing, 'cell')} ({n_missing / table.values.size:.1%})")


def cocluster(arguments: dict[str, Any], console: Console) -> None:
    """Cluster rows and columns together."""
    job = Job(arguments, console)
    wanted = job.options.pop("result", "smooth")
    solve: Any = km.convex_bicluster if job.options.pop("convex", False) else km.cocluster
    if solve is km.convex_bicluster and "graph_from" in job.options:
        raise ValueError("--graph-from does not apply to --convex, whose table has no holes")
    table = _read_with_graphs(job)
    job.show_progress()
    result = solve(table.labelled(), **job.options)
    if wanted == "labels":
        job.write(_both_axes_output(table, result))
    else:
        job.write(table_output(table, np.asarray(getattr(result, wanted))))
    ending = "converged in" if result.converged else "NOT converged after"
    console.say(
        f"Result: {counted(result.n_row_clusters, 'row cluster')} and "
        f"{counted(result.n_column_clusters, 'column cluster')}; "
        f"objective {result.objective:.7g}; {ending} {counted(result.n_iter, 'iteration')}"
    )
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.heatmap(table.labelled(), result, ax=ax)


def multiscale(arguments: dict[str, Any], console: Console) -> None:
    """Write multi-scale distances, or what follows from them."""
    job = Job(arguments, console)
    wanted, k = job.options.pop("result", "distances"), job.options.pop("neighbors", None)
    between = job.options.pop("between", "rows")
    if k is not None and wanted == "scales":
        raise ValueError("--neighbors does not apply to --result scales")
    table = _read_with_graphs(job)
    job.show_progress()
    result = km.multiscale(table.labelled(), **job.options)
    is_edge_list = k is not None or wanted == "graph"
    labels = None if is_edge_list and job.format == ".npy" else table.labels(between)
    job.write(_multiscale_output(result, wanted, between.removesuffix("s"), k, labels))
    console.say(f"Result: {wanted} of the {between}, from {counted(len(result.scales), 'scale')}")
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.scales(result, ax=ax)


def cluster(arguments: dict[str, Any], console: Console) -> None:
    """Write a cluster number for each row, beside its text columns, or for each column."""
    job = Job(arguments, console)
    table = job.read_dense_table()
    job.show_progress()
    found = np.asarray(km.cluster(table.labelled(), **job.options))
    by_rows = job.options.get("between", "rows") == "rows"
    beside = table.text_columns if by_rows else list(filter(None, [table.labels("columns")]))
    names = [*(column.name or "label" for column in beside), "cluster"]
    job.write(columns_output(names, [*(column.cells for column in beside), found[:, None]]))
    console.say(f"Cluster sizes: {listing(np.bincount(found).tolist())}")
    if job.picture:
        with job.picture.panels() as (ax,):
            clusters = (found, None) if by_rows else (None, found)
            job.picture.plot.heatmap(table.labelled(), clusters, standardize=True, ax=ax)


def compare(arguments: dict[str, Any], console: Console) -> None:
    """Rank the methods on cells that are hidden for the purpose."""
    job = Job(arguments, console)
    table = job.read_dense_table()
    if "labels" in job.options:
        job.options["labels"] = _take_classes(table, job.options["labels"])
    result = km.compare(table.labelled(), **job.options)
    frame = result.to_frame()
    scores = frame.to_numpy(float)
    job.write(columns_output(["method", *frame.columns], [frame.index.to_series(), scores]))
    console.say(f"Best: {result.best}")
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.comparison(result, ax=ax)


def _read_with_graphs(job: Job) -> Dataset:
    table = job.read_dense_table()
    for name in ("row_graph", "column_graph"):
        job.load_option(name, blank=0)
    return table


def _take_classes(table: Dataset, wanted: str) -> np.ndarray:
    """Return the cells of a column. If it is numeric, it is no longer data afterwards."""
    names = table.all_names(table.column_names or [""] * table.values.shape[1])
    position = find_column(wanted, names)
    for column in table.text_columns:
        if column.position == position:
            return np.array(column.cells.astype("string").fillna("").tolist())
    index = position - sum(column.position < position for column in table.text_columns)
    classes, table.values = table.values[:, index], np.delete(table.values, index, axis=1)
    if table.column_names:
        del table.column_names[index]
    return np.asarray(classes)


def _both_axes_output(table: Dataset, result: Any) -> Output:
    n_rows, n_columns = table.values.shape
    names = [*(table.row_names or range(n_rows)), *(table.column_names or range(n_columns))]
    axes = pd.Series(["row"] * n_rows + ["column"] * n_columns)
    clusters = np.concatenate([result.row_labels, result.column_labels])
    parts = [axes, pd.Series([str(name) for name in names]), clusters[:, None]]
    return columns_output(["axis", "label", "cluster"], parts)


def _multiscale_output(
    result: Any, wanted: str, axis: str, k: int | None, labels: TextColumn | None
) -> Output:
    if wanted == "scales":
        scales = np.array([[scale[name] for name in _SCALE_FIELDS] for scale in result.scales])
        return columns_output(_SCALE_FIELDS, [scales])
    if wanted == "graph":
        edges = getattr(result, f"{axis}_graph")(*([] if k is None else [k])).tocoo()
        return edges_output(edges.row, edges.col, edges.data, "weight", labels)
    found = getattr(result, f"{axis}_{wanted}")
    matrix = np.asarray(found() if wanted == "affinity" else found)
    if k is None:
        return matrix_output(len(matrix), lambda start, stop: matrix[start:stop], labels)
    if not 1 <= k < len(matrix):
        raise ValueError(f"--neighbors must be from 1 to {len(matrix) - 1}; got {k}")
    nearest = np.empty((len(matrix), k), np.intp)
    for i, row in enumerate(matrix):
        order = np.argsort(-row if wanted == "affinity" else row, kind="stable")
        nearest[i] = order[order != i][:k]
    values = np.take_along_axis(matrix, nearest, axis=1)
    return neighbors_output(nearest, values, wanted.removesuffix("s"), labels)
