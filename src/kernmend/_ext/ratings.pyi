import numpy as np

def regress_lines(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    others: np.ndarray,
    prior: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    moments: np.ndarray,
    errors: np.ndarray,
    rank: int,
    n_threads: int,
) -> None: ...
