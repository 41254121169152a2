"""The values that a fill may take: bounds, whole steps, or only those that were observed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.times import resolution

# One number for all columns, one for each, or some by label.
Bound: TypeAlias = ArrayLike | Sequence[float | None] | Mapping[Any, float | None]
# All columns or none, or some by label, by position or by a mask.
ColumnChoice: TypeAlias = bool | str | int | Sequence[Any] | np.ndarray


@dataclass(frozen=True)
class Legal:
    """`steps` gives some columns an origin and a step, and `choices` their sorted values.

    `given_low` and `given_high` lack the bounds that only the observed cells suggest.
    """

    low: np.ndarray
    high: np.ndarray
    steps: dict[int, tuple[float, float]]
    choices: dict[int, np.ndarray]
    given_low: np.ndarray
    given_high: np.ndarray
    is_time: np.ndarray

    @classmethod
    def of(
        cls,
        typed: TypedTable,
        min_value: Bound | None = None,
        max_value: Bound | None = None,
        discrete: ColumnChoice | None = None,
        are_alike: bool = False,
    ) -> "Legal":
        """Columns that `are_alike` share their default bounds, as each alone shows too little."""
        table, values = typed.table, typed.table.values
        low, high = _bounds(typed, min_value, max_value, are_alike)
        steps, choices = {}, {}
        decimal = np.array([isinstance(column.example, Decimal) for column in typed.used])
        for j in np.flatnonzero(typed.are("integer", "boolean", "time") | decimal).tolist():
            column, seen = typed.used[j], values[~np.isnan(values[:, j]), j]
            if column.kind == "time":
                low[j], high[j] = seen.min(), seen.max()
                steps[j] = seen.min(), resolution(seen)
            elif isinstance(column.example, Decimal):
                low[j], high[j] = _decimal_range(column, low[j], high[j])
            else:
                least, most = _integer_range(column.dtype)
                low[j], high[j] = max(np.ceil(low[j]), least), min(np.floor(high[j]), most)
                steps[j] = 0, 1
        for j in np.flatnonzero(
            chosen_columns("discrete", typed, discrete) & ~typed.are("category")
        ).tolist():
            choices[j] = np.unique(values[(values[:, j] >= low[j]) & (values[:, j] <= high[j]), j])
        for j in np.flatnonzero(low > high).tolist() + [j for j in choices if not len(choices[j])]:
            what = "observed value" if j in choices else "value"
            raise ValueError(f"{table.name_column(j)} has no {what} from min_value to max_value")
        # A bound that single precision rounds outwards would be crossed.
        single = [str(column.dtype).lower() == "float32" for column in typed.used]
        single = np.logical_or(single, values.dtype == np.float32)
        low, high = np.where(single, [_single(low, np.inf), _single(high, -np.inf)], [low, high])
        is_time = typed.are("time")
        is_guessed = np.isnan(_per_column("min_value", min_value, typed)) & (low == 0) & ~decimal
        is_guessed &= [not str(column.dtype).lower().startswith("u") for column in typed.used]
        given_low = np.where(is_time | (is_guessed & typed.are("real", "integer")), -np.inf, low)
        return cls(low, high, steps, choices, given_low, np.where(is_time, np.inf, high), is_time)

    def nearest(self, estimate: np.ndarray) -> np.ndarray:
        legal = estimate.clip(self.low, self.high)
        for j in self.steps.keys() | self.choices.keys():
            legal[:, j] = self.on_grid(j, legal[:, j])
        return legal

    def on_grid(self, j: int, cells: np.ndarray) -> np.ndarray:
        """Return the nearest steps or choices of column j."""
        if j in self.steps:
            origin, step = self.steps[j]
            cells = origin + np.round((cells - origin) / step) * step
        if (choices := self.choices.get(j)) is not None:
            cells = choices[np.searchsorted(choices[1:] / 2 + choices[:-1] / 2, cells)]
        return cells


def _single(bounds: np.ndarray, inwards: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = bounds.astype(np.float32)
    outside = rounded < bounds if inwards > 0 else rounded > bounds
    return np.where(outside, np.nextafter(rounded, np.float32(inwards)), rounded)


def _integer_range(dtype: Any) -> tuple[float, float]:
    if not (name := re.match(r"u?int\d\d?\b", str(dtype).lower())):
        return -np.inf, np.inf
    limits = np.iinfo(name[0])
    return limits.min, np.floor(np.nextafter(limits.max + 1.0, 0))


def _decimal_range(column: Column, low: float, high: float) -> tuple[float, float]:
    """Move the bounds in to whole steps of the last place, and to the digits that the type has."""
    step = 10.0 ** min(column.example.as_tuple().exponent, 0)
    digits = re.match(r"decimal\d*\(\D*(\d+)", str(column.dtype).lower())
    most = 10.0 ** int(digits[1]) - 1 if digits else np.inf
    # Rounding keeps a bound that is a whole step, such as 0.07.
    first, last = np.round(np.array([low, high]) / step, 6).clip(-most, most)
    return np.ceil(first) * step, np.floor(last) * step


def _bounds(
    typed: TypedTable, min_value: Any, max_value: Any, are_alike: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A default bound gives way to a given one that contradicts it."""
    values = typed.table.values
    low, high = (
        _per_column("min_value", min_value, typed),
        _per_column("max_value", max_value, typed),
    )
    empty, negative = np.isnan(values).all(axis=0), (values < 0).any(axis=0)
    binary = ~empty & ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
    if are_alike:
        negative[:], binary[:] = negative.any(), (binary | empty).all()
    from_zero = ~np.where(empty, negative.any(), negative) & ~(high < 0)
    to_one = (binary | typed.are("boolean")) & ~(low > 1) & ~typed.are("category")
    return (
        np.where(np.isnan(low), np.where(from_zero, 0, -np.inf), low),
        np.where(np.isnan(high), np.where(to_one, 1, np.inf), high),
    )


