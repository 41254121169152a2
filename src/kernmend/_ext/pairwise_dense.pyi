import numpy as np

BLOCK_ROWS: int

def fill_tile(
    rule: dict[str, float],
    cells: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    shifts: np.ndarray,
    top: int,
    left: int,
    out: np.ndarray,
    edge: int,
    upper_only: bool,
    n_threads: int,
) -> None: ...
