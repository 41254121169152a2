import numpy as np

def sum_sources(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray | None,
    sources: np.ndarray,
    out: np.ndarray,
    n_threads: int,
) -> None: ...
def solve_posteriors(
    moments: np.ndarray,
    means: np.ndarray,
    prior: np.ndarray,
    prior_weight: np.ndarray,
    noise: np.ndarray,
    log_determinants: np.ndarray,
    n_threads: int,
) -> None: ...
