"""What the exact methods cost, in float64 decompositions of the matrix.

They count operations rather than seconds, so that a result does not depend on the machine's load.
The `Cliffs` benchmark checks the choices that follow from them.
"""

import math
from dataclasses import dataclass, replace

from kernmend._core.progress import Step
from kernmend._ext import rounded
from kernmend._repair.solving.run import SINGLE_TOL

# In float32 multiply-adds: a decomposition over n^3, the interpreter's work in a factored step, and
# that step's other work for each entry of the factor: a constant, and a multiple of the rank.
_DECOMPOSITION, _INTERPRETER, _PER_ENTRY, _PER_COLUMN = 6.5, 4e7, 500, 3.0
# The factored method's steps to an error of 1e-4, and their growth with each further digit.
_STEPS, _STEPS_PER_DIGIT, _BOUNDED_STEPS_PER_DIGIT = 20, 1.6, 2.5
# Each binding bound costs as much as this many multiply-adds for each column of the factor.
_PER_BOUND = 30
# Newton's method: from where a factored run has got to, and from nothing, which takes more steps
# each time that the rank's share of n halves.
_FINISH, _NEWTON, _NEWTON_PER_HALVING = 3.0, 2.5, 1.8
# Passes: their exact products, and the multiply-adds of all else, for each entry and column.
_PASSES, _AROUND_PASSES = 2.5, 200
# Many small eigenvalues that lie close together take about this many steps to find.
_STEPS_FOR_A_TAIL = 80
# The rate of convergence is read from this many steps.
_SPAN = 10
# New multipliers raise the residual for a while, so this share of the run's mean rate is assumed.
_LEAST_RATE = 0.25


@dataclass(frozen=True)
class Costs:
    """For n rows, a factor of `rank` columns, and the share of the entries that bounds hold.

    `may_round` says that there is room for a rounded copy of the matrix.
    """

    n: int
    rank: int
    binding: float = 0.0
    may_round: bool = True

    def rounding_pays(self) -> bool:
        return self.may_round and self._step(is_rounded=True) < 0.8 * self._step(is_rounded=False)

    def step(self, tol: float) -> float:
        if tol < SINGLE_TOL:
            return 2 * self._step(is_rounded=False)
        return self._step(self.rounding_pays())

    def factored(self, tol: float) -> float:
        """By steps on the matrix itself. Those that float32 cannot take cost twice as much."""
        coarse, total = self._n_steps(max(tol, SINGLE_TOL / 5)), self._n_steps(tol)
        exact = self._step(is_rounded=False) if self.rounding_pays() else 0
        return coarse * self.step(SINGLE_TOL) + 2 * exact + (total - coarse) * self.step(tol)

    def by_passes(self, tol: float) -> float:
        """By steps on a surrogate. A loose tolerance needs no pass, and each digit one more."""
        share = max(math.log10(5e-2 / max(tol, 1e-12)), 0.1) / math.log10(5e-2 / 1e-4)
        depth = _PASSES * self.n + _AROUND_PASSES * self.rank + 3 * _STEPS * _PER_ENTRY
        return share * self._hardness() * self._units(depth) * (2 if tol < SINGLE_TOL else 1)

    def newton(self, *, is_warm: bool = False) -> float:
        cold = _NEWTON + _NEWTON_PER_HALVING * math.log2(self.n / self.rank)
        return (_FINISH if is_warm else cold) * self._hardness()

    def _hardness(self) -> float:
        """Bounds slow every method down, from the first that binds."""
        return 1 + 4 * self.binding**0.33

    def _n_steps(self, tol: float) -> float:
        growth = _BOUNDED_STEPS_PER_DIGIT if self.binding else _STEPS_PER_DIGIT
        return _STEPS * self._hardness() * growth ** math.log10(1e-4 / max(tol, 1e-16))

    def _step(self, is_rounded: bool) -> float:
        product = self.n / rounded.precision()[1] + _PER_ENTRY / 2 if is_rounded else self.n
        rest = _PER_ENTRY + _PER_COLUMN * self.rank + _PER_BOUND * self.binding * self.n
        return self._units(product + rest) + _INTERPRETER / _DECOMPOSITION / self.n**3

    def _units(self, depth: float) -> float:
        """The cost of this many multiply-adds for each entry of the factor."""
        return depth * self.rank / _DECOMPOSITION / self.n**2


@dataclass
class Patience:
    """Says when the rest of a factored run, begun at step `first`, costs more than Newton's."""

    costs: Costs
    tol: float
    first: int
    is_spent: bool = False

    def expect_tail(self, rank: int) -> None:
        """Note that a flat tail of the spectrum will take the factor to this width."""
        rest = _STEPS_FOR_A_TAIL * replace(self.costs, rank=rank).step(SINGLE_TOL)
        self.is_spent |= rest > self.costs.newton(is_warm=True)

    def __call__(self, history: list[Step]) -> bool:
        if self.is_spent:
            return True
        if (done := len(history) - self.first) < 2 * _SPAN:
            return False
        affordable = self.costs.newton(is_warm=True) / self.costs.step(SINGLE_TOL)
        span = max(_SPAN, done // 3)
        earlier, later = _recent_least(history[:-span]), _recent_least(history)
        fall = math.log(earlier / later) / span
        if self.costs.binding:
            highest = max(step.residual for step in history[self.first :])
            fall = max(fall, _LEAST_RATE * math.log(max(highest / later, 1)) / done)
        # A stall early on is often the rank growing, so it needs a share of the cost to count.
        is_slow = math.log(later / max(self.tol, 1e-300)) > max(fall, 0) * affordable
        return (is_slow and done > affordable / 3) or done > 3 * affordable


def _recent_least(history: list[Step]) -> float:
    return max(min(step.residual for step in history[-_SPAN // 2 :]), 1e-300)
