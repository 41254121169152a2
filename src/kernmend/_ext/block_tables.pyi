from typing import Any

from numpy import ndarray

PANEL: int

def row_squares(
    values: ndarray, column_sizes: ndarray, heads: ndarray, tails: ndarray, n_threads: int
) -> ndarray: ...
def column_squares(
    values: ndarray, row_sizes: ndarray, heads: ndarray, tails: ndarray, n_threads: int
) -> ndarray: ...
def misfit(values: ndarray, counts: ndarray, sums: ndarray, n_threads: int) -> float: ...
def pool(
    table: ndarray,
    rows: Any,
    column_labels: ndarray,
    column_weights: ndarray,
    out: ndarray,
    n_threads: int,
) -> None: ...
