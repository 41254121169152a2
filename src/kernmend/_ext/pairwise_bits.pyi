from typing import Any

import numpy as np

PANEL_ROWS: int

def blank_panels(n_panels: int, n_nibbles: int) -> np.ndarray: ...
def fill_tile(
    rule: dict[str, float],
    ones: Any,
    seen: Any,
    top: int,
    left: int,
    out: np.ndarray,
    n_threads: int,
) -> None: ...
