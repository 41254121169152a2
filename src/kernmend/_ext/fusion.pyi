from typing import Any

from numpy import ndarray

def workspace(values: ndarray) -> ndarray: ...
def relax(
    values: ndarray,
    blocks: Any,
    row_conductances: ndarray,
    column_conductances: ndarray,
    work: ndarray,
    n_steps: int,
    n_threads: int,
) -> None: ...
