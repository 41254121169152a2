"""What the exact methods cost, in float64 decompositions. The `Cliffs` benchmark set the numbers.

They count operations rather than seconds, so that a result does not depend on the machine's load.
"""

import math
from dataclasses import dataclass

from kernmend._core.progress import Step
from kernmend._repair.statement.box import Box

# A factored step costs the first times rank / n, and the second over n^2 for the interpreter.
_STEP_PRODUCTS, _STEP_OVERHEAD = 0.27, 100.0**2
# Bounds make a step this much dearer, and the dense solvers too.
_BOUNDED_STEP, _BOUNDED_FINISH = 1.5, 2.0
# Newton's method from where a factored run has got to.
_FINISH = 3.5
# The rate of convergence is read from this many steps.
_SPAN = 10
# New multipliers raise the residual for a while, so this share of the run's mean rate is assumed.
_LEAST_RATE = 0.25


def step_cost(box: Box, rank: int) -> float:
    cost = _STEP_PRODUCTS * rank / box.n + _STEP_OVERHEAD / box.n**2
    return cost * (_BOUNDED_STEP if box.can_bind else 1)


@dataclass(frozen=True)
class Patience:
    """Says when the rest of a factored run, begun at step `first`, costs more than Newton's."""

    box: Box
    rank: int
    tol: float
    first: int

    def __call__(self, history: list[Step]) -> bool:
        if (done := len(history) - self.first) < 2 * _SPAN:
            return False
        finish = _FINISH * (_BOUNDED_FINISH if self.box.can_bind else 1)
        affordable = finish / step_cost(self.box, self.rank)
        span = max(_SPAN, done // 3)
        earlier, later = (
            max(
                min(step.residual for step in history[-end - _SPAN // 2 : len(history) - end]),
                1e-300,
            )
            for end in (span, 0)
        )
        fall = math.log(earlier / later) / span
        if self.box.can_bind:
            highest = max(step.residual for step in history[self.first :])
            fall = max(fall, _LEAST_RATE * math.log(max(highest / later, 1)) / done)
        # A stall early on is often the rank growing, so it needs a share of the cost to count.
        is_slow = math.log(later / max(self.tol, 1e-300)) > max(fall, 0) * affordable
        return (is_slow and done > affordable / 3) or done > 3 * affordable
