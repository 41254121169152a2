"""The graphs and the fill that a solver starts from."""

from typing import Literal, get_args

import numpy as np

from kernmend._core.errors import warn
from kernmend._core.memory import require_memory
from kernmend._gaussian.model import quick_fill
from kernmend._search.graphs import Graph
from kernmend._search.neighbours import neighbour_graph

GRAPH_NEIGHBOURS = 7
_BYTES_PER_EDGE = 200
GraphSource = Literal["em", "shared"]
GRAPH_SOURCES = get_args(GraphSource)


def graph_bytes(n: int, k: int) -> int:
    """Bound the memory to find k neighbours for each of n nodes, and to solve on their edges."""
    return _BYTES_PER_EDGE * n * min(k, n - 1)


def require_graph_room(n: int, k: int) -> None:
    what = f"A graph of {k:,} neighbours for each of {n:,} nodes"
    require_memory(graph_bytes(n, k), None, what, "ask for fewer neighbours")


def default_graphs(
    data: np.ndarray,
    given: tuple[Graph | None, Graph | None],
    n_neighbors: int,
    graph_from: str,
    n_threads: int,
) -> tuple[Graph, Graph]:
    """Build the graphs that are not given, from an EM fill or from the cells that pairs share."""
    rows, columns = given
    if rows and columns and n_neighbors != GRAPH_NEIGHBOURS:
        warn("n_neighbors has no effect when both graphs are given", UserWarning)
    for n, graph in zip(data.shape, given, strict=True):
        require_graph_room(n, 0 if graph else n_neighbors)
    if graph_from == "em" and (rows is None or columns is None):
        data = quick_fill(data, n_threads)
    return (
        rows or neighbour_graph(data, n_neighbors),
        columns or neighbour_graph(data.T, n_neighbors),
    )
