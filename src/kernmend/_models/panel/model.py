"""The part of a table's model that knows of groups and time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.resources import Resources
from kernmend._models.panel.columns import ALONE, Quantity, Signals, State, carried
from kernmend._models.panel.held_out import hide_like, nearest_cells
from kernmend._models.panel.keys import Groups, Key
from kernmend._models.panel.layout import Layout
from kernmend._models.panel.process import Process
from kernmend._models.panel.search import KeyChoice, find_structure, is_auto
from kernmend._tables.kinds import TypedTable

_FITTED_ROWS, _HELD_OUT_ROWS = 2500, 5000
_FEWEST_FITTED_ROWS, _FITTED_CELLS = 400, 50_000
_MOST_INDICATORS = 12
_ENOUGH_HELD_OUT, _MOST_FOLDS = 250, 6
# The model of the cells does better than its stand-in here, which must be beaten by a margin.
_CLEAR_GAIN, _GAIN = 0.85, 0.97


@dataclass(frozen=True)
class Panel:
    """A model for each column that gains by the rows of the same group, or of nearby times.

    Times count in usual `step`s from `origin`. `processes` describe the columns of numbers, and
    `indicators` the (column, level) pairs, that regressions draw on. `errors` holds each column's
    mean absolute error, or share of wrong levels, on held-out cells, and `codes`, `times` and
    `values` the fitted rows.
    """

    groups: Groups
    time: Key | None
    past_only: bool
    origin: float
    step: float
    codes: np.ndarray
    times: np.ndarray
    values: np.ndarray
    processes: dict[int, Process]
    indicators: tuple[tuple[int, int], ...]
    models: dict[int, Quantity | State]
    errors: dict[int, float]

    def predict(
        self, new: TypedTable | None = None, values: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a mean and a variance for the holes that it serves, and NaN in other cells.

        For a category they are a level and the chance that it is wrong. `values` stand in for
        those of `new`. With no `new`, the rows are the fitted ones.
        """
        return self._answer(new, values, None)

    def draw(
        self,
        rng: np.random.Generator,
        new: TypedTable | None = None,
        values: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return a joint draw of the same holes, for a draw of the regressions and their noise."""
        return self._answer(new, values, rng)[0]

    def clock(self, new: TypedTable) -> np.ndarray:
        """Return the times of new rows, on the scale of `times`."""
        if self.time is None:
            return np.zeros(new.table.shape[0])
        return (self.time.times(new) - self.origin) / self.step

    def findings(self) -> dict[int, str]:
        """Say how each column is filled."""
        within = f" within each {self.groups}" if self.groups.keys else ""
        notes = {}
        for j, model in self.models.items():
            if isinstance(model, State) and not model.misses and self.groups.keys:
                notes[j] = f"constant{within}"
            elif self.time is None:
                notes[j] = f"alike{within}"
            else:
                has_season = isinstance(model, Quantity) and model.process.seasons
                notes[j] = f"follows {self.time}{within}" + ", with a season" * bool(has_season)
        return notes

    def summary(self) -> str:
        keys = [f"group {self.groups}"] * bool(self.groups.keys)
        keys += [f"time {self.time}" + ", the past only" * self.past_only] * bool(self.time)
        count = len(self.models)
        return f"Used {' and '.join(keys)} for {count} column{'s' * (count != 1)}"

    def signals(self, layout: Layout, cells: np.ndarray) -> Signals:
        scores = [process.scores(cells[:, j]) for j, process in self.processes.items()]
        completed = [
            process.completed(column, layout, self.past_only)
            for process, column in zip(self.processes.values(), scores, strict=True)
        ]
        for j, level in self.indicators:
            share = np.mean(self.values[~np.isnan(self.values[:, j]), j] == level)
            column = ((cells[:, j] == level) - share) / np.sqrt(share * (1 - share))
            scores.append(np.where(np.isnan(cells[:, j]), np.nan, column))
            completed.append(np.nan_to_num(scores[-1]))
        owners = np.array([*self.processes, *(j for j, _ in self.indicators)], int)
        scores, completed = (
            np.reshape(x, (len(owners), len(cells))).T for x in (scores, completed)
        )
        return Signals(layout, scores, completed, owners, self.past_only)

    def _with_fitted_rows(self, new: TypedTable, values: np.ndarray) -> list[np.ndarray]:
        """Put the new rows after the fitted ones, of which those that come again are left out."""
        codes, times = self.groups.codes(new), self.clock(new)
        both = np.column_stack([np.append(self.codes, codes), np.append(self.times, times)])
        both = np.column_stack([both, np.vstack([self.values, values])])
        suspects = np.flatnonzero(np.isin(self.codes, codes) & np.isin(self.times, times))
        both[np.isnan(both)] = np.nan  # one pattern of bits for all
        again = {row.tobytes() for row in both[len(self.codes) :]} if len(suspects) else set()
        both = np.delete(both, [i for i in suspects.tolist() if both[i].tobytes() in again], axis=0)
        return [both[:, 0].astype(int), both[:, 1], both[:, 2:]]

    def _answer(
        self, new: TypedTable | None, values: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        codes, times, table, n = self.codes, self.times, self.values, len(self.values)
        if new is not None:
            n, values = new.table.shape[0], new.table.values if values is None else values
            codes, times, table = self._with_fitted_rows(new, values)
        means, variances = np.full((2, n, table.shape[1]), np.nan)
        layout = Layout.of(codes, times)
        cells, places = table[layout.rows].astype(float), layout.rows - (len(table) - n)
        wanted = np.isnan(cells) & (places >= 0)[:, None]
        if not wanted[:, list(self.models)].any():
            return means, variances
        signals = self.signals(layout, cells)
        normals = _normals(signals, rng) if rng else None
        for j, model in self.models.items():
            if not len(rows := np.flatnonzero(wanted[:, j])):
                continue
            if isinstance(model, State):
                mean = model.fills(cells[:, j], layout, self.past_only, rng)[rows]
                variance = np.where(np.isnan(mean), np.nan, model.variance)
            else:
                scores, deviations, sides = model.predict(signals, rows, rng)
                if rng and normals is not None:
                    seen, own = ~np.isnan(cells[:, j]), normals[:, :, model.signal]
                    errors = model.process.random_errors(layout, seen, own, self.past_only)[rows]
                    scores += deviations * errors * np.sqrt(seen.sum() / rng.chisquare(seen.sum()))
                # The model of the cells knows more of a row alone, but would look at later rows.
                scores[(sides == ALONE) & (not self.past_only)] = np.nan
                mean = model.process.cells(scores)
                with np.errstate(over="ignore"):
                    variance = np.square(deviations * model.process.stretch(scores)) + 0 * mean
            means[places[rows], j], variances[places[rows], j] = mean, variance
        return means, variances


def _normals(signals: Signals, rng: np.random.Generator) -> np.ndarray:
    """Return four numbers a cell, correlated across columns as the columns' changes are."""
    factor = np.linalg.qr(signals.changes, mode="r")
    normals = rng.standard_normal((len(signals.layout), 4, len(factor))) @ factor
    is_still = ~factor.any(axis=0)
    normals[:, :, is_still] = rng.standard_normal((len(normals), 4, is_still.sum()))
    return normals


def fit_panel(
    typed: TypedTable,
    values: np.ndarray,
    resources: Resources,
    group: KeyChoice = "auto",
    time: KeyChoice = "auto",
    past_only: bool = False,
) -> Panel | None:
    """Return the model, or None if no column gains. `values` stand in for those of `typed`."""
    if (found := find_structure(typed, group, time, past_only)) is None:
        return None
    if not len(layout := Layout.of(found.codes, found.times)):
        return None
    origin, step = float(layout.times.min()), layout.usual_gap()
    layout, times = (
        replace(layout, times=(layout.times - origin) / step),
        (found.times - origin) / step,
    )
    cells = values[layout.rows].astype(float)
    is_level, keys = typed.are("category", "boolean"), found.key_columns(typed)
    varies = np.fmax.reduce(cells) > np.fmin.reduce(cells)
    columns = [j for j in np.flatnonzero(varies).tolist() if j not in keys]
    sample = layout.sample(
        min(max(_FITTED_CELLS // len(varies), _FEWEST_FITTED_ROWS), _FITTED_ROWS)
    )
    processes = {j: Process.fit(cells[:, j], layout, sample) for j in columns if not is_level[j]}
    indicators = tuple(_indicators(cells, [j for j in columns if is_level[j]]))
    panel = Panel(
        found.groups, found.time, past_only, origin, step, found.codes, times, values,
        processes, indicators, {}, {},
    )  # fmt: skip
    signals = panel.signals(layout, cells)
    models: dict[int, Quantity | State] = {j: State() for j in columns}
    for k, (j, process) in enumerate(processes.items()):
        if not _is_constant(cells[:, j], layout):
            models[j] = Quantity.fit(signals, k, process, sample)
    is_named = any(choice is not None and not is_auto(choice) for choice in (group, time))
    return _with_gaining(
        replace(panel, models=models), layout, cells, is_level, is_named, resources
    )


def _indicators(cells: np.ndarray, columns: list[int]) -> Iterator[tuple[int, int]]:
    for j in columns:
        levels, counts = np.unique(cells[~np.isnan(cells[:, j]), j], return_counts=True)
        yield from ((j, int(level)) for level in levels[np.argsort(-counts)[1:_MOST_INDICATORS]])


def _is_constant(cells: np.ndarray, layout: Layout) -> bool:
    before = layout.before(seen := ~np.isnan(cells))
    pairs = seen & (before >= 0)
    return bool(pairs.any() and (cells[pairs] == cells[before[pairs]]).all())


def _with_gaining(
    panel: Panel,
    layout: Layout,
    cells: np.ndarray,
    is_level: np.ndarray,
    is_named: bool,
    resources: Resources,
) -> Panel | None:
    """Keep the models that beat the row alone on held-out cells, and calibrate their variances."""
    sample, rng = layout.sample(_HELD_OUT_ROWS), resources.rng("panel")
    layout, cells = layout.take(sample), cells[sample]
    trials: dict[int, list[np.ndarray]] = {j: [] for j in panel.models}
    for _ in range(_MOST_FOLDS):
        if not (
            wanted := [j for j in trials if sum(t.shape[1] for t in trials[j]) < _ENOUGH_HELD_OUT]
        ):
            break
        hidden = hide_like(np.isnan(cells), rng)
        shown = np.where(hidden, np.nan, cells)
        signals = panel.signals(layout, shown)
        for j in wanted:
            if len(rows := np.flatnonzero(hidden[:, j])) and not np.isnan(shown[:, j]).all():
                model, truth = panel.models[j], cells[rows, j]
                trials[j].append(_trial(model, signals, j, shown[:, j], rows, truth, is_level[j]))
    models, errors, ratios = {}, {}, {}
    for j, model in panel.models.items():
        own, other, linear, neighbours = np.hstack([np.empty((4, 0)), *trials[j]])
        if len(own):
            model, errors[j] = _calibrated(model, own, other, panel.time is None, is_level[j])
            ratios[j] = errors[j] / (min(linear.mean(), neighbours.mean()) + 1e-300)
        models[j] = model
    is_real = is_named or min(ratios.values(), default=1) < _CLEAR_GAIN
    if not panel.past_only:
        models = {j: models[j] for j in models if is_real and ratios.get(j, not is_named) < _GAIN}
    return (
        replace(panel, models=models, errors={j: errors[j] for j in errors if j in models})
        if models
        else None
    )


def _trial(
    model: Quantity | State,
    signals: Signals,
    j: int,
    shown: np.ndarray,
    rows: np.ndarray,
    truth: np.ndarray,
    is_level: bool,
) -> np.ndarray:
    """Return four rows of errors: the model's; the same in deviations, or those of a vote of the
    group; and those of a regression on the row and of the rows most like it."""
    if isinstance(model, State):
        guesses = [
            carried(shown, signals.layout, signals.past_only, by)[rows] for by in (False, True)
        ]
        own = np.flatnonzero(signals.owners == j)
        similar = signals.most_related(own[0], len(shown), False) if len(own) else own
        nearest = nearest_cells(signals, similar, shown, rows)
        votes = (nearest[:, :, None] == nearest[:, None]).sum(axis=2).argmax(axis=1)
        errors = np.abs(np.array([*guesses, *[nearest[np.arange(len(rows)), votes]] * 2]) - truth)
        return (np.sign(errors) if is_level else errors)[:, ~np.isnan(errors[0])]
    scores, deviations, sides = model.predict(signals, rows)
    process, linear = model.process, model.from_row(signals, np.arange(len(shown)))[0]
    rest = signals.scores[:, model.signal] - linear
    local = np.median(nearest_cells(signals, model.similar, rest, rows), axis=1)
    errors = np.abs(
        [process.cells(x) - truth for x in (scores, linear[rows], linear[rows] + local)]
    )
    return np.insert(errors, 1, np.abs(scores - process.scores(truth)) / deviations, 0)[
        :, sides != ALONE
    ]


def _calibrated(
    model: Quantity | State, own: np.ndarray, other: np.ndarray, is_timeless: bool, is_level: bool
) -> tuple[Quantity | State, float]:
    if isinstance(model, Quantity):
        return model.widened(other), float(own.mean())
    by_vote = bool(is_timeless or other.mean() < own.mean())
    errors = other if by_vote else own
    return State(by_vote, float(np.mean(errors > 0)), float(np.mean(errors**2))), float(
        errors.mean()
    )
