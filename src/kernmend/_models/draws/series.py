"""Chained equations for the columns of a panel.

Each column is a regression on the row, its group and its time, with residuals that follow a process
within the group. That is a linear mixed model, so the draws suit an analysis by one. A category
takes the level of a donor whose indicators are predicted alike.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from kernmend._core.tasks import check_cancelled
from kernmend._models.draws.donors import Support, matched
from kernmend._models.draws.regression import Prediction
from kernmend._models.panel.columns import Quantity, Signals, State
from kernmend._models.panel.layout import Layout
from kernmend._models.panel.model import Panel
from kernmend._models.panel.process import Process
from kernmend._tables.kinds import TypedTable

_MOST_FEATURES, _ROWS_PER_FEATURE = 12, 10
# Up to here each time has a mean of its own, as the visits of a trial do.
_MOST_VISITS = 12
_FIRST_SWEEPS, _SWEEPS = 5, 2
_FITTED_ROWS = 1500


@dataclass(frozen=True)
class _Equation:
    """What a signal is regressed on. A `static` feature, such as a trial's arm, may set a trend."""

    process: Process
    features: np.ndarray
    static: np.ndarray
    visits: np.ndarray
    shares_times: bool
    middle: float
    span: float


class _Parameters(NamedTuple):
    """`scales` are those of the residuals in each group, and last in any other."""

    slopes: np.ndarray
    scales: np.ndarray


