from numpy import ndarray

def gain_terms(
    start: ndarray,
    result: ndarray,
    slack: ndarray,
    weights: ndarray,
    lower: ndarray,
    upper: ndarray,
    diagonal: ndarray,
    reach: ndarray,
) -> tuple[float, float]: ...
def add_multipliers(
    start: ndarray, rows: ndarray, columns: ndarray, multipliers: ndarray, out: ndarray
) -> None: ...
def box_residual(
    matrix: ndarray,
    rows: ndarray,
    columns: ndarray,
    lower: ndarray,
    upper: ndarray,
    multipliers: ndarray,
    values: ndarray,
    residual: ndarray,
) -> tuple[float, float]: ...
def solve_newton_system(
    vectors: ndarray,
    spectrum: ndarray,
    first: int,
    last: int,
    from_negative: bool,
    rows: ndarray,
    columns: ndarray,
    ridge: float,
    scratch: ndarray,
    solution: ndarray,
) -> bool: ...
