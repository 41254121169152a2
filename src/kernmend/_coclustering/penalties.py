"""The two penalties on the length of an edge."""

from dataclasses import dataclass

import numpy as np

EPSILON = 1e-12


@dataclass(frozen=True)
class Linear:
    """The length itself, which makes the problem convex."""

    def value(self, lengths: np.ndarray) -> np.ndarray:
        return lengths

    def slope(self, lengths: np.ndarray) -> np.ndarray:
        return np.ones_like(lengths)


@dataclass(frozen=True)
class Root:
    """sqrt(z) - eps log(1 + sqrt(z) / eps): concave, with a finite slope at zero."""

    epsilon: float = EPSILON

    def value(self, lengths: np.ndarray) -> np.ndarray:
        if self.epsilon < 10 * EPSILON:  # the logarithm is slow, and adds under 1e-9
            return np.sqrt(lengths)
        ratio = np.sqrt(lengths) / self.epsilon
        excess = ratio - np.log1p(ratio)
        if (small := ratio < 1e-4).any():  # the difference cancels there
            x = ratio[small]
            excess[small] = x * x * (1 / 2 - x * (1 / 3 - x / 4))
        return self.epsilon * excess

    def slope(self, lengths: np.ndarray) -> np.ndarray:
        return 0.5 / (np.sqrt(lengths) + self.epsilon)


Penalty = Linear | Root
