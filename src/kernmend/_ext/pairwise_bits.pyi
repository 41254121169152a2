from typing import Any

import numpy as np

PANEL_ROWS: int
LEVELS: tuple[str, ...]

def fill_tile(
    rule: dict[str, float],
    ones: Any,
    seen: Any,
    top: int,
    left: int,
    out: np.ndarray,
    level: str,
    n_threads: int,
) -> None: ...
