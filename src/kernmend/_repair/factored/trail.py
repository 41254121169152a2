"""How far V V' has moved in its last steps, and from that how far it has still to go."""

import numpy as np

from kernmend._core.linalg import team_matmul

_SKETCH, _SHORTEST_SPAN, _LONGEST_SPAN, _SLOWEST_RATE = 24, 4, 32, 0.75


class Trail:
    """Keeps W' V V' W after each step, for one thin random W."""

    def __init__(self, n: int, dtype: np.dtype, n_threads: int) -> None:
        self._probes = np.random.default_rng(0).standard_normal((_SKETCH, n), dtype.type)
        self._sketches: list[np.ndarray] = []
        self._n_threads = n_threads

    def add(self, factor: np.ndarray) -> None:
        seen = team_matmul(self._probes, factor, self._n_threads).astype(float)
        sketch = team_matmul(seen, seen.T, 1)[np.triu_indices(_SKETCH, 1)]
        self._sketches = [*self._sketches[-6 * _LONGEST_SPAN :], sketch]

    def restart(self, factor: np.ndarray) -> None:
        self._sketches = []
        self.add(factor)

    def remaining(self) -> float:
        """Long moves show a slow creep, and short ones a creep that follows a leap."""
        steps = len(self._sketches) - 1
        if (span := min(_SHORTEST_SPAN, steps // 2)) < 2:
            return 0.0
        return max(self._series(span), self._series(max(span, steps // 6)))

    def _series(self, span: int) -> float:
        """Sum the geometric series that the last two moves of `span` steps begin."""
        before, move = np.sqrt(
            np.mean(np.diff(self._sketches[-2 * span - 1 :: span], axis=0) ** 2, 1)
        )
        rate = min(move / before, _SLOWEST_RATE) if before > 0 else 0.5
        return float(move * rate / (1 - rate))
