"""From the state of a released result to version 1 of its saved form."""

from typing import Any

import numpy as np

from kernmend._stored import restore


class Record:
    """The attributes of a released object. That of a result turns into today's result."""

    is_released = True

    def __new__(cls, *arguments: Any) -> "Record":  # an enumeration or a tuple comes with some
        return super().__new__(cls)

    def __getattr__(self, name: str) -> Any:
        """A pickle may ask for a bound method."""
        if name.startswith("__"):
            raise AttributeError(name)
        return None

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})
        if (kind := type(self).__name__) in _FORMS:
            result = restore(kind, 1, _FORMS[kind](self))
            vars(self).clear()
            vars(self).update(vars(result))
            self.__class__ = type(result)


def _affinity(old: Record) -> dict[str, Any]:
    store = old._store
    matrix = {"source": _source(store.source)} if store.array is None else {"dense": store.array}
    return {name.lstrip("_"): value for name, value in vars(old).items()} | {
        "matrix": matrix | {"n_threads": store.n_threads, "tile_size": store.tile_size},
        "start": _source(old._start),
    }


def _source(old: Any) -> tuple[Any, ...] | None:
    match type(old).__name__:
        case "ArraySource":
            return "array", old.array, old.dtype, old.symmetric
        case "FactorSource":
            return "factor", old.factor, old.diagonal, old.lower, old.upper
        case "PairwiseEstimate":
            return "pairwise", *compared_rows(old.kernel), old.metric, old.gamma, old.min_overlap
        case "ModelEstimate" | "AutoEstimate" | "CovarianceEstimate":
            held = old._vectors
            parts = held.dense, held.own, held.squares, held.stored, held.twice
            return "vectors", old.metric, old.dtype, *parts
        case "GowerEstimate":
            rows = old._rows
            return "mixed", rows.numbers, rows.trust, rows.chances, rows.rare, len(old._levels)
        case "SingleSource" if inner := _source(old.source):
            return "single", inner
        case "EditedSource" if inner := _source(old.source):
            if old.edit.scale is None:
                return "filled", inner, old.edit.value, old.edit.diagonal
            return "scaled", inner, old.edit.scale, old.edit.diagonal, old.edit.zero_rows
    return None


def compared_rows(kernel: Record) -> tuple[Any, str]:
    """Return the table of a pairwise estimate, and what its absent cells mean."""
    if table := kernel.table or kernel.sparse_table:
        return table.values, table.implicit
    ones, seen = (_unpacked(bits.panels, *kernel.shape) for bits in (kernel.ones, kernel.seen))
    return np.where(seen, ones.astype(kernel.dtype), np.nan), "zero"


def _unpacked(panels: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    nibbles = panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])[:n_rows]
    packed = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    return np.unpackbits(packed, axis=1, count=n_columns, bitorder="little")


def _multiscale(old: Record) -> dict[str, Any]:
    fills, swept = old._rows.fills, old._swept
    form = {"data": fills.data, "scales": old.scales, "n_threads": fills.n_threads}
    form |= {"weights": [fills.weights, old._columns.fills.weights]}
    form |= {"labels": [old.row_names, old.column_names], "container": old._rows.container}
    if swept is not None:
        form |= {"values": swept.table.values, "units": [swept.units.centre, swept.units.spread]}
        form |= {"graphs": [(g.n, g.heads, g.tails, g.weights) for g in swept.graphs]}
    return form


_SAME = "Choice CoClustering Comparison Covariance Diagnosis Neighbors Scale Score"
_FORMS: dict[str, Any] = dict.fromkeys(_SAME.split(), vars)
_FORMS |= {"Affinity": _affinity, "Multiscale": _multiscale}
