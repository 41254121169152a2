"""The model of one column of a panel: a regression on the row, or the last value carried on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmend._models.panel.layout import Layout
from kernmend._models.panel.process import Process, seen_in
from kernmend._models.panel.regression import Regression, spread_of

MOST_FEATURES = 8
_ROWS_PER_FEATURE = 6
_FEWEST_ROWS = 3
_FEW_ALONE = 0.02  # share of the holes, for which no model of the cells is worth fitting
_COMPARED_ROWS = 4000
_LIKE_A_CLOCK = 0.9  # correlation with the time
# A regression is chosen by the number of sides on which the group has an observed cell.
ALONE, ONE_SIDED, BETWEEN = range(3)


@dataclass(frozen=True)
class Signals:
    """The scores of a table's columns and of its categories' indicators, in a layout's order.

    `completed` has the holes filled from each column alone. `owners` are the table's columns.
    """

    layout: Layout
    scores: np.ndarray
    completed: np.ndarray
    owners: np.ndarray
    past_only: bool

    @cached_property
    def _sample(self) -> np.ndarray:
        return self.layout.sample(_COMPARED_ROWS)

    @cached_property
    def levels(self) -> np.ndarray:
        """The scores of some rows, as columns of length 1."""
        return _directions(np.nan_to_num(self.scores[self._sample]))

    @cached_property
    def changes(self) -> np.ndarray:
        """The same for the changes since the row before, with the large ones damped."""
        rows = self._sample
        changes = self.completed[rows] - self.completed[rows - 1]
        changes[np.isnan(self.scores[rows]) | self.layout.starts[rows, None]] = 0
        return _directions(np.sign(changes) * np.sqrt(np.abs(changes)))

    @property
    def shares_times(self) -> bool:
        """Whether several groups are observed at the same times."""
        layout = self.layout
        return bool(layout.starts.sum() > 1 and 1 < layout.moments.max() < len(layout) / 1.5)

    def most_related(self, k: int, n_rows: int, by_changes: bool) -> np.ndarray:
        directions = self.changes if by_changes else self.levels
        strength = np.abs(directions[:, k] @ directions) * (self.owners != self.owners[k])
        ranked = np.argsort(-strength, kind="stable")
        ranked = ranked[: min(MOST_FEATURES, n_rows // _ROWS_PER_FEATURE)]
        return ranked[strength[ranked] * np.sqrt(len(directions)) > 1.5]

    def shared_path(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Add up the mean changes of the other groups. Also mark where any of them is observed."""
        layout, moments = self.layout, self.layout.moments
        moves = (layout.gaps > 0) & ~layout.starts
        changes = np.diff(self.completed[:, k], prepend=0) * moves
        seen = moves & ~np.isnan(self.scores[:, k])
        totals, counts = np.bincount(moments, changes), np.bincount(moments, moves)
        means = totals / np.maximum(counts, 1)
        others = (totals[moments] - changes) / np.maximum(counts[moments] - moves, 1)
        # Summed as whole numbers, so that not even rounding carries a later value back.
        own = (((others - means[moments]) * moves).clip(-1e6, 1e6) * 2**30).astype(np.int64)
        path = np.cumsum(means)[moments] + layout.running_sum(own) / 2**30
        return path, np.bincount(moments, seen)[moments] > seen


def _directions(columns: np.ndarray) -> np.ndarray:
    return columns / (np.linalg.norm(columns, axis=0) + 1e-300)


