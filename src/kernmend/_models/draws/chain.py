"""Chained equations: each column's holes are drawn in turn, given the rest of their rows.

A chain starts from a joint Gaussian draw, which has the linear relations right, so it can be short.
"""

from dataclasses import replace

import numpy as np

from kernmend._core.tasks import check_cancelled
from kernmend._models.draws.donors import Support, matched
from kernmend._models.draws.gaussians import Bootstrap
from kernmend._models.draws.regression import predict
from kernmend._models.skew import LogScale, skewness
from kernmend._models.table import FittedTable
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units

_MOST_SWEEPS, _FEWEST_SWEEPS, _CELLS_PER_CHAIN = 3, 2, 300_000
_MOST_JOINT_COLUMNS = 200
_SKEWED, _FEWEST_LOGGED_VALUES = 1.0, 20
# In standard deviations. A cell beyond this says no more about the others than one at it.
_FARTHEST = 1e3


class Chains:
    """What all chains of a table share. They learn from the observed cells of `values` alone.

    Skewed columns are drawn as logarithms, and inform the others on both scales.
    """

    def __init__(self, fitted: FittedTable, values: np.ndarray, unused: list[int]) -> None:
        """The `unused` columns inform no other."""
        logs = _log_scale(values, fitted.typed.are("real", "integer"))
        self._coding = coding = replace(fitted.coding, logs=logs)
        self._logs, self._firsts, self._observed = logs, coding.firsts, ~np.isnan(values)
        self._units = coding.units(coding.encode(values), True)
        self._raw_units = Units.of(values[:, logs.columns], by_column=True)
        self._owners = np.append(coding.owners, logs.columns)
        self._is_used = ~np.isin(self._owners, unused)
        data, rng = self._standardised(values), fitted.resources.rng("groups")
        self._start = Bootstrap.fit(self._informative(data), _MOST_JOINT_COLUMNS, rng)
        ends = np.array([fitted.legal.low, fitted.legal.high])
        highest = np.exp(logs.ceilings) - logs.offsets
        ends[1, logs.columns] = np.minimum(ends[1, logs.columns], highest)
        ends = self._standardised(ends)[:, self._firsts]
        self._supports = {
            j: Support.of(data[seen, self._firsts[j]], *ends[:, j])
            for j, seen in enumerate(self._observed.T)
            if j not in coding.categories and seen.any()
        }
        self._n_sweeps = int(np.clip(_CELLS_PER_CHAIN // values.size, _FEWEST_SWEEPS, _MOST_SWEEPS))

    def draw(self, values: np.ndarray, context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the holes of the fitted rows, and of any that follow them in `values`.

        `context` has further standardised features of these rows.
        """
        holes, values, data = np.isnan(values), values.astype(float), self._standardised(values)
        data = np.where(np.isnan(data), self._start.draw(self._informative(data), rng), data)
        logged = data[:, self._firsts[self._logs.columns]]
        raw = [
            self._unlogged(j, cells) for j, cells in zip(self._logs.columns, logged.T, strict=True)
        ]
        data = np.column_stack([data, *raw, context])
        # A chain ends on the columns with most holes.
        columns = [j for j in np.argsort(holes.sum(axis=0), kind="stable") if holes[:, j].any()]
        columns = [j for j in columns if self._observed[:, j].any()]
        has_trees = dict.fromkeys(columns, False)
        for left in reversed(range(self._n_sweeps if len(columns) > 1 else 1)):
            for j in columns:
                check_cancelled()
                # Trees that have not helped get another try at every other sweep.
                tries_trees = has_trees[j] or left % 2 == 0
                has_trees[j] = self._redraw(j, holes[:, j], values, data, tries_trees, rng)
        return values

    def _redraw(
        self,
        j: int,
        holes: np.ndarray,
        values: np.ndarray,
        data: np.ndarray,
        tries_trees: bool,
        rng: np.random.Generator,
    ) -> bool:
        """Draw column j anew in `values` and in their coded `data`. Say whether trees helped."""
        known, asked = rng.permutation(np.flatnonzero(self._observed[:, j])), np.flatnonzero(holes)
        own, weights = np.flatnonzero(self._coding.owners == j), rng.exponential(size=len(known))
        rows = data[np.append(known, asked)]
        is_feature = np.ones(data.shape[1], bool)
        is_feature[: len(self._owners)] = self._is_used & (self._owners != j)
        features, targets = rows[:, is_feature], rows[: len(known), own]
        found = predict(features, targets, weights, tries_trees, rng)
        if j in self._coding.categories:
            donors = known[matched(found, weights, rng)]
            values[asked, j], data[asked[:, None], own] = (
                values[donors, j],
                data[donors[:, None], own],
            )
        else:
            data[asked, own[0]] = drawn = self._supports[j].draw(targets[:, 0], found, weights, rng)
            if j in self._logs.columns:
                data[asked, np.flatnonzero(self._owners == j)[1]] = self._unlogged(j, drawn)
            # A value that came from a donor keeps every bit.
            cells, firsts = np.unique(targets[:, 0], return_index=True)
            places = np.searchsorted(cells, drawn).clip(max=len(cells) - 1)
            same = values[known[firsts[places]], j]
            values[asked, j] = np.where(cells[places] == drawn, same, self._numbers(j, drawn))
        return found.leaves is not None

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self._units.remove(self._coding.encode(values)).clip(-_FARTHEST, _FARTHEST)

    def _informative(self, data: np.ndarray) -> np.ndarray:
        return np.where(self._is_used[: data.shape[1]], data, np.nan)

    def _numbers(self, j: int, cells: np.ndarray) -> np.ndarray:
        """Undo the coding of column j."""
        first, logs = self._firsts[j], self._logs
        with np.errstate(over="ignore"):
            cells = cells * self._units.spread[first] + self._units.centre[first]
        if not (at := logs.columns == j).any():
            return cells
        return np.exp(np.minimum(cells, logs.ceilings[at])) - logs.offsets[at]

    def _unlogged(self, j: int, cells: np.ndarray) -> np.ndarray:
        at, units = self._logs.columns == j, self._raw_units
        return (self._numbers(j, cells) - units.centre[at]) / units.scale[at]


def _log_scale(values: np.ndarray, graded: np.ndarray) -> LogScale:
    """Take logarithms where they halve a clear skew. A draw needs them sooner than a mean does."""
    found = []
    for j in np.flatnonzero(graded):
        cells = values[~np.isnan(values[:, j]), j].astype(float)
        sample = at_most_rows(cells, 2000)
        if len(distinct := np.unique(sample)) < _FEWEST_LOGGED_VALUES:
            continue
        if (skew := skewness(sample)) < _SKEWED or np.abs(cells).max() > 1e300:
            continue
        low, high = cells.min(), cells.max()
        for offset in [0.0] * int(low > 0) + [distinct[len(distinct) // 10] - 2 * low]:
            if low + offset > 0 and abs(skewness(np.log(sample + offset))) < skew / 2:
                found.append((j, offset, np.log(low + offset) - 1, np.log(high + offset) + 1, 1))
                break
    columns, *rest = np.array(found).reshape(-1, 5).T
    return LogScale(columns.astype(np.intp), *rest)
