from numpy import ndarray

def dykstra_step(
    state: ndarray,
    index: ndarray,
    sizes: ndarray,
    lower: ndarray,
    upper: ndarray,
    diagonal: ndarray,
    shift_trace: bool,
    work: ndarray,
    iwork: ndarray,
    sums: ndarray,
    status: ndarray,
) -> None: ...
def combine_changes(
    matrix: ndarray,
    changes: ndarray,
    members: ndarray,
    row_starts: ndarray,
    pieces: ndarray,
    step: float,
    scratch: ndarray,
    squares: ndarray,
) -> None: ...