@dataclass(frozen=True)
class Quantity:
    """A column of numbers: its own process, and regressions of what that leaves.

    A cell's remainder is how far it lies from what the group's other rows predict. It is regressed
    on the remainders of `related` columns and of the other groups, and on the distance to a
    straight line. A group with nothing observed has only the `similar` columns of the row.

    A column that runs with the time, as a discharge does with the admission, is regressed on that
    too. It meets its mean at the time `origin`.
    """

    signal: int
    process: Process
    related: np.ndarray
    similar: np.ndarray
    shares_times: bool
    is_often_alone: bool
    origin: float | None
    regressions: tuple[Regression | None, ...] = ()
    spread: float = 1.0

    @classmethod
    def fit(cls, signals: Signals, k: int, process: Process, sample: np.ndarray) -> "Quantity":
        layout, seen = signals.layout, ~np.isnan(signals.scores[:, k])
        related, similar = (signals.most_related(k, int(seen.sum()), by) for by in (True, False))
        n_alone = np.sum(np.bincount(layout.groups, seen)[layout.groups] == 0)
        is_often_alone = n_alone > _FEW_ALONE * np.sum(~seen)
        times, scores = layout.times[seen], signals.scores[seen, k]
        is_clock = np.mean(scores * (times - times.mean())) > _LIKE_A_CLOCK * times.std() > 0
        origin = float(times.mean()) if is_clock else None
        model = cls(
            k, process, related, similar, signals.shares_times, bool(is_often_alone), origin
        )
        rows = seen_in(sample, seen)
        alone = Regression.fit(model._row_terms(signals, rows), signals.scores[rows, k])
        regressions: list[Regression | None] = [alone, None, None]
        for sides in (ONE_SIDED,) if signals.past_only else (ONE_SIDED, BETWEEN):
            features, target, _, _, found = model._terms(signals, sides == ONE_SIDED)
            if len(used := rows[found[rows] == sides]) >= _FEWEST_ROWS:
                regressions[sides] = Regression.fit(features[used], target[used])
        return replace(model, regressions=tuple(regressions))

    def _terms(self, signals: Signals, past_only: bool) -> tuple[np.ndarray, ...]:
        """Return the features, the remainder, the process's mean and deviation, and the sides."""
        layout, scores = signals.layout, signals.scores[:, self.signal]
        seen, season = ~np.isnan(scores), self.process.season(layout)
        own = np.where(seen, scores - season, 0)
        series = [
            own[:, None],
            layout.times[:, None] - (self.origin or 0),
            signals.completed[:, self.related],
        ]
        known = [~np.isnan(signals.scores[:, self.related])]
        if self.shares_times:
            path, is_known = signals.shared_path(self.signal)
            series.append((path - season)[:, None])
            known.append(is_known[:, None])
        remainders, variances = self.process.remainders(layout, seen, np.hstack(series), past_only)
        means, deviations = own - remainders[:, 0], np.sqrt(variances)
        before = layout.before(seen)
        after = np.full(len(layout), -1) if past_only else layout.after(seen)
        sides = (before >= 0).astype(int) + (after >= 0)
        before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
        span = layout.times[after] - layout.times[before]
        share = np.divide(
            layout.times - layout.times[before], span, np.full(len(span), 0.5), where=span > 0
        )
        target = remainders[:, 0] / deviations
        remainders[:, 0] = own[before] + share * (own[after] - own[before]) - means
        remainders[:, 2:][~np.hstack(known)] = np.nan
        return remainders / deviations[:, None], target, means + season, deviations, sides

    def _row_terms(self, signals: Signals, rows: np.ndarray, with_time: bool = True) -> np.ndarray:
        terms = signals.scores[rows][:, self.similar]
        if self.origin is None:
            return terms
        times = signals.layout.times[rows] - self.origin
        return np.column_stack([terms, times if with_time else np.nan * times])

    def from_row(
        self, signals: Signals, rows: np.ndarray, with_time: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of scores, from the other columns of these rows alone."""
        regression = self.regressions[ALONE]
        assert regression is not None
        return regression.predict(self._row_terms(signals, rows, with_time))

    def predict(
        self, signals: Signals, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the scores of holes, their deviations and their sides."""
        features, _, means, deviations, sides = (
            term[rows] for term in self._terms(signals, signals.past_only)
        )
        for side in np.unique(sides):
            at = sides == side
            if side == ALONE:
                means[at], variances = self.from_row(signals, rows[at])
                deviations[at] = np.sqrt(variances)
            elif regression := self.regressions[side] or self.regressions[ONE_SIDED]:
                shifts, variances = regression.predict(features[at])
                means[at] += deviations[at] * shifts
                deviations[at] *= np.sqrt(variances)
        return means, deviations * np.where(sides == ALONE, 1, self.spread), sides

    def widened(self, errors: np.ndarray) -> "Quantity":
        """Scale the deviations to the held-out `errors`, which are in units of them."""
        return replace(self, spread=spread_of(errors) ** (len(errors) / (len(errors) + 20)))


def carried(cells: np.ndarray, layout: Layout, past_only: bool, by_vote: bool) -> np.ndarray:
    """Return the group's observed cell that is nearest in time to each row, or its commonest."""
    seen = ~np.isnan(cells)
    if by_vote and not past_only and seen.any():
        levels, codes = np.unique(cells[seen], return_inverse=True)
        pairs, votes = np.unique(layout.groups[seen] * len(levels) + codes, return_counts=True)
        pairs = pairs[np.lexsort((-votes, pairs // len(levels)))]
        groups, firsts = np.unique(pairs // len(levels), return_index=True)
        winners = np.full(layout.groups[-1] + 1, np.nan)
        winners[groups] = levels[pairs[firsts] % len(levels)]
        return winners[layout.groups]
    nearest = layout.before(seen)
    if not past_only:
        after, times = layout.after(seen), layout.times
        is_nearer = (nearest < 0) | (times[after] - times < times - times[nearest])
        nearest = np.where((after >= 0) & is_nearer, after, nearest)
    return np.where(nearest >= 0, cells[nearest], np.nan)


@dataclass(frozen=True)
class State:
    """A category, or a number that is constant in each group. A share of fills `misses`."""

    by_vote: bool = False
    misses: float = 0.0
    variance: float = 0.0

    def fills(
        self, cells: np.ndarray, layout: Layout, past_only: bool, rng: np.random.Generator | None
    ) -> np.ndarray:
        """With `rng`, a gap takes another row's level as often as fills are wrong."""
        fills = carried(cells, layout, past_only, self.by_vote)
        if rng is None or not self.misses:
            return fills
        seen = ~np.isnan(cells)
        gaps, others = np.cumsum(seen | layout.starts), rng.choice(cells[seen], len(cells) + 1)
        differs = np.mean(others[gaps] != fills) + 1e-9
        swaps = rng.random(len(others)) < self.misses / differs
        return np.where(swaps[gaps] & ~np.isnan(fills), others[gaps], fills)
