from numpy import ndarray

def adjacency(heads: ndarray, tails: ndarray, n: int) -> tuple[ndarray, ndarray, ndarray]: ...
def components(heads: ndarray, tails: ndarray, n: int) -> ndarray: ...
def contract(
    heads: ndarray, tails: ndarray, weights: ndarray, n: int
) -> tuple[ndarray, ndarray, ndarray]: ...
def keep_nearest(
    distances: ndarray,
    rows: ndarray,
    candidates: ndarray,
    best: ndarray,
    chosen: ndarray,
) -> None: ...
def first_observed(
    values: ndarray, order: ndarray, rows: ndarray, columns: ndarray, k: int
) -> ndarray: ...
