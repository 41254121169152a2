"""Scores that look only at the order of each row's similarities."""

from typing import Any

import numpy as np

from kernmend._tables.containers import as_float
from kernmend._tables.labels import select_by_labels
from kernmend._tables.table import Table


def nearest(similarities: np.ndarray, k: int) -> np.ndarray:
    """Return each row's k most similar other rows, in no order."""
    costs = -similarities
    np.fill_diagonal(costs, np.inf)
    return np.argpartition(costs, k - 1, axis=1)[:, :k]


def recall(similarities: np.ndarray, reference: np.ndarray, k: int) -> float:
    """Return the share of the k nearest that the reference ranks as high, counting its ties."""
    bar = np.take_along_axis(reference, nearest(reference, k), axis=1).min(axis=1, keepdims=True)
    return float(np.mean(np.take_along_axis(reference, nearest(similarities, k), axis=1) >= bar))


def accuracy(similarities: np.ndarray, classes: np.ndarray) -> float:
    """Return the leave-one-out accuracy of the nearest neighbour. Class -1 is unlabelled."""
    known = np.flatnonzero(classes >= 0)
    neighbours = known[nearest(similarities[np.ix_(known, known)], 1)[:, 0]]
    return float(np.mean(classes[neighbours] == classes[known]))


def class_numbers(labels: Any, table: Table) -> np.ndarray:
    """Number the labels of a table's rows; a missing label is -1."""
    n, axis = table.shape[0], "column" if table.is_transposed else "row"
    if np.ndim(labels) != 1 or len(labels) != n:
        raise ValueError(
            f"labels must hold one label for each {axis} of X, {n} in all; "
            f"got shape {np.shape(labels)}"
        )
    index = labels.index if hasattr(labels, "reindex") else None
    order = select_by_labels(
        index, table.row_labels, "labels", lambda i: f"for {table.name_row(i)}"
    )
    labels = labels if order is None else labels.iloc[order]
    numbers: dict[Any, int] = {}
    return np.array(
        [-1 if _is_missing(label) else numbers.setdefault(label, len(numbers)) for label in labels]
    )


def _is_missing(label: Any) -> bool:
    number = as_float(label)
    return number is not None and np.isnan(number)