class _Rows:
    """Some rows in a layout's order, with the terms that no draw changes."""

    def __init__(self, signals: Signals, equations: dict[int, _Equation]) -> None:
        self.signals, self.layout, self.seen = signals, signals.layout, ~np.isnan(signals.scores)
        self.seasons = {k: each.process.season(self.layout) for k, each in equations.items()}
        self.paths = {
            k: (signals.shared_path(k)[0] - self.seasons[k])[:, None]
            for k, each in equations.items()
            if each.shares_times
        }

    def design(self, k: int, equation: _Equation, scores: np.ndarray) -> np.ndarray:
        """Group means let a slope between groups differ from that within them."""
        times, own = self.layout.times[:, None], scores[:, equation.features]
        trend = (times - equation.middle) / equation.span
        means = self.layout.group_means(own[:, ~equation.static], self.signals.past_only)
        shared = self.paths.get(k, times == equation.visits)
        trends = trend * own[:, equation.static]
        return np.hstack([np.ones_like(trend), trend, shared, own, means, trends])

    def redraw(
        self,
        k: int,
        process: Process,
        mean: np.ndarray | float,
        scales: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Matheron's rule: a free series, corrected by what the observed cells differ from it."""
        layout, seen, given = self.layout, self.seen[:, k], self.signals.scores[:, k]
        scales = scales[layout.groups.clip(max=len(scales) - 1)]
        free = mean + scales * process.simulated(layout, rng)
        return np.where(seen, given, self.expected(k, process, free))

    def expected(self, k: int, process: Process, mean: np.ndarray) -> np.ndarray:
        """Predict each row by its `mean` and the residuals of the group's other observed rows."""
        mean, seen = mean + self.seasons[k], self.seen[:, k]
        gaps = np.where(seen, self.signals.scores[:, k] - mean, 0)
        left = process.remainders(self.layout, seen, gaps[:, None], self.signals.past_only)[0]
        return mean + gaps - left[:, 0]


class SeriesChains:
    """Draws the holes that a panel serves, in its fitted rows and in `new` ones.

    Parameters are learnt from the fitted rows alone, whose cells are `known`.
    """

    def __init__(
        self,
        panel: Panel,
        known: np.ndarray,
        new: TypedTable | None,
        asked: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._panel, self._tables = panel, [(Layout.of(panel.codes, panel.times), known, known)]
        if new is not None:
            codes, times, table = panel.with_fitted_rows(new, asked)
            self._tables.append((Layout.of(codes, times), table, asked))
        signals = [panel.signals(x, table[x.rows].astype(float)) for x, table, _ in self._tables]
        has_holes = np.any([np.isnan(each.scores).any(axis=0) for each in signals], axis=0)
        static = _are_static(signals[0])
        self._served = {
            j: model.signal
            for j, model in panel.models.items()
            if isinstance(model, Quantity) and has_holes[model.signal]
        }
        owners, processes = signals[0].owners, list(panel.processes.values())
        self._levels = {
            j: own for j in panel.clustered if has_holes[own := np.flatnonzero(owners == j)].any()
        }
        self._equations = {
            k: _equation(signals, k, processes[k], static) for k in self._served.values()
        }
        for k in np.flatnonzero(np.isin(owners, list(self._levels))).tolist():
            self._equations[k] = _equation(signals, k, Process.plain(), static)
        # Other numbers are drawn along, or their holes would weaken the slopes.
        for k in sorted({int(k) for each in self._equations.values() for k in each.features}):
            if k < len(processes) and has_holes[k] and not static[k] and k not in self._equations:
                self._equations[k] = _equation(signals, k, processes[k], static)
        self._rows = [_Rows(each, self._equations) for each in signals]
        self._supports = {
            j: Support.of(known[~np.isnan(known[:, j]), j], -np.inf, np.inf) for j in self._served
        }
        self._fit(rng)

    def _fit(self, rng: np.random.Generator) -> None:
        """Find the parameters from which each chain sets out, and the residuals' processes."""
        rows, equations = self._rows[0], self._equations
        self._alone = {
            k: (each.process, self._parameters(k, np.empty((len(rows.layout), 0)), rng).scales)
            for k, each in equations.items()
        }
        scores, sample = rows.signals.completed.copy(), rows.layout.sample(_FITTED_ROWS)
        self._first: dict[int, _Parameters] = {}
        for left in reversed(range(_FIRST_SWEEPS if len(equations) > 1 else 2)):
            self._sweep(rows, scores, self._first, True, rng)
            for k, equation in equations.items() if left == 1 else ():
                design = rows.design(k, equation, scores)
                mean = design @ self._parameters(k, design, None).slopes + rows.seasons[k]
                process = equation.process.of_residuals(
                    rows.signals.scores[:, k] - mean, rows.layout, sample
                )
                equations[k] = replace(equation, process=process)

    def draw(self, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the fitted rows, and then any new ones, with those holes drawn.

        Also return group means for all of them, which inform the draws of the other columns.
        """
        panel, parameters, found, contexts = self._panel, dict(self._first), [], []
        grouped = [each.signal for each in panel.models.values() if isinstance(each, Quantity)]
        grouped = grouped[: _MOST_FEATURES * bool(panel.groups.keys)]
        donors: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        n_sweeps = 1 + _SWEEPS if len(self._equations) > 1 else 1
        for rows, (layout, table, own) in zip(self._rows, self._tables, strict=True):
            scores = rows.signals.completed.copy()
            for k, (process, scales) in self._alone.items() if n_sweeps > 1 else ():
                scores[:, k] = rows.redraw(k, process, 0.0, scales, rng)
            for sweep in range(n_sweeps):
                learns = rows is self._rows[0] and (sweep > 0 or n_sweeps == 1)
                self._sweep(rows, scores, parameters, learns, rng)
            drawn = np.full(table.shape, np.nan)
            for j, model in panel.models.items():
                if isinstance(model, State):
                    cells = table[layout.rows, j]
                    drawn[layout.rows, j] = model.fills(cells, layout, panel.past_only, rng)
            for j, k in self._served.items():
                process, support = self._equations[k].process, self._supports[j]
                cells, seen = _on_grid(process.cells(scores[:, k]), support.grid), rows.seen[:, k]
                if len(support.states):  # No normal error gives a value such as zero its share.
                    mean = process.cells(self._expected(rows, k, scores, parameters))[:, None]
                    given, means = donors.setdefault(j, (table[layout.rows[seen], j], mean[seen]))
                    pool = _pool(means - given.mean(), mean[~seen] - given.mean(), rng)
                    cells[~seen] = support.draw(given, *pool, rng)
                drawn[layout.rows, j] = cells
            for j, indicators in self._levels.items():
                mean = np.transpose(
                    [self._expected(rows, k, scores, parameters) for k in indicators.tolist()]
                )
                seen = rows.seen[:, indicators[0]]
                levels, means = donors.setdefault(j, (table[layout.rows[seen], j], mean[seen]))
                drawn[layout.rows[~seen], j] = levels[matched(*_pool(means, mean[~seen], rng), rng)]
            found.append(np.where(np.isnan(own), drawn[-len(own) :], own))
            context = np.zeros((len(table), len(grouped)))
            context[layout.rows] = layout.group_means(scores[:, grouped], panel.past_only)
            contexts.append(context[-len(own) :])
        return found, np.vstack(contexts)

    def _expected(
        self, rows: _Rows, k: int, scores: np.ndarray, parameters: dict[int, _Parameters]
    ) -> np.ndarray:
        equation = self._equations[k]
        mean = rows.design(k, equation, scores) @ parameters[k].slopes
        return rows.expected(k, equation.process, mean)

    def _sweep(
        self,
        rows: _Rows,
        scores: np.ndarray,
        parameters: dict[int, _Parameters],
        learns: bool,
        rng: np.random.Generator,
    ) -> None:
        for k, equation in self._equations.items():
            check_cancelled()
            design = rows.design(k, equation, scores)
            if learns:
                parameters[k] = self._parameters(k, design, rng)
            slopes, scales = parameters[k]
            scores[:, k] = rows.redraw(k, equation.process, design @ slopes, scales, rng)

    def _parameters(
        self, k: int, design: np.ndarray, rng: np.random.Generator | None
    ) -> _Parameters:
        """Generalised least squares on the fitted rows; with `rng`, a draw from its posterior."""
        rows, process = self._rows[0], self._equations[k].process
        scores, seen = rows.signals.scores[:, k] - rows.seasons[k], rows.seen[:, k]
        whitened = process.whitened(rows.layout, scores, np.column_stack([scores, design]))[seen]
        target, terms, groups = whitened[:, 0], whitened[:, 1:], rows.layout.groups[seen]
        n, p = terms.shape
        slopes, scales = np.zeros(p), np.full(groups[-1] + 2, np.sqrt(np.mean(target**2)) + 1e-9)
        for is_last in (False, True):
            weighted = terms / scales[groups, None]
            # Beforehand, each slope of these scores has variance one.
            factor = np.linalg.cholesky(weighted.T @ weighted * (1 + 1e-9 * np.eye(p)) + np.eye(p))
            pull = np.linalg.solve(factor, weighted.T @ (target / scales[groups]))
            noise = rng.standard_normal(p) if rng and is_last else 0
            slopes = np.linalg.solve(factor.T, pull + noise)
            errors = (target - terms @ slopes) * (1 if is_last else np.sqrt(1 + p / n))
            scales = _scales(errors, groups, rng if is_last else None)
        return _Parameters(slopes, scales)


def _scales(errors: np.ndarray, groups: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Return each group's deviation, shrunk towards the others' as in Smyth's moderation."""
    counts, squares = (np.bincount(groups, x, groups[-1] + 2) for x in (None, errors**2 + 1e-18))
    halves, logs = counts[(used := counts > 0)] / 2, np.zeros(len(counts))
    own, noise = np.log(squares[used] / 2) - digamma(halves), polygamma(1, halves)
    own -= np.average(own, weights=1 / noise)
    spread = max(np.average(own**2 - 1.2 * noise, weights=1 / noise), 0)
    logs[used] = own * spread / (spread + noise)
    variance = np.sum(squares / np.exp(logs)) / (rng.chisquare(len(errors)) if rng else len(errors))
    return np.sqrt(variance * np.exp(logs))


def _equation(tables: list[Signals], k: int, process: Process, static: np.ndarray) -> _Equation:
    """Weak features stay in, since leaving one out would pull its slope to zero."""
    signals, seen = tables[0], ~np.isnan(tables[0].scores[:, k])
    strength = sum(np.abs(x[:, k] @ x) for x in (signals.levels, signals.changes))
    ranked = np.argsort(-np.asarray(strength), kind="stable")
    features = ranked[signals.owners[ranked] != signals.owners[k]][
        : min(_MOST_FEATURES, seen.sum() // _ROWS_PER_FEATURE + 1)
    ]
    times = signals.layout.times[seen]
    visits = np.unique(times)
    has_visits = 2 < len(visits) <= min(_MOST_VISITS, len(times) / _ROWS_PER_FEATURE)
    has_visits = has_visits and all(np.isin(each.layout.times, visits).all() for each in tables)
    return _Equation(
        process,
        features,
        static[features],
        visits if has_visits else visits[:0],
        signals.shares_times and len(visits) > 2 and not has_visits,
        float(times.mean()),
        float(times.std()) or np.inf,
    )


def _are_static(signals: Signals) -> np.ndarray:
    return np.array([signals.layout.is_constant(column) for column in signals.scores.T], bool)


def _pool(
    means: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> tuple[Prediction, np.ndarray]:
    """Return the donors' `means` above those `asked` for, and the donors' bootstrap weights."""
    mean = np.vstack([means, asked])
    return Prediction(mean, np.ones(len(mean)), 1.0, None), rng.exponential(size=len(means))


def _on_grid(cells: np.ndarray, grid: np.ndarray | None) -> np.ndarray:
    """A column of few values, such as ratings held as floats, takes no others."""
    if grid is None:
        return cells
    return grid[np.searchsorted(grid[1:] / 2 + grid[:-1] / 2, cells)]
