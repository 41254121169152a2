from collections.abc import Callable

import numpy as np

class Patterns:
    p: int
    n_direct: int
    rows: np.ndarray
    def __init__(self, holes: np.ndarray, rows: np.ndarray | None, overhead: float) -> None: ...
    def sweep(
        self,
        data: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        precision: np.ndarray,
        log_determinant: float,
        n_threads: int,
        check: Callable[[], object],
        weights: np.ndarray | None = None,
        sums: np.ndarray | None = None,
        logs: np.ndarray | None = None,
        filled: np.ndarray | None = None,
        variances: np.ndarray | None = None,
    ) -> bool: ...

def centre(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def mirror(matrix: np.ndarray) -> None: ...
def invert_in_place(matrix: np.ndarray) -> float | None: ...
