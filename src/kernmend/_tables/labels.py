"""Match the labels of two axes, and put labels on results."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from kernmend._tables.containers import Labels
from kernmend._tables.table import Table


def positions_of(wanted: Iterable[Hashable], labels: Iterable[Hashable]) -> np.ndarray:
    """Return where each wanted label stands in `labels`, or -1 where it is absent."""
    position = {label: i for i, label in enumerate(labels)}
    return np.array([position.get(label, -1) for label in wanted], np.intp)


def order_by_labels(labels: Any, wanted: Any, what: str, wanted_what: str) -> np.ndarray | None:
    """Return the positions in `labels` that give the order `wanted`; None to leave it as it is."""
    if is_unlabelled_pair(labels, wanted):
        return None
    have, want = [str(label) for label in labels], [str(label) for label in wanted]
    if have == want:
        return None
    extra, missing = sorted(set(have) - set(want)), sorted(set(want) - set(have))
    if extra or missing:
        raise ValueError(
            f"{what} differ from {wanted_what}: only the former have {extra[:5]}, and only the "
            f"latter {missing[:5]}"
        )
    if len(set(have)) < len(have) or len(have) != len(want):
        raise ValueError(f"{what} cannot be aligned with {wanted_what}, because some repeat")
    return positions_of(want, have)


def select_by_labels(
    labels: Labels, wanted: Labels, name: str, describe: Callable[[int], str]
) -> np.ndarray | None:
    """Like `order_by_labels`, where `labels` may hold more. `describe(i)` names a wanted one."""
    if labels is None or wanted is None or list(labels) == list(wanted):
        return None
    if (order := positions_of(wanted, labels)).min() < 0:
        raise ValueError(f"{name} has no entry {describe(int(order.argmin()))}")
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} cannot be aligned with X, because its labels repeat")
    return order


def are_positions(labels: Labels) -> bool:
    """Whether labels are absent, or only the numbering that a frame gives by default."""
    return labels is None or all(
        str(label) in (str(i), f"column_{i}") for i, label in enumerate(labels)
    )


def is_unlabelled_pair(first: Labels, second: Labels) -> bool:
    """Whether two axes can only be matched by position, because one has no labels of its own."""
    if first is None or second is None:
        return True
    differ = set(map(str, first)) != set(map(str, second))
    return differ and (are_positions(first) or are_positions(second))


def label_rows(table: Table, clusters: np.ndarray, axis: str = "rows") -> Any:
    """Return cluster numbers as an array, or as a Series on the index of a pandas table."""
    if table.container != "pandas":
        return clusters
    import pandas

    index = table.row_labels if axis == "rows" else table.column_labels
    return pandas.Series(clusters, index, name="cluster")
