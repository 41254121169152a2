"""Checks of scalar options."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

RandomState = int | np.random.Generator | np.random.RandomState | None


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def check_integer(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    number = int(value)
    if number < minimum or (maximum is not None and number > maximum):
        span = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {span}; got {number}")
    return number


def check_number(
    name: str, value: Any, minimum: float = -math.inf, *, exclusive: bool = False
) -> float:
    """Return a finite float that is at least `minimum`, or above it if `exclusive`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite; got {number}")
    if number < minimum or (exclusive and number == minimum):
        relation = "above" if exclusive else "at least"
        raise ValueError(f"{name} must be {relation} {minimum:g}; got {number:g}")
    return number


def as_seed(random_state: RandomState) -> int:
    """Reduce `random_state` to a seed. None is seed 0, so that results repeat by default."""
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return check_integer("random_state", random_state, 0)


def as_generator(random_state: RandomState) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(as_seed(random_state))
