"""The commands that work on a data table: impute, cocluster, multiscale, cluster and compare."""

from dataclasses import replace
from decimal import Decimal
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._coclustering.starts import GRAPH_NEIGHBOURS
from kernmend._models.report import structure_summary
from kernmend._similarity.metrics import METRICS
from kernmend.cli.console import Console
from kernmend.cli.job import Job
from kernmend.cli.parser import library_default
from kernmend.io import Dataset
from kernmend.io.dataset import TextColumn, find_column
from kernmend.io.output import (
    Output,
    columns_output,
    edges_output,
    filled_output,
    matrix_output,
    neighbors_output,
    table_output,
)
from kernmend.io.typed import ColumnType
from kernmend.io.wording import counted, listing, quote

_SCALE_FIELDS = ["gamma_rows", "gamma_columns", "n_row_clusters", "n_column_clusters"]
_SHORTEST_CODE = 10_000


def impute(arguments: dict[str, Any], console: Console) -> None:
    """Fill the holes of a table: numbers, categories, booleans and dates."""
    wants_std = arguments.pop("result", "filled") == "std"
    job = Job(arguments, console, fills=not wants_std)
    table = job.read_dense_table(with_text=True)
    _load_graphs(job)
    job.expect_table(table)
    options, types = job.options, job.types
    bounds = [x for name in ("min_value", "max_value") for _, x in options.get(name, ())]
    decimals: int | None = max(map(_count_decimals, bounds), default=0)  # or rounding breaks them
    if options.pop("full_precision", False):
        real, decimals = ColumnType("real"), None
        types = {j: real if held.kind == "whole" else held for j, held in types.items()}
    if "column_graph" in options:  # It joins the columns of numbers, so only they take part.
        types = {j: types[j] for j in table.data_positions() if j in types}
    frame = pd.DataFrame(table.frame_as(types), copy=False)
    if "row_graph" not in options and (dates := table.row_dates()) is not None:
        frame.index = dates  # so that rows inform those near them in time
    if table.id_column is not None:
        frame.index.name = table.id_column.name or None
    if "group" in options:
        keys = [_key(name, frame) for name in options["group"]]
        options["group"] = keys[0] if len(keys) == 1 else keys
    if "time" in options:
        options["time"] = _key(options["time"], frame)
    if "missing_is" in options:
        options["missing"] = options.pop("missing_is")
    for name in {"min_value", "max_value"} & set(options):
        options[name] = _bounds(options[name], frame)
    if (wanted := options.pop("discrete", [])) == ["all"]:
        options["discrete"] = True
    else:
        named = frame.columns.isin([_label(name, frame) for name in wanted])
        may_guess = [j not in table.hints.quantities for j in types]
        if (discrete := named | (may_guess & _mark_codes(frame))).any():
            options["discrete"] = discrete.tolist()
    job.show_progress()
    if wants_std:
        std = _imputed(frame, options, console, return_std=True)[1]
        job.write(_frame_beside_labels(table, std))
        return
    filled = _imputed(frame, options, console)
    job.write(filled_output(table, types, frame, filled, decimals))
    n_filled = int(filled.count().sum() - frame.count().sum())
    left = _count_holes_left(table, dict(zip(types, filled.isna().sum(), strict=True)))
    names = table.all_names(table.column_names or [""] * table.values.shape[1])
    where = listing([quote(names[j]) if names[j] else j + 1 for j in left])
    console.say(
        f"Filled {counted(n_filled, 'cell')} ({n_filled / frame.size:.1%}); "
        f"{counted(sum(left.values()), 'hole')} left{f' in {where}' if left else ''}"
    )


def _imputed(
    frame: pd.DataFrame, options: dict[str, Any], console: Console, return_std: bool = False
) -> Any:
    """Fill the frame and, where the model does that, say what it has found."""
    if options.get("method") == "auto":
        del options["method"]
    if not options.keys() <= signature(km.fit).parameters.keys():
        return km.impute(frame, return_std=return_std, **options)
    model = km.fit(frame, **options)
    result = model.impute(return_std=return_std)
    for line in [*structure_summary(model._fitted), *model.notes]:
        console.say(line)
    return result


def _key(wanted: str, frame: pd.DataFrame) -> Any:
    """Find a group or a time, which may also be the row labels."""
    if wanted == frame.index.name or wanted in frame.columns:
        return wanted
    words = {"auto": "auto", "none": None}
    return words[wanted] if wanted in words else _label(wanted, frame)


