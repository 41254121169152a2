"""The commands that work on a data table: covariance, cocluster, multiscale, cluster, compare."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._coclustering.starts import GRAPH_NEIGHBOURS
from kernmend._core.options import check_number
from kernmend._core.wording import counted, listing, quote
from kernmend._similarity.metrics import METRICS
from kernmend.cli.console import Console, convergence
from kernmend.cli.job import Job
from kernmend.cli.parser import library_default
from kernmend.io import Dataset
from kernmend.io.dataset import TextColumn, find_column
from kernmend.io.filling import filled_output
from kernmend.io.output import (
    Output,
    columns_output,
    edges_output,
    matrix_output,
    neighbors_output,
    table_output,
)
from kernmend.io.typed import ColumnType

_SCALE_FIELDS = ["gamma_rows", "gamma_columns", "n_row_clusters", "n_column_clusters"]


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
    job.write(matrix_output(np.asarray(matrix), labels, labels))
    facts = [f"shrinkage {result.shrinkage:.3g}", convergence(result)]
    if len(result.outliers):
        facts.append(f"{counted(len(result.outliers), 'cell')} left out as far out")
    for what, names in (("constant", result.constant), ("variance shrunk in", result.moderated)):
        if names:
            facts.append(f"{what} {listing([quote(name) for name in names])}")
    console.say(
        f"Result: {p:,} x {p:,} {wanted[0] if wanted else 'covariance'}; {'; '.join(facts)}"
    )


def cocluster(arguments: dict[str, Any], console: Console) -> None:
    """Cluster rows and columns together."""
    wanted = arguments.pop("result", "smooth")
    job = Job(arguments, console, fills=wanted == "filled")
    solve: Any = km.convex_bicluster if job.options.pop("convex", False) else km.cocluster
    if solve is km.convex_bicluster and "graph_from" in job.options:
        raise ValueError("--graph-from does not apply to --convex, whose table has no holes")
    table = job.read_dense_table()
    job.load_graphs()
    if wanted == "labels":
        job.expect(sum(table.values.shape), 3)
    else:
        job.expect_table(table)
    job.show_progress()
    result = solve(table.labelled(), **job.options)
    if wanted == "labels":
        job.write(_both_axes_output(table, result))
    elif wanted == "filled":
        types = dict.fromkeys(table.data_positions(), ColumnType("real"))
        before, after = pd.DataFrame(table.values), pd.DataFrame(np.asarray(result.filled))
        job.write(filled_output(table, types, before, after, decimals=None))
    else:
        job.write(table_output(table, np.asarray(result.smooth)))
    console.say(
        f"Result: {counted(result.n_row_clusters, 'row cluster')} and "
        f"{counted(result.n_column_clusters, 'column cluster')}; "
        f"objective {result.objective:.7g}; {convergence(result)}"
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
    table = job.read_dense_table()
    job.load_graphs()
    is_edge_list = k is not None or wanted == "graph"
    labels = None if is_edge_list and job.format == ".npy" else table.labels(between)
    if wanted != "scales":
        n = table.values.shape[between == "columns"]
        job.expect_pairs(n, labels, (k or GRAPH_NEIGHBOURS) if is_edge_list else None)
    job.show_progress()
    result = km.multiscale(table.labelled(), **job.options)
    job.write(_multiscale_output(result, wanted, between.removesuffix("s"), k, labels))
    console.say(f"Result: {wanted} of the {between}, from {counted(len(result.scales), 'scale')}")
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.scales(result, ax=ax)


def cluster(arguments: dict[str, Any], console: Console) -> None:
    """Write a cluster number for each row, beside its text columns, or for each column."""
    job = Job(arguments, console)
    uses_text = job.options.pop("use_text", False)
    job.options["missing"] = job.options.pop("missing_is", "random")
    table = job.read_dense_table(with_text=uses_text)
    by_rows = job.options.get("between", "rows") == "rows"
    beside = table.text_columns if by_rows else list(filter(None, [table.labels("columns")]))
    job.expect(table.values.shape[not by_rows], len(beside) + 1)
    job.show_progress()
    found = np.asarray(km.cluster(table.frame() if uses_text else table.labelled(), **job.options))
    names = [*(column.name or "label" for column in beside), "cluster"]
    job.write(columns_output(names, [*beside, found[:, None]]))
    console.say(f"Cluster sizes: {listing(np.bincount(found).tolist())}")
    if job.picture:
        with job.picture.panels() as (ax,):
            clusters = (found, None) if by_rows else (None, found)
            job.picture.plot.heatmap(table.labelled(), clusters, standardize=True, ax=ax)


def compare(arguments: dict[str, Any], console: Console) -> None:
    """Rank the methods on cells that are hidden for the purpose."""
    job = Job(arguments, console)
    metric = METRICS[job.options.get("metric", library_default("compare", "metric"))]
    is_mixed = job.options.get("task") == "impute" or metric.is_mixed
    table = job.read_dense_table(with_text=is_mixed)
    if "labels" in job.options:
        job.options["labels"] = _take_column(table, job.options["labels"])
    result = km.compare(table.frame() if is_mixed else table.labelled(), **job.options)
    frame = result.to_frame()
    scores = frame.to_numpy(float)
    job.write(columns_output(["method", *frame.columns], [frame.index.to_series(), scores]))
    console.say(f"Best: {result.best}")
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.comparison(result, ax=ax)


def _take_weights(table: Dataset, wanted: str) -> np.ndarray:
    if find_column(wanted, table.names()) not in table.data_positions():
        raise ValueError(f"--sample-weight needs a column of data, but {wanted} holds text or IDs")
    return _take_column(table, wanted)


def _take_column(table: Dataset, wanted: str) -> np.ndarray:
    """Return the cells of a column, which is no longer data afterwards."""
    names = table.names()
    position, texts = find_column(wanted, names), table.text_columns
    index = sum(column.position < position for column in texts)
    if index < len(texts) and (column := texts[index]).position == position:
        texts[index] = column if column is table.id_column else replace(column, is_set_aside=True)
        return np.array(column.text())
    cells = np.array(table.values[:, position - index])
    table.values = np.delete(table.values, position - index, axis=1)
    table.stored_types.pop(position, None)
    if table.column_names:
        del table.column_names[position - index]
    texts.insert(index, TextColumn(names[position], position, pd.Series(cells), is_set_aside=True))
    return cells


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
        return edges_output(edges.row, edges.col, edges.data, "weight", labels, labels)
    found = getattr(result, f"{axis}_{wanted}")
    matrix = np.asarray(found() if wanted == "affinity" else found)
    if k is None:
        return matrix_output(matrix, labels, labels)
    if not 1 <= k < len(matrix):
        raise ValueError(f"--neighbors must be from 1 to {len(matrix) - 1}; got {k}")
    nearest = np.empty((len(matrix), k), np.intp)
    for i, row in enumerate(matrix):
        order = np.argsort(-row if wanted == "affinity" else row, kind="stable")
        nearest[i] = order[order != i][:k]
    values = np.take_along_axis(matrix, nearest, axis=1)
    return neighbors_output(nearest, values, wanted.removesuffix("s"), labels, labels)
