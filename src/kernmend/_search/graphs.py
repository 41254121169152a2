"""Weighted undirected graphs, and the check of those that users bring."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from kernmend._ext import edges
from kernmend._tables.containers import Labels
from kernmend._tables.labels import select_by_labels
from kernmend._tables.table import Table, as_table, name_label


@dataclass(frozen=True)
class Graph:
    """Each edge once, with head < tail, and the edges at each node in compressed rows."""

    n: int
    heads: np.ndarray
    tails: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    neighbours: np.ndarray
    edge_ids: np.ndarray

    @classmethod
    def from_edges(
        cls, n: int, heads: np.ndarray, tails: np.ndarray, weights: np.ndarray
    ) -> "Graph":
        """Drop loops, and add up the weights of parallel edges."""
        heads, tails, weights = edges.contract(
            np.ascontiguousarray(heads, np.intp),
            np.ascontiguousarray(tails, np.intp),
            np.ascontiguousarray(weights, float),
            n,
        )
        return cls(n, heads, tails, weights, *edges.adjacency(heads, tails, n))

    def components(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Label the nodes by the components of the chosen edges, in order of appearance."""
        return edges.components(self.heads[chosen], self.tails[chosen], self.n)

    def contracted(self, labels: np.ndarray) -> "Graph":
        n = int(labels.max()) + 1
        return Graph.from_edges(n, labels[self.heads], labels[self.tails], self.weights)

    def with_mean_weight(self, mean: float) -> "Graph":
        if not len(self.weights):
            return self
        weights = self.weights / self.weights.max()
        return replace(self, weights=weights * (mean / weights.mean()))

    def subgraph(self, nodes: np.ndarray) -> "Graph":
        position = np.full(self.n, -1)
        position[nodes] = np.arange(len(nodes))
        heads, tails = position[self.heads], position[self.tails]
        kept = (heads >= 0) & (tails >= 0)
        return Graph.from_edges(len(nodes), heads[kept], tails[kept], self.weights[kept])

    def banded_order(self) -> np.ndarray:
        return csgraph.reverse_cuthill_mckee(self.to_sparse(), symmetric_mode=True)

    def to_sparse(self) -> sparse.csr_array:
        entries = self.weights[self.edge_ids], self.neighbours, self.starts
        return sparse.csr_array(entries, (self.n, self.n)).sorted_indices()


def given_graphs(table: Table, rows: Any, columns: Any) -> tuple[Graph | None, Graph | None]:
    """Check the `row_graph` and `column_graph` options against their table."""
    n, p = table.shape
    return (
        None if rows is None else as_graph(rows, n, table.row_labels, "row_graph"),
        None if columns is None else as_graph(columns, p, table.column_labels, "column_graph"),
    )


def as_graph(matrix: Any, n: int, labels: Labels, name: str) -> Graph:
    """Check a symmetric matrix of edge weights between `n` nodes. Its diagonal is ignored."""
    table = as_table(matrix, dtype=float, keep_sparse=True, name=name, check_input=False)
    if table.shape != (n, n):
        raise ValueError(f"{name} must be {n} x {n}; got {table.shape[0]} x {table.shape[1]}")
    weights = sparse.csr_array(table.values)
    if labels is None:
        labels = table.row_labels if table.row_labels is not None else table.column_labels
    for axis, given in enumerate((table.row_labels, table.column_labels)):
        order = select_by_labels(given, labels, name, lambda i: f"labelled {name_label(labels, i)}")
        if order is not None:
            if len(set(order)) < n:
                raise ValueError(f"{name} is in another order, and the labels of X repeat")
            weights = weights[:, order] if axis else weights[order]
    _check_weights(weights, labels, name)
    upper = sparse.triu(weights, 1).tocoo()
    kept = upper.data > 0
    return Graph.from_edges(n, upper.row[kept], upper.col[kept], upper.data[kept])


def _check_weights(weights: sparse.csr_array, labels: Labels, name: str) -> None:
    def pair(entries: sparse.coo_array, k: np.intp) -> str:
        return f"({name_label(labels, entries.row[k])}, {name_label(labels, entries.col[k])})"

    entries = weights.tocoo()
    if (bad := ~(entries.data >= 0)).any():
        k = bad.argmax()
        raise ValueError(
            f"{name} must hold weights of 0 or more, but {pair(entries, k)} is {entries.data[k]}"
        )
    skew = abs(weights - weights.T).tocoo()
    if skew.nnz and skew.data.max() > 1e-6 * entries.data.max():
        raise ValueError(
            f"{name} must be symmetric, but differs from its transpose at "
            f"{pair(skew, skew.data.argmax())}; pass (W + W.T) / 2"
        )
