"""EM to a tolerance, with Anderson acceleration. A model supplies the step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernmend._core.anderson import Anderson
from kernmend._gaussian.algebra import mirrored

_MEMORY = 6
# A rise of the objective by this share is rounding.
_SLACK = 1e-11


@dataclass(frozen=True)
class Step:
    """The next mean and covariance, how far they moved, and the objective of the last ones."""

    mean: np.ndarray
    covariance: np.ndarray
    change: float = np.inf
    objective: float = np.inf


def maximise(
    step: Callable[[np.ndarray, np.ndarray], Step],
    mean: np.ndarray,
    covariance: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[Step, int]:
    """Step until the change is within `tol`; return the last step and their number.

    A mixed point that is not positive definite, or is less likely than the last, is dropped for
    the plain step, so the likelihood never falls. A singular plain step raises LinAlgError.
    """
    p, best, mixer = len(mean), Step(mean, covariance), Anderson(_MEMORY)
    lower, n_iter = np.tri(p, dtype=bool), 0
    point = plain = np.concatenate([mean, covariance[lower]])
    while n_iter < max_iter:
        n_iter += 1
        try:
            image = step(mean, covariance)
        except np.linalg.LinAlgError:
            if point is plain:
                raise
            image = Step(mean, covariance)
        if point is plain or image.objective <= best.objective + _SLACK * abs(best.objective):
            best = image
            if best.change <= tol:
                break
            plain = np.concatenate([best.mean, best.covariance[lower]])
            point = mixer.mix(plain, plain - point)
        else:
            point = plain
            mixer.reset()
        mean, covariance = point[:p], np.empty((p, p))
        covariance[lower] = point[p:]
        mirrored(covariance)
    return best, n_iter
