"""Watch what rounded products do to a descent, and give them up where they do harm."""

from kernmend._repair.factored.descent import Descent
from kernmend._repair.factored.ritz import Ritz

# They are given up if their noise is this share of the slack, or has blurred this many reviews.
_MOST_NOISE, _MOST_BLURRED = 0.3, 2
# A review is suspect if it finds this many times the error that the descent sees.
_SUSPECT = 4


def drift(descent: Descent, allowed: float) -> float:
    """How far their errors move the optimum. `allowed` is the absolute error that is aimed at."""
    point, rounded = descent.point, descent.objective.rounded
    if rounded is None:
        return 0.0
    n, width = point.factor.shape
    weights, damping = point.gram.diagonal(), point.damping[rounded.checked, None]
    outside_span = 2 * weights / (weights + damping) ** 2
    within_span = width / n / (weights + allowed / width**0.5)
    squares = rounded.squared_errors(point.factor, point.product)
    return float((squares * (outside_span + within_span)).sum()) ** 0.5


def stop_rounding(descent: Descent) -> None:
    descent.objective.rounded = None
    descent.replace_point(descent.objective.at(descent.point.factor))


def trusted_ritz(descent: Descent, allowed: float) -> Ritz:
    """Return the Ritz pairs, from an exact product if noise may have blurred the weak columns."""
    objective = descent.objective
    if objective.rounded is not None:
        damping = descent.point.damping[objective.rounded.checked]
        noise = float(objective.rounded.noise @ damping**-2.0) ** 0.5
        if noise > _MOST_NOISE or objective.n_blurred >= _MOST_BLURRED:
            stop_rounding(descent)
    ritz = descent.ritz()
    if objective.rounded is None or ritz.error <= max(_SUSPECT * descent.step_error(), allowed):
        return ritz
    descent.replace_point(objective.at(descent.point.factor))
    exact = descent.ritz()
    objective.n_blurred += exact.error < ritz.error / 2
    return exact
