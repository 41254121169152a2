"""The saved form of a fitted table, for its file and its pickles.

The core is all that a fit needs, by names that every later release reads: add to them, and rename
none. The fitted parts are only a cache, for the release that made them.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from kernmend._core.archive import OutdatedError, pack, unpack
from kernmend._core.config import __version__
from kernmend._core.resources import Resources
from kernmend._models.options import FitOptions
from kernmend._models.table import FittedTable
from kernmend._search.graphs import Graph
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.table import Table

KIND, FORMAT = "model", 1

T = TypeVar("T")


def saved_form(fitted: FittedTable, check_input: bool) -> dict[str, Any]:
    typed, graphs = fitted.typed, fitted.options.graphs
    # The many columns of a sparse table share one description.
    distinct = {id(column): column for column in typed.columns}
    places = {key: place for place, key in enumerate(distinct)}
    form = {
        "table": _named(typed.table),
        "kinds": [_named(column) for column in distinct.values()],
        "columns": np.array([places[id(column)] for column in typed.columns], np.int32),
        "input": _named(typed, without=("table", "columns")),
        "options": _named(fitted.options, without=("graphs",)),
        "graphs": [None if g is None else (g.n, g.heads, g.tails, g.weights) for g in graphs],
        "seed": fitted.resources.seed,
        "check_input": check_input,
        "release": __version__,
        "parts": None,
    }
    with suppress(TypeError):  # A pickle may hold levels that a file cannot.
        form["parts"] = pack(dict(fitted.parts))
    return form


def fitted_of(form: dict[str, Any], n_threads: int, memory_limit: int) -> FittedTable:
    """Parts that are not today's are left out, and so are fitted again when first needed."""
    kinds, table = [_built(Column, kind) for kind in form["kinds"]], _built(Table, form["table"])
    columns = tuple(kinds[place] for place in form["columns"])
    typed = _built(TypedTable, form["input"] | {"table": table, "columns": columns})
    if table.values.dtype not in (np.float32, np.float64) or table.shape[1:] != (len(typed.used),):
        raise ValueError("its rows do not match its columns")
    graphs = tuple(edges and _graph(*edges) for edges in form["graphs"])
    options, parts = _built(FitOptions, form["options"] | {"graphs": graphs}), None
    if form["release"] == __version__ and form["parts"]:
        with suppress(OutdatedError):
            parts = unpack(*form["parts"])
    return FittedTable(typed, options, Resources(n_threads, memory_limit, form["seed"]), parts)


def _graph(n: int, heads: np.ndarray, tails: np.ndarray, weights: np.ndarray) -> Graph:
    if not (len(heads) == len(tails) == len(weights) and np.isin([heads, tails], range(n)).all()):
        raise ValueError("a graph has an edge outside the table")
    return Graph.from_edges(n, heads, tails, weights)


def _named(record: Any, without: Collection[str] = ()) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in without}


def _built(cls: type[T], named: dict[str, Any]) -> T:
    """A field that is newer than the file gets its default."""
    return cls(**{f.name: named[f.name] for f in fields(cls) if f.name in named})  # type: ignore[arg-type]