def cocluster(arguments: dict[str, Any], console: Console) -> None:
    """Cluster rows and columns together."""
    wanted = arguments.pop("result", "smooth")
    job = Job(arguments, console, fills=wanted == "filled")
    solve: Any = km.convex_bicluster if job.options.pop("convex", False) else km.cocluster
    if solve is km.convex_bicluster and "graph_from" in job.options:
        raise ValueError("--graph-from does not apply to --convex, whose table has no holes")
    table = job.read_dense_table()
    _load_graphs(job)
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
    table = job.read_dense_table()
    _load_graphs(job)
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
        job.options["labels"] = _take_classes(table, job.options["labels"])
    result = km.compare(table.frame() if is_mixed else table.labelled(), **job.options)
    frame = result.to_frame()
    scores = frame.to_numpy(float)
    job.write(columns_output(["method", *frame.columns], [frame.index.to_series(), scores]))
    console.say(f"Best: {result.best}")
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.comparison(result, ax=ax)


def _load_graphs(job: Job) -> None:
    for name in ("row_graph", "column_graph"):
        job.load_option(name, blank=0)


def _label(wanted: str, frame: pd.DataFrame) -> Any:
    """Find a column by its name; in a file without names, by its position from 1."""
    names = [str(name + 1) if isinstance(name, int) else name for name in frame.columns]
    if wanted.isdecimal() and wanted not in names:
        raise ValueError(f"there is no column {wanted} to fill; the columns are {listing(names)}")
    return frame.columns[find_column(wanted, names)]


def _bounds(given: list[tuple[str, float]], frame: pd.DataFrame) -> float | dict[Any, float]:
    """A bound without a name is for the numeric columns that have none of their own."""
    named = {_label(name, frame): bound for name, bound in given if name}
    if "" not in dict(given):
        return named
    numeric = frame.select_dtypes("number", exclude="timedelta").columns
    return dict.fromkeys(numeric, dict(given)[""]) | named if named else dict(given)[""]


def _count_decimals(bound: float) -> int:
    return (
        max(0, -int(Decimal(repr(bound)).normalize().as_tuple().exponent)) if bound % 1 > 0 else 0
    )


def _mark_codes(frame: pd.DataFrame) -> np.ndarray:
    """Mark long whole numbers of one length that recur, as postcodes do under any name.

    If they are quantities after all, a fill that the column already has does little harm.
    """
    marks = np.zeros(frame.shape[1], bool)
    for k, (_, cells) in enumerate(frame.items()):
        if (
            cells.dtype == "Int64"
            and 0 < cells.count() < len(cells)
            and cells.min() >= _SHORTEST_CODE
        ):
            is_even = len(str(cells.min())) == len(str(cells.max()))
            marks[k] = is_even and 2 * cells.nunique() <= cells.count()
    return marks


def _count_holes_left(table: Dataset, in_frame: dict[int, int]) -> dict[int, int]:
    """Count them by position. A row label such as NA is no hole, but an empty one is."""
    counts = dict(zip(table.data_positions(), np.isnan(table.values).sum(axis=0), strict=True))
    counts |= {column.position: column.text().count("") for column in table.text_columns}
    return {j: int(count) for j, count in sorted((counts | in_frame).items()) if count}


def _frame_beside_labels(table: Dataset, numbers: pd.DataFrame) -> Output:
    beside = [table.id_column] if table.id_column else []
    names = [*(column.name for column in beside), *numbers.columns]
    parts = [*beside, numbers.to_numpy()]
    return columns_output(None if table.column_names is None else names, parts)


def _take_classes(table: Dataset, wanted: str) -> np.ndarray:
    """Return the cells of a column, which is no longer data afterwards."""
    names = table.all_names(table.column_names or [""] * table.values.shape[1])
    position, texts = find_column(wanted, names), table.text_columns
    index = sum(column.position < position for column in texts)
    if index < len(texts) and (column := texts[index]).position == position:
        texts[index] = column if column is table.id_column else replace(column, is_set_aside=True)
        return np.array(column.cells.astype("string").fillna("").tolist())
    classes = np.array(table.values[:, position - index])
    table.values = np.delete(table.values, position - index, axis=1)
    table.stored_types.pop(position, None)
    if table.column_names:
        del table.column_names[position - index]
    texts.insert(
        index, TextColumn(names[position], position, pd.Series(classes), is_set_aside=True)
    )
    return classes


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
