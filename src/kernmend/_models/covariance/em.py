"""EM to a tolerance, with Anderson acceleration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernmend._core.anderson import Anderson
from kernmend._gaussian.model import Gaussian
from kernmend._models.covariance.stages import Stages, factor_of

MEMORY = 6
# A rise of the objective by this share is rounding.
_SLACK = 1e-11
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Fit:
    model: Gaussian
    n_iter: int
    change: float


def maximise(
    stages: Stages,
    prior: float,
    start: Gaussian | None,
    tol: float,
    max_iter: int,
    report: Callable[[float], object],
) -> Fit:
    """Step until the model changes by less than `tol`. Raises LinAlgError if it becomes singular.

    A mixed point that is not positive definite, or is less likely than the last, is dropped for
    the plain step, so the likelihood never falls.
    """
    p = stages.width
    if start is None or stages.is_exact:
        start = Gaussian(np.zeros(p), np.eye(p))
    point = plain = start
    lower, mixer = np.tri(p, dtype=bool), Anderson(MEMORY)
    best, change, n_iter = np.inf, np.inf, 0

    def packed(model: Gaussian) -> np.ndarray:
        return np.concatenate([model.mean, model.covariance[lower]])

    while n_iter < max_iter:
        n_iter += 1
        try:
            image, objective, deviations = stages.step(point, prior)
        except np.linalg.LinAlgError:
            if point is plain:
                raise
            objective = np.inf
        if point is not plain and not objective <= best + _SLACK * abs(best):
            point = plain
            mixer.reset()
            continue
        if stages.is_exact:
            factor_of(image, stages.n_threads)  # raises if it is singular
            return Fit(image, n_iter, 0.0)
        vector = packed(image)
        residual = vector - packed(point)
        plain, best, change = image, objective, np.abs(residual).max()
        if change <= tol:  # nearly exact relations show only in the conditional deviations
            after = factor_of(image, stages.n_threads).diagonal()
            change = max(change, np.max(np.abs(deviations / after - 1) - _ROUNDING / after**2))
        report(change)
        if change <= tol:
            break
        mixed, point = mixer.mix(vector, residual), plain
        if mixed is not vector:
            point = Gaussian(mixed[:p], np.empty((p, p)))
            point.covariance[lower] = point.covariance.T[lower] = mixed[p:]
    return Fit(plain, n_iter, float(change))
