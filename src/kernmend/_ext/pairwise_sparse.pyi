from typing import Any

import numpy as np

def fill_tile(
    rule: dict[str, float],
    index: Any,
    top: int,
    left: int,
    out: np.ndarray,
    upper_only: bool,
    n_threads: int,
) -> None: ...
