"""Give two sparse files the same columns. Each shows only those in which it has a cell."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from kernmend._tables.labels import positions_of
from kernmend.io.dataset import Dataset, as_labels


def with_same_features(table: Dataset, other: Dataset, between: str) -> tuple[Dataset, Dataset]:
    """Return two LIBSVM or long tables with the features of both, and any others as they are."""
    pair = table, other
    if table.libsvm and other.libsvm and between == "rows":
        starts = [table.libsvm.first_index, other.libsvm.first_index]
        places = [
            start - min(starts) + np.arange(each.values.shape[1])
            for start, each in zip(starts, pair, strict=True)
        ]
        width = max(place[-1] for place in places) + 1
        first, second = (
            replace(each, values=_spread(each.values, place, width))
            for each, place in zip(pair, places, strict=True)
        )
        return first, second
    if not all(sparse.issparse(each.values) and each.column_names for each in pair):
        return pair
    own, others = (_features(each, between) for each in pair)
    names = list(dict.fromkeys([*others, *own]))
    if len(names) == len(own) + len(others):  # Nothing is shared, which the library refuses.
        return pair
    return _with_features(table, names, between), _with_features(other, names, between)


def _features(table: Dataset, between: str) -> list[str]:
    return (table.column_names if between == "rows" else table.row_names) or []


def _with_features(table: Dataset, names: list[str], between: str) -> Dataset:
    places = positions_of(_features(table, between), names)
    if between == "rows":
        return replace(table, values=_spread(table.values, places, len(names)), column_names=names)
    labels = as_labels(names)
    values = _spread(table.values.T, places, len(names)).T.tocsr()
    return replace(table, values=values, text_columns=[labels], id_column=labels)


def _spread(values: sparse.sparray, places: np.ndarray, width: int) -> sparse.csr_array:
    """Move each column to its place among `width` columns."""
    cells = values.tocoo()
    return sparse.csr_array((cells.data, (cells.row, places[cells.col])), (values.shape[0], width))
