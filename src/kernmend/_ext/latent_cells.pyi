from typing import Any

import numpy as np

def column_moments(values: np.ndarray) -> np.ndarray: ...
def standardise(
    values: np.ndarray, centre: np.ndarray, scale: np.ndarray, farthest: float, n_threads: int
) -> tuple[np.ndarray, np.ndarray]: ...
def row_misfits(
    values: np.ndarray,
    masks: np.ndarray,
    fitted: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    n_threads: int,
) -> np.ndarray: ...
def fill_holes(
    values: np.ndarray, cells: np.ndarray, columns: Any, link: Any, n_threads: int
) -> None: ...
def paired_products(
    left: np.ndarray, left_rows: np.ndarray, right: np.ndarray, right_rows: np.ndarray
) -> np.ndarray: ...
def blend(
    guesses: np.ndarray,
    truth: np.ndarray,
    importance: np.ndarray,
    side: np.ndarray,
    most_weight: float,
) -> tuple[np.ndarray, float]: ...
