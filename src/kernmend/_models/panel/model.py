"""The part of a table's model that knows of groups and time."""

from dataclasses import dataclass, field, replace

import numpy as np

from kernmend._models.panel.columns import ALONE, Quantity, Signals, State
from kernmend._models.panel.keys import Groups, Key
from kernmend._models.panel.layout import Layout
from kernmend._models.panel.process import Process
from kernmend._tables.kinds import TypedTable


@dataclass(frozen=True)
class Panel:
    """A model for each column that gains by the rows of the same group, or of nearby times.

    Times count in usual `step`s from `origin`. `codes`, `times` and `values` are the fitted rows.
    `processes` describe the columns of numbers, and `indicators` the (column, level) pairs, that
    regressions draw on. `errors` are those of held-out cells: the root mean square, or the share
    of wrong levels. In the `contested` columns, the row alone says nearly as much. The `clustered`
    categories are alike within a group, which draws must keep even where no fill gains by it.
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
    models: dict[int, Quantity | State] = field(default_factory=dict)
    errors: dict[int, float] = field(default_factory=dict)
    contested: tuple[int, ...] = ()
    clustered: tuple[int, ...] = ()

    @property
    def keys(self) -> list[Key]:
        return [*self.groups.keys, *([self.time, *self.time.finer] if self.time else [])]

    @property
    def is_indexed(self) -> bool:
        return all(key.in_index for key in self.keys)

    def predict(
        self, new: TypedTable | None = None, values: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a mean and a variance for the holes that it serves, and NaN in other cells.

        For a category they are a level and the chance that it is wrong. `values` stand in for
        those of `new`. With no `new`, the rows are the fitted ones.
        """
        codes, times, table, n = self.codes, self.times, self.values, len(self.values)
        if new is not None:
            n, values = new.table.shape[0], new.table.values if values is None else values
            codes, times, table = self.with_fitted_rows(new, values)
        means, variances = np.full((2, n, table.shape[1]), np.nan)
        layout = Layout.of(codes, times)
        cells, places = table[layout.rows].astype(float), layout.rows - (len(table) - n)
        wanted = np.isnan(cells) & (places >= 0)[:, None]
        if not wanted[:, list(self.models)].any():
            return means, variances
        signals = self.signals(layout, cells)
        for j, model in self.models.items():
            if not len(rows := np.flatnonzero(wanted[:, j])):
                continue
            if isinstance(model, State):
                mean = model.fills(cells[:, j], layout, self.past_only, None)[rows]
                variance = np.where(np.isnan(mean), np.nan, model.variance)
            else:
                scores, deviations, sides = model.predict(signals, rows)
                # The model of the cells knows more of a row alone, but would look at later rows.
                if not self.past_only:
                    is_unseen = layout.groups[rows] >= len(self.groups.labels)
                    scores[(sides == ALONE) & (is_unseen | model.is_often_alone)] = np.nan
                mean = model.process.cells(scores)
                with np.errstate(over="ignore"):
                    variance = np.square(deviations * model.process.stretch(scores)) + 0 * mean
            means[places[rows], j], variances[places[rows], j] = mean, variance
        return means, variances

    def clock(self, new: TypedTable) -> np.ndarray:
        """Return the times of new rows, on the scale of `times`."""
        if self.time is None:
            return np.zeros(new.table.shape[0])
        return (self.time.times(new) - self.origin) / self.step

    def without_keys(self, typed: TypedTable) -> TypedTable:
        """Return the rows with holes in place of their group and time."""
        values = typed.table.values.copy()
        values[:, [j for key in self.keys if (j := key.column(typed)) is not None]] = np.nan
        return replace(typed, table=replace(typed.table, values=values))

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
        keys += [f"time {self.time}"] * bool(self.time)
        count, past = len(self.models), ", from the past only" * self.past_only
        return f"Used {' and '.join(keys)} for {count} column{'s' * (count != 1)}{past}"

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
        holed, whole = (np.reshape(x, (len(owners), len(cells))).T for x in (scores, completed))
        return Signals(layout, holed, whole, owners, self.past_only)

    def with_fitted_rows(self, new: TypedTable, values: np.ndarray) -> list[np.ndarray]:
        """Put the new rows after the fitted ones that can inform them, and do not come again."""
        codes, times = self.groups.codes(new), self.clock(new)
        is_kept = np.isin(self.codes, codes)
        is_suspect = is_kept & (is_met := np.isin(self.times, times))
        if any(
            isinstance(model, Quantity) and model.shares_times for model in self.models.values()
        ):
            is_kept |= is_met.any() or len(np.unique(codes)) > 1
        fitted = np.column_stack([self.codes[is_kept], self.times[is_kept], self.values[is_kept]])
        both = np.vstack([fitted, np.column_stack([codes, times, values])])
        both[np.isnan(both)] = np.nan  # one pattern of bits for all
        suspects = np.flatnonzero(is_suspect[is_kept]).tolist()
        again = {row.tobytes() for row in both[len(fitted) :]} if suspects else set()
        both = np.delete(both, [i for i in suspects if both[i].tobytes() in again], axis=0)
        return [both[:, 0].astype(int), both[:, 1], both[:, 2:]]