def _per_column(name: str, given: Any, typed: TypedTable) -> np.ndarray:
    """Return a bound for each used column, with NaN for the default."""
    width, numeric = len(typed.columns), typed.are("real", "integer")
    if is_single := np.ndim(given) == 0 and not isinstance(given, Mapping):
        given = [np.asarray(given).item()] * width
    elif hasattr(given, "items"):
        by_place = {j: bound for label, bound in given.items() for j in _places(name, label, typed)}
        given = [by_place.get(j) for j in range(width)]
    if np.ndim(given) != 1 or len(given) != width:
        raise ValueError(f"{name} must be a number, or one for each of the {width} columns")
    for bound in given:
        if bound is not None and not isinstance(bound, Real):
            raise TypeError(f"{name} must hold numbers or None; got {bound!r}")
    bounds = np.array(list(given), float)[typed.positions]
    if (bounds == (np.inf if name == "min_value" else -np.inf)).any():
        raise ValueError(f"{name} leaves no finite value")
    if not is_single and (stray := np.isfinite(bounds) & typed.are("category", "time")).any():
        column = typed.table.name_column(int(stray.argmax()))
        raise ValueError(f"{name} is for columns of numbers, which {column} is not; give it None")
    return np.where(numeric, bounds, np.nan)


def chosen_columns(name: str, typed: TypedTable, choice: Any) -> np.ndarray:
    """Mark the used columns that the option of this name chooses."""
    chosen = np.zeros(len(typed.columns), bool)
    if choice is None or isinstance(choice, bool | np.bool_):
        chosen[:] = bool(choice)
    elif len(items := [choice] if np.isscalar(choice) else list(choice)) and all(
        isinstance(item, bool | np.bool_) for item in items
    ):
        if len(items) != len(chosen):
            raise ValueError(f"a mask for {name} needs {len(chosen)} entries; got {len(items)}")
        chosen[:] = items
    else:
        chosen[[j for item in items for j in _places(name, item, typed)]] = True
    return chosen[typed.positions]


def _places(name: str, label: Any, typed: TypedTable) -> list[int]:
    """Find the columns with this label or, failing that, the one at this position from 0."""
    labels = typed.labels
    labels, width = [] if labels is None else list(labels), len(typed.columns)
    if label in labels:
        return [j for j, each in enumerate(labels) if each == label]
    if isinstance(label, Integral) and -width <= int(label) < width:
        return [int(label) % width]
    raise ValueError(f"{name} names {label!r}, which is no column of X")
