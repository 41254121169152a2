from numpy import ndarray

def row_dots(a: ndarray, b: ndarray, out: ndarray, n_threads: int) -> None: ...
def add_and_dot(
    start: ndarray,
    alpha: float,
    added: ndarray,
    probe: ndarray,
    out: ndarray,
    dots: ndarray,
    n_threads: int,
) -> None: ...
def split_gradient(
    factor: ndarray,
    radius: ndarray,
    weights: ndarray,
    share: float,
    damping: ndarray,
    gradient: ndarray,
    multiplier: ndarray,
    scratch: ndarray,
) -> None: ...
def precondition(
    factor: ndarray,
    radius: ndarray,
    weights: ndarray,
    curvature: ndarray,
    vector: ndarray,
    out: ndarray,
    scratch: ndarray,
    dots: ndarray,
) -> None: ...
def retract(factor: ndarray, radius: ndarray, n_threads: int) -> None: ...
def move_rows(
    factor: ndarray,
    length: float,
    direction: ndarray,
    radius: ndarray,
    weights: ndarray,
    curvature: ndarray,
    out: ndarray,
    scratch: ndarray,
) -> None: ...
def sample_products(
    rows: ndarray, columns: ndarray, left: ndarray, right: ndarray, out: ndarray, n_threads: int
) -> None: ...
def add_sparse_product(
    rows: ndarray, columns: ndarray, values: ndarray, factor: ndarray, out: ndarray, n_threads: int
) -> None: ...
def place_rows(
    rows: ndarray, weights: ndarray, radius: ndarray, shifts: ndarray, scratch: ndarray
) -> None: ...
